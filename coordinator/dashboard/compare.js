// Several jobs at once: a summary of how they differ, and the pages that analyse their units together.

const COMPARED_JOBS = 20;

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
  const params = h(".soft", {}, pairs(space.params(best)));
  return [h("strong", {}, figure(space.metric(best, metric))), " ", space.anchor(best), params];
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
  const metricRow = (/** @type {string} */ name) =>
    row(
      name,
      done.map((own) => metricInShort(space, own, name)),
    );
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
    space.objective &&
      row(
        `Best ${space.objective.metric}`,
        done.map((own) => bestInShort(space, own)),
      ),
    keys.length > 0 && [heading("Parameters, marked where the jobs differ"), ...keys.map(paramRow)],
    space.metrics.length > 0 && heading("Metrics: the median and range of the units that are done"),
    space.metrics.slice(0, METRIC_COLUMNS).map(metricRow),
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
