// A line chart of values by step.

/** @typedef {{label: string, points: [number, Metric][]}} Curve */

const SHADES = 8;

/** @param {number} at */
function shade(at) {
  return `var(--line-${at % SHADES})`;
}

/** @param {number[]} values */
function extent(values) {
  const [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const spare = low === high ? Math.abs(low) / 10 || 1 : 0;
  return [low - spare, high + spare];
}

/**
 * A value that cannot be drawn leaves a gap.
 * @param {Curve[]} curves
 * @param {number} width
 * @param {number} height
 * @param {boolean} isLog
 */
function lineChart(curves, width, height, isLog) {
  const level = (/** @type {Metric} */ value) =>
    typeof value !== "number" ? NaN : isLog ? Math.log10(value) : value;
  const points = curves.flatMap((curve) => curve.points).filter(([, value]) => Number.isFinite(level(value)));
  if (!points.length) return nothing("No value can be drawn");
  const [[first, last], [low, high]] = [
    extent(points.map(([step]) => step)),
    extent(points.map(([, value]) => level(value))),
  ];
  const [left, right, upper, lower] = [56, width - 16, 12, height - 26];
  const x = (/** @type {number} */ step) => left + ((step - first) / (last - first)) * (right - left);
  const y = (/** @type {number} */ value) => lower - ((value - low) / (high - low)) * (lower - upper);
  const rules = roundValues(low, high, height / 50).map((at) => [
    svg("line", { class: "rule", x1: left, x2: right, y1: y(at), y2: y(at) }),
    svg(
      "text",
      { x: left - 8, y: y(at) + 4, "text-anchor": "end" },
      figure(isLog ? Number((10 ** at).toPrecision(2)) : at),
    ),
  ]);
  const steps = roundValues(first, last, width / 90).filter(Number.isInteger);
  const lines = curves.map((curve, at) => {
    const isDrawn = (/** @type {number} */ n) => Number.isFinite(level(curve.points[n]?.[1] ?? ""));
    const move = (/** @type {[number, Metric]} */ [step, value], /** @type {number} */ n) =>
      isDrawn(n) ? `${isDrawn(n - 1) ? "L" : "M"}${x(step).toFixed(1)} ${y(level(value)).toFixed(1)}h0` : "";
    const style = { stroke: shade(at), "stroke-width": curve.points.length === 1 ? "7" : "1.75" };
    return svg("path", { class: "curve", d: curve.points.map(move).join(""), style });
  });
  const cursor = svg("line", { class: "cursor", x1: -9, x2: -9, y1: upper, y2: lower });
  /** @param {MouseEvent} event */
  const mousemove = (event) => {
    const at = event.clientX - chart.getBoundingClientRect().left;
    const nearest = (/** @type {[number, Metric][]} */ all) =>
      all.reduce((a, b) => (Math.abs(x(b[0]) - at) < Math.abs(x(a[0]) - at) ? b : a));
    const [step] = nearest(points);
    ["x1", "x2"].forEach((key) => cursor.setAttribute(key, String(x(step))));
    const rows = curves.map((curve, n) => {
      const [own, value] = curve.points.length ? nearest(curve.points) : [NaN, ""];
      return [swatch(n), `${curve.label}  `, h("strong", {}, figure(value)), own !== step && ` at ${own}`];
    });
    tip(event, h("span.soft", {}, `step ${step}`), ...rows);
  };
  const mouseleave = () => {
    ["x1", "x2"].forEach((key) => cursor.setAttribute(key, "-9"));
    tip(null);
  };
  const labels = steps.map((step) =>
    svg("text", { x: x(step), y: height - 6, "text-anchor": "middle" }, count(step)),
  );
  const chart = svg(
    "svg",
    { class: "chart", width, height, role: "img", mousemove, mouseleave },
    rules,
    labels,
    cursor,
    lines,
  );
  return chart;
}

/** @param {number} at */
function swatch(at) {
  return h("i.swatch", { style: { background: shade(at) } });
}
