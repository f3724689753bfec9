// Every unit with its parameters and metrics. All are sorted and filtered, and one page is drawn.

const PAGE_ROWS = 100;
const METRIC_COLUMNS = 40;

/** @typedef {{id: string, title: string, kind: string, value: (unit: number) => Metric|undefined, cell?: (unit: number) => Child}} Column */

/** @param {Model} model @returns {Column[]} */
function resultColumns(model) {
  const metrics = [...new Set([model.status.objective?.metric ?? "", ...model.metrics])].filter((name) =>
    model.metrics.has(name),
  );
  const length = (/** @type {number} */ unit) =>
    model.result(unit)?.worker ? model.result(unit)?.length : undefined;
  const codeOf = (/** @type {number} */ unit) => model.result(unit)?.code ?? undefined;
  /** @type {Column[]} */
  const own = [
    { id: "unit", title: "Unit", kind: "", value: (unit) => unit, cell: (unit) => model.anchor(unit) },
    {
      id: "state",
      title: "State",
      kind: "",
      value: (unit) => model.states[unit],
      cell: (unit) => pill(model.state(unit)),
    },
    { id: "worker", title: "Worker", kind: "soft", value: (unit) => model.result(unit)?.worker ?? undefined },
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
    id: `metric ${name}`,
    title: name,
    kind: "number.metric",
    value: (unit) => model.metric(unit, name),
    cell: (unit) => figure(model.metric(unit, name)),
  });
  /** @type {(key: string) => Column} */
  const ofParam = (key) => ({
    id: `param ${key}`,
    title: key,
    kind: "mono.param",
    value: (unit) => model.param(unit, key),
  });
  return [
    ...own.slice(0, 2),
    ...[...model.keys].map(ofParam),
    ...metrics.slice(0, METRIC_COLUMNS).map(ofMetric),
    ...own.slice(2),
    ...(model.codes.size > 1 ? [{ id: "code", title: "Code", kind: "mono", value: codeOf }] : []),
  ];
}

/**
 * Text that spells a number sorts as one. What is missing or not finite never ranks, and by a metric
 * the cells that are done come first, since the others have not had the same chance.
 * @param {Model} model @param {number[]} units @param {Column} column @param {number} sign
 */
function sortUnits(model, units, column, sign) {
  const isMetric = column.id.startsWith("metric ");
  const [tiers, numbers, texts] = [new Uint8Array(model.total), new Float64Array(model.total), new Map()];
  for (const unit of units) {
    const value = column.value(unit);
    const number = value === "" ? NaN : Number(value);
    if (Number.isFinite(number))
      [tiers[unit], numbers[unit]] = [isMetric && model.state(unit) !== "done" ? 1 : 0, number];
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
 * A word is a matrix's id, `key=value`, a state, or a part of a name or of a value.
 * @param {Model} model
 * @param {string} word
 * @returns {(unit: number) => boolean}
 */
function matcher(model, word) {
  const [key, ...value] = word.split("=");
  if (value.length && model.keys.has(key)) return (unit) => model.param(unit, key) === value.join("=");
  if (model.byId.has(word)) return (unit) => model.entry(unit).id === word;
  if (STATES.some((state) => state === word)) return (unit) => model.state(unit) === word;
  const keys = [...model.keys];
  return (unit) =>
    model.name(unit).includes(word) ||
    model.result(unit)?.worker === word ||
    keys.some((it) => model.param(unit, it)?.includes(word));
}

/**
 * The column by which a job is shown at first, and its direction.
 * @param {Model} model
 * @returns {[string, number]}
 */
function firstOrder({ status: { objective } }) {
  return objective ? [`metric ${objective.metric}`, objective.goal === "maximize" ? -1 : 1] : ["unit", 1];
}

/**
 * The order last chosen in each job, which its curves follow too.
 * @type {Map<string, [string, number]>}
 */
const orders = new Map();

/** @param {Model} model @param {number[]} units */
function inChosenOrder(model, units) {
  const [[id, sign], columns] = [orders.get(model.job) ?? firstOrder(model), resultColumns(model)];
  return sortUnits(model, units, columns.find((it) => it.id === id) ?? columns[0], sign);
}

/** @param {Model} model @param {string} filter @returns {View} */
function resultsView(model, filter) {
  const [body, pager, summary] = [h(".scroll"), h(".pager"), h("span.soft")];
  let [page, sorted, units] = [0, "", /** @type {number[]} */ ([])];
  /** @param {Column} column */
  const heading = (column) => {
    const [id, sign] = orders.get(model.job) ?? firstOrder(model);
    const click = () => turn(0, orders.set(model.job, [column.id, id === column.id ? -sign : 1]));
    const order = id !== column.id ? null : sign > 0 ? "ascending" : "descending";
    return h(`th.${column.kind}`, { "aria-sort": order }, h("button.sort", { click }, column.title));
  };
  /** @type {(to: number, cause?: unknown) => void} */
  const turn = (to) => {
    page = to;
    update();
  };
  /** @param {Column} column */
  const isUsed = (column) => units.some((unit) => column.value(unit) !== undefined);
  const update = () => {
    const key = JSON.stringify([model.version, search.value, orders.get(model.job)]);
    if (key !== sorted) {
      const tests = search.value
        .split(/\s+/)
        .filter(Boolean)
        .map((word) => matcher(model, word));
      [units, sorted] = [
        inChosenOrder(
          model,
          model.select((unit) => tests.every((test) => test(unit))),
        ),
        key,
      ];
    }
    const [columns, last] = [
      resultColumns(model).filter(isUsed),
      Math.max(0, Math.ceil(units.length / PAGE_ROWS) - 1),
    ];
    page = Math.min(page, last);
    /** @type {(unit: number) => HTMLElement} */
    const row = (unit) =>
      h(
        "tr",
        {},
        columns.map((it) =>
          h(
            `td.${it.kind}`,
            { title: it.kind.includes(".") ? it.value(unit) : null },
            (it.cell ?? it.value)(unit),
          ),
        ),
      );
    const rows = units.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS).map(row);
    fill(
      body,
      rows.length
        ? h("table.results", {}, h("thead", {}, h("tr", {}, columns.map(heading))), h("tbody", {}, rows))
        : nothing("No unit matches"),
    );
    const hidden =
      model.metrics.size > METRIC_COLUMNS
        ? `; ${METRIC_COLUMNS} of ${count(model.metrics.size)} metrics`
        : "";
    fill(
      summary,
      (units.length < model.total ? `${count(units.length)} of ` : "") + count(model.total, "unit") + hidden,
    );
    /** @type {(label: string, to: () => number) => HTMLElement} */
    const step = (label, to) =>
      h("button", { click: () => turn(to()), disabled: to() === page || to() < 0 || to() > last }, label);
    const middle = h("span.soft", {}, `Page ${count(page + 1)} of ${count(last + 1)}`);
    fill(
      pager,
      last > 0 && [
        step("First", () => 0),
        step("Previous", () => page - 1),
        middle,
        step("Next", () => page + 1),
        step("Last", () => Math.ceil(units.length / PAGE_ROWS) - 1),
      ],
    );
  };
  const placeholder = "Filter: a name, key=value, a state, a worker";
  const search = /** @type {HTMLInputElement} */ (
    h("input", { type: "search", value: filter, placeholder, "aria-label": "Filter", input: () => turn(0) })
  );
  return {
    el: h("section.card.flush", {}, h(".toolbar", {}, search, h(".grow"), summary), body, pager),
    update,
  };
}
