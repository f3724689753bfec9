// Every unit with its parameters and metrics. All are sorted and filtered, and one page is drawn.

const PAGE_ROWS = 100;
const METRIC_COLUMNS = 40;

/** @typedef {{id: string, title: string, kind: string, value: (unit: number) => Metric|undefined, cell?: (unit: number) => Child}} Column */

/** @param {Workspace} space @returns {Column[]} */
function resultColumns(space) {
  const picked = address.all("pick");
  const length = (/** @type {number} */ unit) =>
    space.result(unit)?.worker ? space.result(unit)?.length : undefined;
  const codeOf = (/** @type {number} */ unit) => space.result(unit)?.code ?? undefined;
  const nameCell = (/** @type {number} */ unit) => {
    const name = space.name(unit);
    return [
      checkbox(`Draw ${name}`, picked.includes(name), () => address.toggle("pick", name)),
      space.anchor(unit),
    ];
  };
  /** @type {Column[]} */
  const own = [
    { id: "unit", title: "Unit", kind: "", value: (unit) => unit, cell: nameCell },
    {
      id: "state",
      title: "State",
      kind: "",
      value: (unit) => STATES.indexOf(space.state(unit)),
      cell: (unit) => pill(space.state(unit)),
    },
    { id: "worker", title: "Worker", kind: "soft", value: (unit) => space.result(unit)?.worker ?? undefined },
    {
      id: "time",
      title: "Time",
      kind: "number.soft",
      value: length,
      cell: (unit) => length(unit) !== undefined && duration(length(unit) ?? 0),
    },
  ];
  /** @type {(name: string) => Column} */
  const ofMetric = (name) => ({
    id: `metric.${name}`,
    title: name,
    kind: "number.metric",
    value: (unit) => space.metric(unit, name),
    cell: (unit) => figure(space.metric(unit, name)),
  });
  /** @type {(key: string) => Column} */
  const ofParam = (key) => ({
    id: `param.${key}`,
    title: key,
    kind: "mono.param",
    value: (unit) => space.param(unit, key),
  });
  const codes = new Set(space.models.flatMap((model) => [...model.codes]));
  return [
    ...own.slice(0, 2),
    ...space.keys.map(ofParam),
    ...space.metrics.slice(0, METRIC_COLUMNS).map(ofMetric),
    ...own.slice(2),
    ...(codes.size > 1 ? [{ id: "code", title: "Code", kind: "mono", value: codeOf }] : []),
  ];
}

/**
 * Text that spells a number sorts as one. What is missing or not finite never ranks, and by a metric
 * the cells that are done come first, since the others have not had the same chance.
 * @param {Workspace} space @param {number[]} units @param {Column} column @param {number} sign
 */
function sortUnits(space, units, column, sign) {
  const isMetric = column.id.startsWith("metric.");
  const [tiers, numbers, texts] = [new Uint8Array(space.total), new Float64Array(space.total), new Map()];
  for (const unit of units) {
    const value = column.value(unit);
    const number = value === "" ? NaN : Number(value);
    if (Number.isFinite(number))
      [tiers[unit], numbers[unit]] = [isMetric && space.state(unit) !== "done" ? 1 : 0, number];
    else if (isMetric || value === undefined) tiers[unit] = 3;
    else tiers[unit] = texts.set(unit, value) && 2;
  }
  /** @type {(a: number, b: number) => number} */
  const byText = (a, b) => Number(texts.get(a) > texts.get(b)) - Number(texts.get(a) < texts.get(b));
  return units.sort(
    (a, b) =>
      tiers[a] - tiers[b] || sign * (tiers[a] === 2 ? byText(a, b) : numbers[a] - numbers[b]) || a - b,
  );
}

/**
 * The column by which units are ordered, and the direction. Unless the address names one, the best come first.
 * @param {Workspace} space
 * @returns {[string, number]}
 */
function chosenOrder({ objective }) {
  const chosen = address.get("sort");
  if (chosen) return chosen[0] === "-" ? [chosen.slice(1), -1] : [chosen, 1];
  return objective ? [`metric.${objective.metric}`, objective.goal === "maximize" ? -1 : 1] : ["unit", 1];
}

/** @param {Workspace} space @param {number[]} units */
function inChosenOrder(space, units) {
  const [id, sign] = chosenOrder(space);
  const column = resultColumns(space).find((it) => it.id === id);
  return column ? sortUnits(space, units, column, sign) : units;
}

/** @param {Workspace} space @param {Column[]} columns @param {number[]} units */
function resultsTable(space, columns, units) {
  const [id, sign] = chosenOrder(space);
  const heading = (/** @type {Column} */ column) => {
    const order = id !== column.id ? null : sign > 0 ? "ascending" : "descending";
    const click = () => address.set({ sort: order === "ascending" ? `-${column.id}` : column.id });
    return h(
      `th.${column.kind}`,
      { "aria-sort": order },
      h("button.sort", { click, name: column.id }, column.title),
    );
  };
  /** @type {(unit: number, column: Column) => HTMLElement} */
  const cell = (unit, { kind, value, cell = value }) =>
    h(`td.${kind}`, { title: kind.includes(".") ? value(unit) : null }, cell(unit));
  const rows = units.map((unit) => h("tr", {}, ...columns.map((column) => cell(unit, column))));
  return h("table.results", {}, h("thead", {}, h("tr", {}, columns.map(heading))), h("tbody", {}, rows));
}

/** @param {Workspace} space @param {number} matching */
function matchCount(space, matching) {
  return (matching < space.total ? `${count(matching)} of ` : "") + count(space.total, "unit");
}

/** @param {Workspace} space @returns {View} */
function resultsView(space) {
  const [body, pager, summary] = [h(".scroll"), h(".pager"), h("span.control")];
  const search = filterControl();
  const update = whenChanged(space, () => {
    const filter = filterOf(space);
    const units = inChosenOrder(space, space.select(filter.passes));
    const columns = resultColumns(space).filter((it) => units.some((unit) => it.value(unit) !== undefined));
    const page = paged(units, PAGE_ROWS);
    const metrics = space.metrics.length;
    const hidden = metrics > METRIC_COLUMNS ? `; ${METRIC_COLUMNS} of ${count(metrics)} metrics` : "";
    search.update(filter);
    fill(body, units.length ? resultsTable(space, columns, page.units) : nothing("No unit matches"));
    fill(summary, pickNote(), h("span.soft", {}, matchCount(space, units.length) + hidden));
    fill(pager, page.buttons);
  });
  const toolbar = h(".toolbar", {}, search.el, h(".grow"), summary, search.problems);
  return { el: h("section.card.flush", {}, toolbar, body, pager), update };
}
