// Several jobs at once: a summary of how they differ, and the pages that analyse their units together.

const COMPARED_JOBS = 20;
/** The summary has no more rows than this for one metric. */
const METRIC_ROWS = 12;

/**
 * The pages that work on one job or on several.
 * @type {Record<string, (space: Workspace) => View>}
 */
const ANALYSIS_PAGES = {
  results: resultsView,
  curves: curvesView,
  parameters: parametersView,
  images: imagesView,
};

/** @param {string[]} values @returns {Metric[]} Each value once, in order, and as a number if all are numbers. */
function distinctValues(values) {
  const numbers = distinctSorted(values.map(numberOf));
  return numbers.every(Number.isFinite) ? numbers : [...new Set(values)].sort(naturalOrder);
}

/** @param {Metric[]} values A parameter's distinct values in one job. */
function valuesInShort(values) {
  const isNumeric = typeof values[0] === "number";
  const distinct = values.map(figure);
  if (distinct.length <= 5) return distinct.join(", ") || "–";
  const some = isNumeric ? `${distinct[0]} to ${distinct.at(-1)}` : `${distinct.slice(0, 3).join(", ")}, …`;
  return `${some} (${count(distinct.length, "value")})`;
}

/** @param {Workspace} space @param {number[]} units @param {string} metric Its median and range over the units. */
function metricInShort(space, units, metric) {
  const values = units.flatMap((unit) => space.metric(unit, metric) ?? []);
  const numbers = values.map(Number).filter(Number.isFinite);
  numbers.sort((a, b) => a - b);
  const median = (numbers[(numbers.length - 1) >> 1] + numbers[numbers.length >> 1]) / 2;
  return [
    h("strong", {}, numbers.length ? figure(median) : "–"),
    numbers.length > 1 && h("span.soft", {}, ` ${figure(numbers[0])} to ${figure(numbers.at(-1))}`),
    numbers.length < values.length && h("span.bad", {}, ` ${values.length - numbers.length} not finite`),
  ];
}

/** @param {Workspace} space @param {number[]} done The best unit by the objective, with its parameters. */
function bestInShort(space, done) {
  const { metric = "", goal = "" } = space.objective ?? {};
  const score = (/** @type {number} */ unit) =>
    Number(space.metric(unit, metric)) * (goal === "maximize" ? -1 : 1);
  const scored = done.filter((unit) => Number.isFinite(score(unit)));
  if (!scored.length) return "–";
  const best = scored.reduce((a, b) => (score(b) < score(a) ? b : a));
  const confirmed = space.ask(best, (model, own) =>
    leadersBy(model, metric).find((leader) => leader.unit === model.name(own)),
  )?.confirmed;
  return [
    h("strong", {}, figure(space.metric(best, metric))),
    " ",
    space.anchor(best),
    confirmed && h("div", {}, `${confirmedFigure(confirmed)} on ${count(confirmed.n, "fresh seed")}`),
    h(".soft", {}, pairs(space.params(best))),
  ];
}

/** @param {Model} model @param {string} metric The leaders of the job's search, if it optimises this metric. */
function leadersBy({ status }, metric) {
  return status.objective?.metric === metric ? (status.search?.leaders ?? []) : [];
}

/** @param {Model} model @param {string} metric The leader with the best mean on fresh seeds. */
function confirmedInShort(model, metric) {
  const best = leadersBy(model, metric).length > 0 && confirmedBest(model.status);
  if (!best) return "–";
  return [
    h("strong", {}, confirmedFigure(best.confirmed)),
    " ",
    h("a.mono", { href: model.link(model.find(best.unit)) }, `${model.job}/${best.unit}`),
    h(".soft", {}, confirmedParams(best)),
  ];
}

/**
 * The rows that a metric needs. A training's `loss` is not its evaluation's, so where a job has the metric under
 * several ids, each id gets a row. Units outside any matrix share a row if they are too many for one each.
 * @param {Workspace} space
 * @param {number[][]} done Each job's units.
 * @param {string} metric
 * @returns {{title: string, units: number[][]}[]}
 */
function rowsOfMetric(space, done, metric) {
  const measured = done.map((own) => own.filter((unit) => space.metric(unit, metric) !== undefined));
  const areMany = new Set(measured.flat().map((unit) => space.entry(unit).id)).size > METRIC_ROWS;
  const partOf = (/** @type {number} */ unit) =>
    areMany && !space.entry(unit).isMatrix ? "single units" : space.entry(unit).id;
  const parts = measured.map((own) => [...new Set(own.map(partOf))]);
  if (parts.every((own) => own.length <= 1)) return [{ title: metric, units: measured }];
  return [...new Set(parts.flat())].slice(0, METRIC_ROWS).map((part) => ({
    title: `${metric} of ${part}`,
    units: measured.map((own) => own.filter((unit) => partOf(unit) === part)),
  }));
}

/** @param {Workspace} space @param {Filter} filter A column for each job. */
function summaryTable(space, filter) {
  const matching = space.select(filter.passes);
  const units = space.models.map((model) =>
    matching.filter((unit) => space.ask(unit, (own) => own === model)),
  );
  const done = units.map((own) => own.filter((unit) => space.state(unit) === "done"));
  /** @type {(title: string, cells: Child[], differs?: boolean) => HTMLElement} */
  const row = (title, cells, differs) =>
    h(differs ? "tr.differs" : "tr", {}, h("td.soft", {}, title), ...cells.map((cell) => h("td", {}, cell)));
  /** @type {(title: string, values: Metric[][]) => HTMLElement} */
  const valuesRow = (title, values) =>
    row(title, values.map(valuesInShort), new Set(values.map(String)).size > 1);
  const heading = (/** @type {string} */ title) =>
    h("tr.part", {}, h("th", { colspan: space.models.length + 1 }, title));
  const paramRow = (/** @type {string} */ key) =>
    valuesRow(
      key,
      units.map((own) => distinctValues(own.flatMap((unit) => space.param(unit, key) ?? []))),
    );
  const metricRows = (/** @type {string} */ name) =>
    rowsOfMetric(space, done, name).map(({ title, units }) =>
      row(
        title,
        units.map((own) => metricInShort(space, own, name)),
      ),
    );
  const bestRows = (/** @type {string} */ metric) => {
    const confirming = space.models.map(confirmingId);
    const searched = done.map((own, at) => own.filter((unit) => space.entry(unit).id !== confirming[at]));
    const rows = rowsOfMetric(space, searched, metric).map(({ title, units }) =>
      row(
        `Best ${title}`,
        units.map((own) => bestInShort(space, own)),
      ),
    );
    const confirmed = space.models.map((model) => confirmedInShort(model, metric));
    return [...rows, confirming.some(Boolean) && row(`Best ${metric} on fresh seeds`, confirmed)];
  };
  const statuses = space.models.map((model) => model.status);
  const keys = space.keys.filter((key) => space.models.some((model) => model.keys.has(key)));
  return h(
    "table.summary",
    {},
    h("tr", {}, h("th"), ...statuses.map((status) => h("th", {}, jobLink(status)))),
    row(
      "Done",
      done.map((own, at) => `${count(own.length)} of ${count(units[at].length, "unit")}`),
    ),
    row(
      "Submitted",
      statuses.map((status) => `${moment(status.submitted)} by ${status.owner}`),
    ),
    valuesRow(
      "Code",
      statuses.map((status) => [status.snapshot?.slice(0, 8) ?? "none"]),
    ),
    space.objective && bestRows(space.objective.metric),
    keys.length > 0 && [heading("Parameters, marked where the jobs differ"), ...keys.map(paramRow)],
    space.metrics.length > 0 && heading("Metrics: the median and range of the units that are done"),
    space.metrics.slice(0, METRIC_COLUMNS).flatMap(metricRows),
  );
}

/** @param {Workspace} space @returns {View} */
function summaryView(space) {
  const body = h(".scroll");
  const search = filterControl();
  const update = whenChanged(space, () => {
    const filter = filterOf(space);
    search.update(filter);
    fill(body, summaryTable(space, filter));
  });
  return { el: h("section.card.flush", {}, h(".toolbar", {}, search.el, search.problems), body), update };
}

/** @param {Model[]} models */
function comparisonHeading(models) {
  const href = `#/jobs?${new URLSearchParams(models.map((model) => ["compare", model.job]))}`;
  const chip = (/** @type {Model} */ { status }) =>
    h(
      ".compared",
      {},
      h(".row", {}, jobLink(status), pill(status.held ? "held" : status.state)),
      progressBar(status.counts),
    );
  const isBehind = models.some((model) => model.isBehind);
  return [
    h(
      ".heading",
      {},
      h("h1", {}, `${models.length} jobs compared`),
      h("a", { href }, "Change"),
      isBehind && h("span.soft.loading", {}, "Fetching attempts…"),
    ),
    h(".tags", {}, models.map(chip)),
  ];
}

/** @param {string[]} jobs @param {string} page @returns {View} */
function comparisonView(jobs, page = "") {
  if (jobs.length > COMPARED_JOBS) {
    return {
      el: nothing(`At most ${COMPARED_JOBS} jobs can be compared`, `The address names ${jobs.length}.`),
      update() {},
    };
  }
  const [heading, tabs, body] = [h(".job-head"), h("nav.tabs"), h("div")];
  /** @type {Record<string, (space: Workspace) => View>} */
  const pages = { summary: summaryView, ...ANALYSIS_PAGES };
  const shown = Object.hasOwn(pages, page) ? page : "summary";
  /** @type {?View} */ let inner = null;
  /** @type {?Model[]} */ let models = null;
  const update = async () => {
    models ??= await openJobs(jobs);
    await Promise.all(models.map((model) => model.update()));
    document.title = `${jobs.join(", ")} · muster`;
    fill(heading, comparisonHeading(models));
    fill(tabs, tabLinks(jobs.join(","), Object.keys(pages), shown));
    if (!inner) body.append((inner = pages[shown](new Workspace(models))).el);
    await inner.update();
    if (models.some((model) => model.isBehind)) app.refresh();
  };
  return { el: h("div", {}, heading, tabs, body), update };
}
