// A study: how it came out, what was measured, and each step with what its judges said.

/** @type {Record<string, string>} */
const VERDICT_STATES = {
  approve: "done",
  pass: "done",
  finish_ok: "done",
  completed: "done",
  met: "done",
  continue: "running",
  stop: "skipped",
  fail: "failed",
  abandon: "failed",
  crashed: "failed",
};

/** @param {string} word */
function verdictPill(word) {
  const rating = Number(word);
  const state = Object.hasOwn(VERDICT_STATES, word)
    ? VERDICT_STATES[word]
    : rating >= 5.5
      ? "done"
      : "blocked";
  return h("span.pill", { "data-state": state }, rating ? `${word} / 10` : word.replaceAll("_", " "));
}

/** @param {Study} study */
function studyTiles(study) {
  const { rating, calibration_gap: gap, closed, reason } = study;
  const outcome = closed ? (study.accepted ? "Accepted" : "Not accepted") : reason ? "Blocked" : "Open";
  const source = study.self_reported ? "some evidence is self-reported" : "all evidence is from receipts";
  return h(
    ".tiles",
    {},
    tile("Outcome", outcome, source),
    tile(
      "Stage",
      study.stage === "pilot" ? "Pilot" : "Main",
      `cycle ${study.cycle} of 0 to ${Math.max(study.cycle, study.max_cycles - 1)}`,
    ),
    tile(
      "Blind rating",
      rating === null ? "–" : [figure(rating), h("small", {}, " / 10")],
      "5.5 is needed, from two models",
    ),
    tile(
      "Calibration gap",
      gap === null ? "–" : `${gap > 0 ? "+" : ""}${figure(gap)}`,
      study.self_rating === null ? "no self-rating yet" : `the analyst expected ${study.self_rating}`,
    ),
  );
}

/** @param {Model} model @param {string} id */
function unitLink(model, id) {
  const entry = model.byId.get(id);
  return h(
    "a.mono",
    {
      href: entry?.isMatrix ? `#/jobs/${model.job}/results?filter=${id}` : `#/jobs/${model.job}/units/${id}`,
    },
    id,
  );
}

/** @param {Model} model @param {Study} study */
function studyRuns(model, study) {
  /** @param {StudyRun} run */
  const row = (run) => [
    run.unit
      ? unitLink(model, run.unit)
      : [h("span.mono", {}, run.step), " ", h("span.tag", {}, "self-reported")],
    verdictPill(run.status),
    run.criteria.map((it) =>
      h(
        "div",
        {},
        code(`${it.metric} ${it.op} ${it.threshold}`),
        "  measured ",
        h(it.met ? "strong" : "strong.bad", {}, it.mean === null ? "nothing" : figure(it.mean)),
      ),
    ),
    code(run.code.slice(0, 12)),
    run.cells,
  ];
  return (
    study.runs.length > 0 &&
    card("Runs", table(["Run", "Result", "Success criteria", "Code", "Cells#"], study.runs.map(row)))
  );
}

/** @param {Model} model @param {Step} step */
function stepRow(model, step) {
  /** @param {Said} said */
  const verdict = (said) =>
    h(
      ".said",
      {},
      h("div", {}, verdictPill(said.verdict), " ", h("span.soft", {}, said.model ?? said.role)),
      said.points.length > 0 &&
        h(
          "ul",
          {},
          said.points.map((point) => h("li", {}, point)),
        ),
    );
  const note = [
    step.claimed_by && `held by ${step.claimed_by}`,
    step.result,
    step.self_reported && "self-reported",
  ]
    .filter(Boolean)
    .join(" · ");
  return h(
    ".step",
    { "data-state": step.status },
    h(
      "div",
      {},
      h("div", {}, h("strong.mono", {}, step.id), " ", pill(step.status)),
      h(".soft", {}, note),
      h(
        ".links",
        {},
        (step.units ?? []).map((id) => unitLink(model, id)),
      ),
    ),
    h("div", {}, (step.verdicts ?? []).map(verdict)),
  );
}

/** @param {Model} model @returns {View} */
function studyView(model) {
  const el = h("div");
  let drawn = "";
  const update = async () => {
    if (drawn === model.status.updated) return;
    const [updated, study] = [model.status.updated, await source.study(model.job)];
    const title = (/** @type {Step} */ it) =>
      (it.cycle ? `Cycle ${it.cycle}` : "") +
      (it.cycle ? `, ${it.stage}` : it.stage === "pilot" ? "Pilot" : "Main experiment");
    const rounds = [...new Set(study.steps.map(title))];
    fill(
      el,
      studyTiles(study),
      !study.closed && study.reason && h("p.note", {}, `Blocked: ${study.reason}`),
      study.criteria_lowered && h("p.note", {}, "A success criterion was lowered or dropped."),
      study.open_objections && h("p.note", {}, "The critics still object, so the study is not accepted."),
      study.hypothesis && card("Hypothesis", h("p", {}, study.hypothesis)),
      studyRuns(model, study),
      rounds.map((round) =>
        card(
          round,
          study.steps.filter((it) => title(it) === round).map((it) => stepRow(model, it)),
        ),
      ),
    );
    drawn = updated;
  };
  return { el, update };
}
