// What all pages of a job share: its heading, its progress and its tabs.

/**
 * The job last shown, so that moving between its pages fetches nothing again.
 * @type {?Model}
 */
let openModel = null;

/** @param {Model} model @returns {View} */
function evidenceView(model) {
  const { snapshot, trace } = model.status;
  const row = (/** @type {WorkerRow} */ it) => [
    it.name,
    it.host,
    it.gpus.map((gpu) => gpu.name).join(", ") || "none",
    it.slots,
    mib(it.memory_mib),
    it.version,
  ];
  const el = h(
    "div",
    {},
    answers && [
      card(
        "The ledger when this report was made",
        ledgerFacts(answers.pool, answers.chain.head, [["Chain", chainVerdict(answers.chain)]]),
      ),
      card(
        "The job",
        facts([
          ["Snapshot", snapshot && code(snapshot)],
          ["Trace", trace && code(trace.id)],
          ["Report made", moment(answers.progress.now)],
        ]),
      ),
      answers.workers.length > 0 &&
        card(
          "Its workers",
          table(["Worker", "Host", "GPUs", "Slots#", "Memory#", "muster#"], answers.workers.map(row)),
        ),
    ],
  );
  return { el, update() {} };
}

/** @type {Record<string, (model: Model, ...rest: string[]) => View>} */
const JOB_PAGES = {
  study: studyView,
  campaign: campaignView,
  overview: overviewView,
  results: (model, filter = "") => resultsView(model, filter),
  curves: curvesView,
  timeline: timelineView,
  ...(answers && { evidence: evidenceView }),
  units: (model, name = "", attempt = "") => unitView(model, name, Number(attempt)),
};

/** @param {Model} model */
function jobHeading(model) {
  const it = model.status;
  const about = `by ${it.owner} · submitted ${moment(it.submitted)} · ${it.state === "running" ? "running for" : "took"} ${jobTime(it, model.now)}`;
  return [
    h(
      ".heading",
      {},
      h("h1", {}, h("span.soft.mono", {}, it.job), it.name),
      pill(it.held ? "held" : it.state),
      h("span.soft.grow", {}, about),
      actions(model),
    ),
    progressBar(it.counts),
    h(
      ".row",
      {},
      countsLegend(it.counts),
      model.isBehind &&
        h("span.soft.loading", {}, `${count(model.attempts.length, "attempt")} fetched so far…`),
    ),
    h(
      "div",
      {},
      [...(it.held ? [`Held: ${it.held}`] : []), ...it.notes].map((note) => h("p.note", {}, note)),
    ),
  ];
}

/** @param {string} job @param {string} page @param {string[]} rest @returns {View} */
function jobView(job, page = "", ...rest) {
  const [heading, tabs, body] = [h(".job-head"), h("nav.tabs"), h("div")];
  /** @type {?View} */ let inner = null;
  /** @type {?Model} */ let model = openModel?.job === job ? openModel : null;
  const update = async () => {
    openModel = model ??= new Model(await source.status(job));
    await model.update();
    const { job: id, name, study, campaign } = model.status;
    const pages = Object.keys(JOB_PAGES).filter(
      (it) => it !== "units" && (it !== "study" || study) && (it !== "campaign" || campaign),
    );
    if (page !== "units" && !pages.includes(page)) page = pages[0];
    document.title = `${id} ${name} · muster`;
    fill(heading, jobHeading(model));
    const tab = (/** @type {string} */ it) =>
      h(
        "a",
        { href: `#/jobs/${id}/${it}`, "aria-current": it === page && "page" },
        it[0].toUpperCase() + it.slice(1),
      );
    const own = page === "units" && h("a.mono", { href: location.hash, "aria-current": "page" }, rest[0]);
    fill(tabs, pages.map(tab), own);
    if (!inner) body.append((inner = JOB_PAGES[page](model, ...rest)).el);
    await inner.update();
    if (model.isBehind) app.refresh();
  };
  return { el: h("div", {}, heading, tabs, body), update };
}
