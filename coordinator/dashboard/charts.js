// A chart for each metric of some lines, with the controls for how they are drawn.

/**
 * A line is one unit, or the mean of a group's units.
 * @typedef {{label: string, colour: string, members: Series[], isGroup: boolean}} Line
 */

/** How many metrics are drawn until the user chooses. */
const CHARTS = 12;
/** With more lines than this, what they were smoothed from is not drawn behind them. */
const RAW_LINES = 12;

/** @param {Series} series The metrics that have more than one value. */
function curveNames(series) {
  return Object.keys(series).filter((name) => series[name].length > 1);
}

/** @param {Line} line @param {string} metric @param {boolean} withRaw @returns {Curve[]} One, or none. */
function curveOf({ label, colour, members, isGroup }, metric, withRaw) {
  const weight = address.number("smooth", 99) / 100;
  /** @type {Points[]} */
  const raw = members
    .filter((series) => Object.hasOwn(series, metric) && series[metric].length)
    .map((series) => series[metric].map(([step, value]) => [step, typeof value === "number" ? value : NaN]));
  if (!raw.length) return [];
  const curves = weight ? raw.map((points) => smoothed(points, weight)) : raw;
  if (!isGroup) return [{ label, colour, points: curves[0], raw: weight && withRaw ? raw[0] : undefined }];
  const band = bandOf(curves, address.get("band"));
  return [{ label, colour, band, size: curves.length, points: band.map((it) => [it.step, it.mean]) }];
}

function smoothingControl() {
  const amount = () => (address.number("smooth", 99) / 100).toFixed(2);
  const shown = h("span.amount", {}, amount());
  /** @param {{target: HTMLInputElement}} event */
  const input = ({ target }) => {
    address.edit("smooth", target.value === "0" ? "" : target.value);
    fill(shown, amount());
  };
  const value = address.number("smooth", 99);
  const slider = h("input", { type: "range", name: "smooth", min: 0, max: 99, value, input });
  return h("label.control", {}, h("span.soft", {}, "Smoothing"), slider, shown);
}

/** @param {number} height Of each chart. */
function chartPanel(height) {
  const el = h(".charts");
  const metrics = menuControl("chart", "Charts");
  const controls = [
    metrics.el,
    smoothingControl(),
    switchControl("log", "Log scale"),
    switchControl("logx", "Log steps"),
  ];
  /**
   * Returns how many metrics have a curve.
   * @param {Line[]} lines
   */
  const draw = (lines) => {
    const names = [...new Set(lines.flatMap((line) => line.members.flatMap(curveNames)))];
    const chosen = address.all("chart").filter((name) => names.includes(name));
    const shown = chosen.length ? chosen : names.slice(0, CHARTS);
    const across = Math.max(1, Math.min(shown.length, 2, Math.floor(el.clientWidth / 460)));
    const width = Math.floor((el.clientWidth - 16 * (across - 1)) / across) - 42;
    const isLog = { x: !!address.get("logx"), y: !!address.get("log") };
    const chart = (/** @type {string} */ name) => {
      const curves = lines.flatMap((line) => curveOf(line, name, lines.length <= RAW_LINES));
      return card(name, lineChart(curves, width, height, isLog));
    };
    el.style.gridTemplateColumns = `repeat(${across}, minmax(0, 1fr))`;
    metrics.update(names, shown);
    fill(el, shown.map(chart));
    return names.length;
  };
  /** @param {?string} label The line that stands out from the others, if any. */
  const highlight = (label) => {
    for (const curve of el.querySelectorAll("[data-curve]")) {
      curve.classList.toggle("faded", label !== null && curve.getAttribute("data-curve") !== label);
    }
  };
  return { el, controls, draw, highlight };
}
