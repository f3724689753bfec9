// What all pages of a job share: its heading, its progress and its tabs.

/**
 * The jobs last shown, so that moving between their pages fetches nothing again.
 * @type {Model[]}
 */
let openModels = [];

/** @param {string[]} jobs */
async function openJobs(jobs) {
  const open = async (/** @type {string} */ job) =>
    openModels.find((model) => model.job === job) ?? new Model(await source.status(job));
  const models = await Promise.all(jobs.map(open));
  // A look at one unit of a comparison keeps the other jobs.
  if (models.some((model) => !openModels.includes(model))) openModels = models;
  return models;
}

/**
 * The links keep the address's choices, so that a filter holds from page to page.
 * @param {string} jobs
 * @param {string[]} pages
 * @param {string} shown
 */
function tabLinks(jobs, pages, shown) {
  return pages.map((page) =>
    h(
      "a",
      { href: address.of(`#/jobs/${jobs}/${page}`), "aria-current": page === shown && "page" },
      page[0].toUpperCase() + page.slice(1),
    ),
  );
}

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
  ...Object.fromEntries(
    Object.entries(ANALYSIS_PAGES).map(([page, view]) => [
      page,
      (/** @type {Model} */ model) => view(new Workspace([model])),
    ]),
  ),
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
  /** @type {?Model} */ let model = null;
  const update = async () => {
    model ??= (await openJobs([job]))[0];
    await model.update();
    const { job: id, name, study, campaign } = model.status;
    const pages = Object.keys(JOB_PAGES).filter(
      (it) => it !== "units" && (it !== "study" || study) && (it !== "campaign" || campaign),
    );
    if (page !== "units" && !pages.includes(page)) page = pages[0];
    document.title = `${id} ${name} · muster`;
    fill(heading, jobHeading(model));
    const own = page === "units" && h("a.mono", { href: location.hash, "aria-current": "page" }, rest[0]);
    fill(tabs, tabLinks(id, pages, page), own);
    if (!inner) body.append((inner = JOB_PAGES[page](model, ...rest)).el);
    await inner.update();
    if (model.isBehind) app.refresh();
  };
  return { el: h("div", {}, heading, tabs, body), update };
}
