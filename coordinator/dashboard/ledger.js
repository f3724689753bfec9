// The ledger's state, its check, and its newest events.

const EVENTS_SHOWN = 100;

/** @param {ChainCheck} chain */
function chainVerdict(chain) {
  const events = count(parseInt(chain.head), "event");
  return chain.fault
    ? [pill("failed"), ` ${chain.fault}`]
    : [pill("intact"), ` ${events}, chained and signed`];
}

/** @param {Audit} audit */
function auditVerdict({ files, bytes: size, on_workers, bad, first_bad }) {
  if (first_bad)
    return [
      pill("failed"),
      ` ${first_bad.what} is ${first_bad.missing ? "missing" : "altered"}; ${count(bad)} bad in all`,
    ];
  return [
    pill("intact"),
    ` ${count(files, "file")}, ${bytes(size)}, match their hashes`,
    on_workers > 0 && `; ${count(on_workers)} bulky on workers`,
  ];
}

/** @param {PoolInfo} pool @param {string} head @param {[string, Child][]} checks */
function ledgerFacts(pool, head, checks) {
  return [
    facts([
      ["Events", count(parseInt(head))],
      ["Head", code(head.split(":")[1])],
      ["Public key", code(pool.key)],
      ["Last restored", pool.restored && moment(pool.restored)],
      ...checks,
    ]),
    h(
      "p.soft",
      {},
      "That is the coordinator's own word. To check it yourself, now or against a later ledger:",
    ),
    h("pre.command", {}, `muster verify --key ${pool.key} --head ${head}`),
  ];
}

/**
 * Any kind of event, also of a later release, shows its plain fields.
 * @param {Record<string, any>} event
 */
function eventRow({ seq, at, kind, ...fields }) {
  const { job, unit, ...rest } = /** @type {Record<string, any>} */ ({ ...fields, ...fields.receipt });
  const told = [
    "name",
    "owner",
    "role",
    "state",
    "verdict",
    "worker",
    "attempt",
    "units",
    "leases",
    "step",
    "reason",
  ];
  const details = told.filter((key) => rest[key] != null && typeof rest[key] !== "object");
  const href = `#/jobs/${job}${unit && kind !== "cancelled" && kind !== "retried" ? `/units/${unit}` : ""}`;
  return [
    h("span.soft", {}, count(seq)),
    moment(at),
    kind.replaceAll("_", " "),
    job && h("a.mono", { href }, unit ? `${job}/${unit}` : job),
    h(
      "span.details",
      {},
      details.map((key) => [h("span.soft", {}, `${key} `), `${rest[key]}   `]),
    ),
  ];
}

/** @returns {View} */
function ledgerView() {
  const [state, events] = [h("div"), h("section.card.flush")];
  /** @type {[string, Child][]} */
  let checks = [];
  let shown = "";
  const click = async () => {
    button.toggleAttribute("disabled", true);
    try {
      checks = [
        ["Chain", chainVerdict(await ask("/chain"))],
        ["Files", auditVerdict(await ask("/audit"))],
      ];
    } catch (error) {
      toast(explain(error), "failed");
    }
    button.toggleAttribute("disabled", false);
    shown = "";
    app.refresh();
  };
  const button = h("button", { click, "data-action": "verify" }, "Check the chain and every file");
  const update = async () => {
    const { pool } = app;
    if (!pool || pool.head === shown) return;
    const lines = await (
      await call(`/events?after=${Math.max(0, parseInt(pool.head) - EVENTS_SHOWN)}`)
    ).text();
    const rows = lines
      .split("\n")
      .filter(Boolean)
      .slice(-EVENTS_SHOWN)
      .reverse()
      .map((line) => eventRow(JSON.parse(line)));
    state.replaceChildren(...ledgerFacts(pool, pool.head, checks));
    fill(events, table(["Event#", "Time", "Kind", "Of", "Details"], rows));
    shown = pool.head;
  };
  return {
    el: h(
      "div",
      {},
      h(".heading", {}, h("h1.grow", {}, "Ledger"), button),
      h("section.card", {}, state),
      events,
    ),
    update,
  };
}
