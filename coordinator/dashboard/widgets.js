// The small parts that several views share.

/** @param {string} state */
function pill(state) {
  return h("span.pill", { "data-state": state }, state.replaceAll("_", " "));
}

/** @param {Counts} counts */
function sum(counts) {
  return STATES.reduce((total, state) => total + counts[state], 0);
}

/** @param {Counts} counts */
function progressBar(counts) {
  const shown = STATES.filter((state) => counts[state]);
  const label = shown.map((state) => `${count(counts[state])} ${state}`).join(", ");
  const parts = shown.map((state) => h("i", { "data-state": state, style: { flex: String(counts[state]) } }));
  return h(".bar", { role: "img", "aria-label": label, title: label }, parts);
}

/** @param {[string, string][]} entries Each a state, and its words. */
function legend(entries) {
  return h(
    ".legend",
    {},
    entries.map(([state, words]) => h("span", {}, h("i", { "data-state": state }), words)),
  );
}

/** @param {Counts} counts */
function countsLegend(counts) {
  return legend(
    STATES.filter((state) => counts[state]).map((state) => [state, `${count(counts[state])} ${state}`]),
  );
}

/** @param {string} label @param {number} part @param {number} whole @param {string} words */
function meter(label, part, whole, words) {
  const width = `${Math.min(100, (100 * part) / (whole || 1)).toFixed(1)}%`;
  return h(
    ".meter",
    {},
    h("span.soft", {}, label),
    h(".bar", {}, h("i", { style: { width } })),
    h("span.amount", {}, words),
  );
}

/** @param {string} label @param {Child} value @param {string} note */
function tile(label, value, note) {
  return h(".card.tile", {}, h(".soft", {}, label), h("strong", {}, value), h(".soft", {}, note));
}

/** @param {string} title @param {Child[]} body */
function card(title, ...body) {
  return h("section.card", {}, h("h2", {}, title), ...body);
}

/**
 * A heading that ends in `#` is of a column of numbers.
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
function table(headings, rows) {
  const kind = (/** @type {number} */ at) => (headings[at].endsWith("#") ? ".number" : "");
  const head = h(
    "tr",
    {},
    headings.map((text, at) => h(`th${kind(at)}`, {}, text.replace(/#$/, ""))),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, at) => h(`td${kind(at)}`, {}, cell)),
    ),
  );
  return h(".scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * Those with no value are left out.
 * @param {[string, Child][]} entries
 */
function facts(entries) {
  const given = entries.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]),
  );
}

/** @param {string} title @param {Child[]} more */
function nothing(title, ...more) {
  return h(".nothing", {}, h("strong", {}, title), more.length > 0 && h("p", {}, ...more));
}

/** @param {string} text */
function code(text) {
  return h("code", {}, text);
}

/** @param {unknown} error */
function explain(error) {
  const text =
    error instanceof Refusal
      ? [error.message, error.remedy].filter(Boolean).join(error.status ? "; " : " ")
      : String(error);
  return text[0].toUpperCase() + text.slice(1);
}

/** @param {string} text @param {string} state */
function toast(text, state) {
  document.querySelector(".toast")?.remove();
  const el = document.body.appendChild(h(".toast", { role: "status", "data-state": state }, text));
  setTimeout(() => el.remove(), 6000);
}

/** @param {string} question @param {string} verb @returns {Promise<boolean>} */
function agreed(question, verb) {
  return new Promise((resolve) => {
    const answer = (/** @type {string} */ value) => () => dialog.close(value);
    const buttons = [
      h("button", { click: answer("") }, "Keep it"),
      h("button.danger", { click: answer("yes") }, verb),
    ];
    const dialog = /** @type {HTMLDialogElement} */ (
      h("dialog.card", {}, h("p", {}, question), h(".actions", {}, buttons))
    );
    dialog.addEventListener("close", () => {
      resolve(dialog.returnValue === "yes");
      dialog.remove();
    });
    document.body.appendChild(dialog).showModal();
  });
}

/**
 * A button for each change that makes sense now, if the caller may make it.
 * @param {Model} model
 * @param {string} [unit]
 */
function actions(model, unit) {
  const { job, owner, counts, state, held, study, campaign, reviews } = model.status;
  const caller = app.pool?.caller;
  if (answers || !(caller?.role === "admin" || (caller?.role === "member" && caller.name === owner)))
    return null;
  const has = (/** @type {UnitState[]} */ ...states) =>
    states.some((it) => (unit ? model.state(model.find(unit)) === it : counts[it] > 0));
  /** @type {(label: string, verb: string, result: string, body?: object) => HTMLElement} */
  const button = (label, verb, result, body = { unit }) => {
    const click = async () => {
      const question = `Cancel ${unit ?? "all that is unfinished"} of ${job}? What runs is stopped.`;
      if (verb === "cancel" && !(await agreed(question, "Cancel it"))) return;
      try {
        const { units } = await (await call(`/jobs/${job}/${verb}`, body)).json();
        toast(`${count(units, "unit")} ${result}`, "done");
      } catch (error) {
        toast(explain(error), "failed");
      }
      app.refresh();
    };
    return h(verb === "cancel" ? "button.danger" : "button", { click, "data-action": verb }, label);
  };
  const asking = reviews?.find((it) => it.unit === (unit ?? it.unit))?.unit;
  const answer = (/** @type {string} */ label, /** @type {string} */ action) =>
    button(`${label} ${asking}`, `units/${asking}/answer`, `told to ${action}`, { action });
  const [isSteered, isBlocked] = [!!(study || campaign), !!(study?.reason || campaign?.blocked)];
  const isOpen = isSteered && state !== "done" && !unit;
  const mayRetry = isSteered
    ? isOpen && (isBlocked || state === "cancelled")
    : has("failed", "blocked") || (has("cancelled") && (!!unit || state === "cancelled"));
  return h(
    ".actions",
    {},
    asking && [answer("Continue", "continue"), answer("Abort", "abort")],
    mayRetry &&
      button(
        unit || isSteered || state === "cancelled" ? "Retry" : "Retry failed",
        "retry",
        "will run again",
      ),
    !unit &&
      (held
        ? button("Resume", "resume", "may start")
        : state === "running" && button("Hold", "hold", "held")),
    (has("running", "pending", "blocked") || (isOpen && state !== "cancelled")) &&
      button("Cancel", "cancel", "cancelled"),
  );
}
