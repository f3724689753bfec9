// A campaign: its gain, the progress plot with its noise band, the idea tree, and each verdict's evidence.

/** @type {Record<string, string>} */
const RULING_STATES = {
  promoted: "done",
  kept: "running",
  running: "running",
  pending: "pending",
  crashed: "failed",
  checks_failed: "failed",
  rejected: "blocked",
  rolled_back: "blocked",
  blocked: "blocked",
  waits: "blocked",
  pruned: "skipped",
};
const VERDICTS_SHOWN = 300;

/** @param {string} word */
function rulingPill(word) {
  return h("span.pill", { "data-state": RULING_STATES[word] ?? "cancelled" }, word.replaceAll("_", " "));
}

/** @param {{tokens: ?number, cost: ?number}} spent */
function spendingTile({ tokens, cost }) {
  return tile(
    "Spent by its roles",
    tokens === null ? "–" : count(tokens, "token"),
    cost === null ? "no cost was reported" : `a cost of ${figure(cost)}`,
  );
}

/** @param {Campaign} it */
function campaignTiles(it) {
  const at = it.segments.length - 1;
  const { scores, held_out: heldOut, sigma, gpu } = it.segments[at];
  const hasGain = it.candidates.some((node) => node.segment === at && node.state === "promoted");
  const short = (/** @type {number} */ value) => figure(Number(value.toPrecision(3)));
  /** @type {(label: string, of: Comparison) => HTMLElement} */
  const gain = (label, of) =>
    tile(
      label,
      [short(of.gain.mean), of.gain.ci95 !== null && h("small", {}, ` ± ${short(of.gain.ci95)}`)],
      `${it.rules.metric} from ${figure(of.baseline)} to ${figure(of.trunk)}`,
    );
  const kept = it.candidates.filter((node) => node.state === "promoted").length;
  return h(
    ".tiles",
    {},
    hasGain && heldOut && gain("Held-out gain", heldOut),
    hasGain && scores
      ? gain(it.self_measured ? "Self-measured gain" : "Gain", scores)
      : tile(
          "Gain",
          "None",
          scores
            ? `the baseline's ${it.rules.metric} is ${figure(scores.baseline)}`
            : "the baseline is being measured",
        ),
    tile(
      "Noise",
      sigma === null ? "–" : `σ ${short(sigma)}`,
      `keep: ${it.rules.keep}${gpu ? `, on ${gpu}` : ""}`,
    ),
    tile(
      "Candidates promoted",
      [count(kept), h("small", {}, ` / ${count(it.cost.candidates)}`)],
      it.stop_reason
        ? `${it.ended ? "ended" : "ending"}: ${it.stop_reason}`
        : count(it.promotions, "promotion"),
    ),
    tile(
      "Cost",
      count(it.cost.runs, "run"),
      it.cost.gpu_ms
        ? `${figure(Number((it.cost.gpu_ms / 3.6e6).toFixed(2)))} GPU hours`
        : `${duration(it.cost.run_ms)} in all`,
    ),
    it.cost.spent && spendingTile(it.cost.spent),
  );
}

/**
 * Each candidate's score, against the band of ± σ around what it had to beat. Scores that are far worse lie on the edge.
 * @param {Campaign} it @param {number} width
 */
function progressPlot(it, width) {
  const at = it.segments.length - 1;
  const [sigma, baseline] = [it.segments[at].sigma ?? 0, it.segments[at].scores?.baseline];
  const nodes = it.candidates.flatMap((node) =>
    node.segment === at && node.score !== null && node.reference !== null
      ? [{ ...node, score: node.score, reference: node.reference }]
      : [],
  );
  /** @type {Map<string, number>} */
  const decided = new Map(
    it.verdicts.flatMap((verdict, n) =>
      ["kept", "discarded"].includes(verdict.ruling) ? (verdict.keys ?? []).map((key) => [key, n]) : [],
    ),
  );
  const place = (/** @type {{key: string}} */ node) => decided.get(node.key) ?? it.verdicts.length;
  nodes.sort((a, b) => place(a) - place(b));
  if (!nodes.length || baseline === undefined) return nothing("No candidate has been measured yet");
  const bands = [baseline, ...nodes.map((node) => node.reference)].flatMap((value) => [
    value - sigma,
    value + sigma,
  ]);
  const [[least, most], [lowest, highest]] = [
    extent(bands),
    extent([...bands, ...nodes.map((node) => node.score)]),
  ];
  const reach = Math.max(most - least, it.rules.goal === "minimize" ? most - lowest : highest - least) / 2;
  const [low, high] =
    it.rules.goal === "minimize"
      ? [lowest, Math.min(highest, most + reach)]
      : [Math.max(lowest, least - reach), highest];
  const [height, left, right] = [280, 64, width - 12];
  const x = (/** @type {number} */ n) => left + (n / nodes.length) * (right - left);
  const y = (/** @type {number} */ value) =>
    12 + ((high - Math.min(high, Math.max(low, value))) / (high - low)) * (height - 40);
  const steps = (/** @type {number} */ shift) =>
    nodes.flatMap((node, n) =>
      [n, n + 1].map((edge) => `${x(edge).toFixed(1)} ${y(node.reference + shift).toFixed(1)}`),
    );
  const rules = roundValues(low, high, 5).map((value) => [
    svg("line", { class: "rule", x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, figure(value)),
  ]);
  const dots = nodes.map((node, n) => {
    const mousemove = (/** @type {MouseEvent} */ event) =>
      tip(event, [h("strong", {}, node.key), ` ${node.state}, ${figure(node.score)}`], node.hypothesis);
    return svg("circle", {
      class: "dot",
      cx: x(n + 0.5),
      cy: y(node.score),
      r: RULING_STATES[node.state] ? 5 : 3.5,
      "data-state": RULING_STATES[node.state] ?? "cancelled",
      mousemove,
      mouseleave: () => tip(null),
    });
  });
  return svg(
    "svg",
    { class: "chart", width, height, role: "img" },
    rules,
    svg("path", { class: "band", d: `M${[...steps(sigma), ...steps(-sigma).reverse()].join("L")}Z` }),
    svg("path", { class: "reference", d: `M${steps(0).join("L")}` }),
    svg("line", { class: "baseline", x1: left, x2: right, y1: y(baseline), y2: y(baseline) }),
    svg(
      "text",
      { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" },
      "candidates, as they were decided",
    ),
    dots,
  );
}

/** @param {Campaign} it */
function ideaTree(it) {
  const order = new Intl.Collator("en", { numeric: true });
  const nodes = [...it.candidates].sort((a, b) => order.compare(a.key, b.key));
  const secondary = it.rules.secondary ?? [];
  const metrics = [it.rules.metric, ...secondary].map((name) => `${name}#`);
  /** @param {CampaignNode} node */
  const row = (node) => [
    h("span.mono", { style: { "padding-left": `${(node.key.split(".").length - 1) * 16}px` } }, node.key),
    rulingPill(node.state),
    figure(node.score ?? undefined),
    ...secondary.map((name) => figure(node.secondary?.[name])),
    h(".prose", {}, node.hypothesis, h(".soft", {}, node.reason)),
  ];
  return (
    nodes.length > 0 &&
    card(
      "The idea tree",
      h(".scroll.tall", {}, table(["Key", "State", ...metrics, "Hypothesis"], nodes.map(row))),
    )
  );
}

/** @param {Model} model @param {Campaign} it */
function verdictTable(model, it) {
  const trials = new Map(it.trials.map((trial) => [trial.number, trial]));
  /** @param {CampaignTrial} trial */
  const link = (trial) =>
    h(
      "a.mono",
      {
        href: `#/jobs/${model.job}/units/${trial.unit}`,
        title: `${trial.purpose} of ${trial.key}, seed ${trial.seed}`,
      },
      trial.value === null ? "crash" : figure(trial.value),
    );
  /** @param {Verdict} verdict */
  const row = (verdict) => [
    rulingPill(verdict.ruling),
    h(".prose.mono", {}, (verdict.keys ?? []).join(", ")),
    h(
      ".prose",
      {},
      verdict.why,
      h(".links", {}, (verdict.trials ?? []).flatMap((number) => trials.get(number) ?? []).map(link)),
    ),
  ];
  const rows = it.verdicts
    .slice(answers ? 0 : -VERDICTS_SHOWN)
    .reverse()
    .map(row);
  return (
    rows.length > 0 &&
    card(
      "Verdicts, newest first, with the trials that they rest on",
      h(".scroll.tall", {}, table(["Verdict", "Of", "Evidence"], rows)),
    )
  );
}

/** @param {Model} model @returns {View} */
function campaignView(model) {
  const [top, plot, rest] = [h("div"), h("div"), h("div")];
  let drawn = "";
  const update = async () => {
    const key = `${model.status.updated} ${app.looks}`;
    if (drawn === key) return;
    const it = await source.campaign(model.job);
    const list = (/** @type {string} */ title, /** @type {string[]} */ items) =>
      items.length > 0 &&
      card(
        title,
        h(
          "ul.prose",
          {},
          items.map((item) => h("li", {}, item)),
        ),
      );
    const blocked = model.status.campaign?.blocked;
    fill(
      top,
      campaignTiles(it),
      blocked && h("p.note", {}, `Blocked: ${blocked}`),
      it.waits.map((command) => h("p.note", {}, "It waits for ", code(command))),
    );
    fill(plot, progressPlot(it, plot.clientWidth));
    const segments = it.segments.map(
      (one, at) =>
        `${at}: ${one.why}${one.scores ? `; from ${figure(one.scores.baseline)} to ${figure(one.scores.trunk)}` : ""}`,
    );
    fill(
      rest,
      list("What this does not show", it.caveats),
      segments.length > 1 && list("Segments", segments),
      ideaTree(it),
      verdictTable(model, it),
      list("Lessons", it.lessons),
      list("Notes", it.notes),
    );
    drawn = key;
  };
  const key = h(
    ".row",
    {},
    legend([
      ["done", "promoted"],
      ["running", "kept"],
      ["cancelled", "not kept"],
    ]),
    h("span.soft", {}, "The line is what each had to beat, with ± σ around it. The baseline is dashed."),
  );
  return { el: h("div", {}, top, card("Progress", key, plot), rest), update };
}
