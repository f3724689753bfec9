// The page that relates parameters to one metric: parallel coordinates, and each parameter's importance.

/** How many parameters get an axis until the user chooses. */
const FIRST_AXES = 10;

/** @param {Workspace} space @param {number[]} units The parameters in which the units differ. */
function variedKeys(space, units) {
  return space.keys.filter((key) =>
    units.some((unit) => space.param(unit, key) !== space.param(units[0], key)),
  );
}

/**
 * The units to relate to the metric, and the control that chooses their matrix. Matrices are not mixed: a search's
 * confirming runs would add `seed` as an axis, and an evaluation's `loss` is not its training's. Until the user
 * chooses, each job shows its first matrix that has the metric.
 * @param {Workspace} space
 * @param {string} metric
 * @param {Filter} filter
 */
function chooseMatrix(space, metric, filter) {
  const naming = filter.terms.filter((term) => !term.operator || term.key === "unit");
  const isNamed = filterOf(space, naming).passes;
  const all = space.select((unit) => space.metric(unit, metric) !== undefined);
  const cells = all.filter((unit) => space.entry(unit).isMatrix && isNamed(unit));
  const idOf = (/** @type {number} */ unit) => space.entry(unit).id;
  const modelOf = (/** @type {number} */ unit) => space.ask(unit, (model) => model);
  const ids = [...new Set(cells.map(idOf))];
  if (ids.length < 2) return { measured: cells.length ? cells : all, control: null };
  /** @type {Map<Model, string>} */
  const firstIds = new Map();
  for (const unit of cells) if (!firstIds.has(modelOf(unit))) firstIds.set(modelOf(unit), idOf(unit));
  const usual = [...new Set(firstIds.values())].join(", ");
  const others = ids.filter((id) => id !== usual);
  const chosen = others.find((id) => id === address.get("matrix"));
  /** @type {[string, string][]} */
  const options = others.map((id) => [id, id]);
  return {
    measured: cells.filter((unit) => idOf(unit) === (chosen ?? firstIds.get(modelOf(unit)))),
    control: selectControl("matrix", "Matrix", [["", usual], ...options], chosen ?? ""),
  };
}

/** @param {Workspace} space @param {string} metric @param {number} selected */
function parallelLegend(space, metric, selected) {
  const ends = space.objective?.metric === metric ? ["best", "worst"] : ["lowest", "highest"];
  const background = `linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(strandColour)})`;
  const sample = selected > STRANDS ? ` A random ${count(STRANDS)} units are drawn.` : "";
  return [
    h(
      "span.soft.grow",
      {},
      `Drag along an axis to filter, and click it to undo that. A line leads to its unit.${sample}`,
    ),
    h("span.control.soft", {}, `${ends[0]} ${metric}`, h("i.ramp", { style: { background } }), ends[1]),
  ];
}

/** @param {Workspace} space @returns {View} */
function parametersView(space) {
  const [choice, summary, plot, key] = [h(".controls"), h("span.soft"), h(".parallel"), h(".row")];
  const importance = h("section.card.importance");
  const search = filterControl();
  const axes = menuControl("axis", "Axes");
  const update = whenChanged(space, () => {
    const { keys: params, metrics } = space;
    const metric = metrics.find((it) => it === address.get("metric")) ?? metrics[0];
    const filter = filterOf(space);
    const { measured, control } = chooseMatrix(space, metric, filter);
    const options = [...new Set([...params, ...metrics])].filter((it) => it !== metric);
    const chosen = address.all("axis").filter((it) => options.includes(it));
    const shown = chosen.length ? chosen : variedKeys(space, measured).slice(0, FIRST_AXES);
    const keys = [...shown, metric];
    // Units that only a brush excludes stay in the picture, greyed, so that the axes keep their scale.
    const unbrushed = filter.terms.filter((term) => !term.operator || !keys.includes(term.key));
    const units = measured.filter(filterOf(space, unbrushed).passes);
    const selected = units.filter(filter.passes);
    /** @type {[string, string][]} */
    const names = metrics.map((it) => [it, it]);
    search.update(filter);
    axes.update(options, shown);
    fill(choice, metrics.length > 0 && selectControl("metric", "Metric", names, metric), control);
    fill(summary, matchCount(space, selected.length));
    key.hidden = importance.hidden = !units.length || !shown.length;
    if (!measured.length) return fill(plot, nothing("No unit has ended with a metric yet"));
    if (!units.length) return fill(plot, nothing(`No unit that matches has ${metric}`));
    if (!shown.length) return fill(plot, nothing(`The units with ${metric} do not differ in any parameter`));
    drawParallel(plot, space, { units, keys, metric, filter });
    fill(key, parallelLegend(space, metric, selected.length));
    fill(importance, h("h2", {}, `Importance for ${metric}`), importanceTable(space, selected, metric));
  });
  const toolbar = h(".toolbar", {}, search.el, choice, axes.el, h(".grow"), summary, search.problems);
  return { el: h("div", {}, h("section.card", {}, toolbar, plot, key), importance), update };
}
