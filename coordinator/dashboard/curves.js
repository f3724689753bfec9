// Metric curves: of one attempt, and of a job's units side by side.

const CHARTS = 12;
/** After this many units with no curve, the search for one with curves slows down. */
const FLAT_UNITS = 256;

/**
 * A chart for each metric that has more than one value.
 * @param {HTMLElement} el
 * @param {[string, Series][]} all
 * @param {boolean} isLog
 */
function drawCurves(el, all, isLog) {
  const names = [
    ...new Set(all.flatMap(([, series]) => Object.keys(series).filter((name) => series[name].length > 1))),
  ];
  const across = Math.max(1, Math.min(names.length, 2, Math.floor(el.clientWidth / 460)));
  const width = Math.floor((el.clientWidth - 16 * (across - 1)) / across) - 42;
  el.style.gridTemplateColumns = `repeat(${across}, minmax(0, 1fr))`;
  const curves = (/** @type {string} */ name) =>
    all.map(([label, series]) => ({ label, points: Object.hasOwn(series, name) ? series[name] : [] }));
  const more =
    names.length > CHARTS && h("p.soft", {}, `The first ${CHARTS} of ${count(names.length)} metrics.`);
  fill(
    el,
    names
      .slice(0, CHARTS)
      .map((name) => card(name, lineChart(curves(name), width, all.length > 1 ? 320 : 220, isLog))),
    more,
  );
  return names.length;
}

/** @param {Model} model @returns {View} */
function curvesView(model) {
  const [charts, key, empty] = [h(".charts"), h(".legend.units"), h("div")];
  /**
   * The series of attempts that have ended, which never change.
   * @type {Map<Attempt, Series>}
   */
  const known = new Map();
  /**
   * Units that report each metric only once, and by entry how many, unless one of its units has a curve.
   * @type {[Set<number>, Map<Entry, number>]}
   */
  const [flat, flatIn] = [new Set(), new Map()];
  const isFlat = (/** @type {number} */ unit) =>
    flat.has(unit) || (flatIn.get(model.entry(unit)) ?? 0) >= 2 * SHADES;
  let [chosenFor, ranked] = ["", /** @type {number[]} */ ([])];
  /** @param {number} unit @returns {Promise<[string, Series]>} */
  const fetchSeries = async (unit) => {
    const ended = model.result(unit);
    const series = (ended && known.get(ended)) ?? (await source.series(model.job, model.name(unit)));
    if (ended) known.set(ended, series);
    const hasCurve = Object.values(series).some((points) => points.length > 1);
    if (ended && !hasCurve) flat.add(unit);
    if (ended) flatIn.set(model.entry(unit), hasCurve ? -Infinity : (flatIn.get(model.entry(unit)) ?? 0) + 1);
    return [model.name(unit), series];
  };
  const update = async () => {
    const tests = search.value
      .split(/\s+/)
      .filter(Boolean)
      .map((word) => matcher(model, word));
    const isWanted = (/** @type {number} */ unit) =>
      tests.every((test) => test(unit)) && (!answers || !!carried(model.name(unit)));
    if (chosenFor !== `${model.version} ${flat.size} ${search.value}`) {
      const hasMetrics = (/** @type {number} */ unit) =>
        Object.keys(model.result(unit)?.metrics ?? {}).length > 0 && !isFlat(unit);
      [ranked, chosenFor] = [
        inChosenOrder(
          model,
          model.select((unit) => hasMetrics(unit) && isWanted(unit)),
        ),
        `${model.version} ${flat.size} ${search.value}`,
      ];
    }
    const running = model.running
      .map((it) => it.unit)
      .filter(isWanted)
      .slice(0, Math.max(SHADES / 2, SHADES - ranked.length));
    const units = [...ranked.slice(0, SHADES - running.length), ...running];
    const [before, all] = [flat.size, await Promise.all(units.map(fetchSeries))];
    if (flat.size > before && flat.size < FLAT_UNITS) return app.refresh();
    const drawn = drawCurves(charts, all, log.checked);
    const entry = (/** @type {number} */ unit, /** @type {number} */ at) =>
      h(
        "span",
        {},
        swatch(at),
        model.anchor(unit),
        h("span.soft", {}, pairs(model.params(unit))),
        model.state(unit) !== "done" && pill(model.state(unit)),
      );
    fill(key, drawn > 0 && units.map(entry));
    fill(
      empty,
      !drawn &&
        nothing(
          "No curve to draw",
          "A unit makes one by printing lines such as ",
          code("METRIC loss=0.31 step=4"),
          ".",
        ),
    );
  };
  const search = /** @type {HTMLInputElement} */ (
    h("input", {
      type: "search",
      placeholder: "Filter, as in Results",
      "aria-label": "Filter",
      input: () => app.refresh(),
    })
  );
  const log = /** @type {HTMLInputElement} */ (h("input", { type: "checkbox", change: () => app.refresh() }));
  const hint = h("span.soft.grow", {}, "The first units in the order of Results, and those that run.");
  return {
    el: h(
      "div",
      {},
      h("section.card", {}, h(".toolbar", {}, search, hint, h("label", {}, log, " Log scale")), key, empty),
      charts,
    ),
    update,
  };
}
