// A line chart of values by step, and the scales and colours that other charts share.

/**
 * `raw` is what `points` were smoothed from. A curve with a `band` is the mean of `size` units.
 * @typedef {{label: string, colour: string, points: Points, raw?: Points, band?: BandPoint[], size?: number}} Curve
 * @typedef {{at: (value: number) => number, valueAt: (place: number) => number, ticks: number[]}} Scale
 */

const SHADES = 8;
const TOOLTIP_ROWS = 10;

/** @param {number} at Past the theme's colours, hues are a golden angle apart. */
function shade(at) {
  const hue = Math.round(at * 137.5) % 360;
  return at < SHADES ? `var(--line-${at})` : `light-dark(oklch(0.6 0.15 ${hue}), oklch(0.76 0.13 ${hue}))`;
}

/** @param {string} background */
function swatch(background) {
  return h("i.swatch", { style: { background } });
}

/** @param {number[]} values */
function extent(values) {
  const [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const spare = low === high ? Math.abs(low) / 10 || 1 : 0;
  return [low - spare, high + spare];
}

/**
 * About `wanted` round values for a logarithmic axis.
 * @param {number} low
 * @param {number} high
 * @param {number} wanted
 */
function logTicks(low, high, wanted) {
  const decades = Math.log10(high) - Math.log10(low);
  if (decades < 1) return roundValues(low, high, wanted);
  const digits = decades * 3 <= wanted + 1 ? [1, 2, 5] : decades * 2 <= wanted + 1 ? [1, 3] : [1];
  const stride = Math.max(1, Math.round(decades / wanted));
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power += 1) {
    if (power % stride === 0) ticks.push(...digits.map((digit) => Number(`${digit}e${power}`)));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

/**
 * Maps the range of some values onto the pixels `from` to `to`.
 * @param {number[]} values
 * @param {boolean} isLog
 * @param {[number, number]} pixels
 * @param {number} spacing About how many pixels apart the ticks are.
 * @returns {Scale}
 */
function scaleOf(values, isLog, [from, to], spacing) {
  const level = isLog ? Math.log10 : Number;
  const [low, high] = extent(values);
  const [start, span] = [level(low), level(high) - level(low)];
  return {
    at: (value) => from + ((level(value) - start) / span) * (to - from),
    valueAt(place) {
      const found = start + ((place - from) / (to - from)) * span;
      return isLog ? 10 ** found : found;
    },
    ticks: (isLog ? logTicks : roundValues)(low, high, Math.abs(to - from) / spacing),
  };
}

/**
 * The `d` of a path. A value that cannot be drawn leaves a gap.
 * @param {Points} points
 * @param {Scale} x
 * @param {Scale} y
 */
function pathThrough(points, x, y) {
  let path = "";
  let isJoined = false;
  for (const [step, value] of points) {
    const [across, up] = [x.at(step), y.at(value)];
    const isDrawn = Number.isFinite(across + up);
    if (isDrawn)
      path += `${isJoined ? "L" : "M"}${across.toFixed(1)} ${up.toFixed(1)}${isJoined ? "" : "h0"}`;
    isJoined = isDrawn;
  }
  return path;
}

/**
 * The `d` of a band. Where a logarithmic axis cannot show its lower edge, it reaches down to `floor`.
 * @param {BandPoint[]} band
 * @param {Scale} x
 * @param {Scale} y
 * @param {number} floor
 */
function bandOutline(band, x, y, floor) {
  /** @type {BandPoint[][]} */
  const stretches = [[]];
  for (const point of band) {
    if (Number.isFinite(x.at(point.step) + y.at(point.high))) stretches[stretches.length - 1].push(point);
    else stretches.push([]);
  }
  /** @type {(step: number, value: number) => string} */
  const corner = (step, value) =>
    `${x.at(step).toFixed(1)} ${Math.min(floor, y.at(value) || floor).toFixed(1)}`;
  const outline = (/** @type {BandPoint[]} */ points) => {
    const upper = points.map((it) => corner(it.step, it.high));
    const lower = points.map((it) => corner(it.step, it.low)).reverse();
    return points.length ? `M${[...upper, ...lower].join("L")}Z` : "";
  };
  return stretches.map(outline).join("");
}

/**
 * A group's mean is dashed where some of its units have no value, since it may jump there.
 * @param {Curve} curve @param {Scale} x @param {Scale} y @param {number} floor
 */
function curveShapes({ label, colour, points, raw, band, size }, x, y, floor) {
  /** @type {Points} */
  const whole = band?.map((it) => [it.step, it.n === size ? it.mean : NaN]) ?? points;
  const isPartial = band?.some((it) => it.n !== size);
  return svg(
    "g",
    { "data-curve": label, style: { color: colour } },
    band && svg("path", { class: "spread", d: bandOutline(band, x, y, floor) }),
    raw && svg("path", { class: "curve raw", d: pathThrough(raw, x, y) }),
    isPartial && svg("path", { class: "curve partial", d: pathThrough(points, x, y) }),
    svg("path", { class: points.length === 1 ? "curve single" : "curve", d: pathThrough(whole, x, y) }),
  );
}

/**
 * The lines of a tooltip: the values of the curves nearest to the pointer.
 * @param {Curve[]} curves @param {Scale} x @param {Scale} y @param {[number, number]} pointer
 */
function valuesNear(curves, x, y, [across, up]) {
  /** @type {(scale: Scale, value: number, place: number) => number} */
  const distance = (scale, value, place) =>
    Number.isNaN(scale.at(value)) ? 1e9 : Math.abs(scale.at(value) - place);
  const found = curves.map((curve) => {
    const distances = curve.points.map(([step]) => distance(x, step, across));
    const at = distances.indexOf(Math.min(...distances));
    return { curve, step: curve.points[at][0], value: curve.points[at][1], band: curve.band?.[at] };
  });
  const { step } = found.reduce((a, b) =>
    distance(x, b.step, across) < distance(x, a.step, across) ? b : a,
  );
  const nearest = found
    .sort((a, b) => distance(y, a.value, up) - distance(y, b.value, up))
    .slice(0, TOOLTIP_ROWS);
  const rows = nearest
    .sort((a, b) => b.value - a.value)
    .map(({ curve, value, band, step: own }) => [
      swatch(curve.colour),
      `${curve.label}  `,
      h("strong", {}, Number.isNaN(value) ? "not finite" : figure(value)),
      band && h("span.soft", {}, `  ${figure(band.low)} to ${figure(band.high)}, n=${band.n}`),
      own !== step && ` at ${own}`,
    ]);
  return { step, rows };
}

/**
 * @param {Curve[]} curves Each has a point.
 * @param {number} width
 * @param {number} height
 * @param {{x: boolean, y: boolean}} isLog
 */
function lineChart(curves, width, height, isLog) {
  const fits = (/** @type {number} */ value) => Number.isFinite(value) && (!isLog.y || value > 0);
  const points = curves
    .flatMap((curve) => curve.points.concat(curve.raw ?? []))
    .filter(([step, value]) => fits(value) && (!isLog.x || step > 0));
  if (!points.length)
    return nothing("No value can be drawn", isLog.y && "A log scale needs values above zero.");
  const edges = curves.flatMap((curve) => curve.band?.flatMap((it) => [it.low, it.high]) ?? []).filter(fits);
  const [left, right, upper, lower] = [56, width - 16, 12, height - 26];
  const [steps, values] = [points.map(([step]) => step), points.map(([, value]) => value)];
  const x = scaleOf(steps, isLog.x, [left, right], 80);
  const y = scaleOf(values.concat(edges), isLog.y, [lower, upper], 42);
  const rules = y.ticks.map((tick) => [
    svg("line", { class: "rule", x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) }),
    svg("text", { class: "level", x: left - 8, y: y.at(tick) + 4, "text-anchor": "end" }, figure(tick)),
  ]);
  const labels = x.ticks
    .filter(Number.isInteger)
    .map((step) => svg("text", { x: x.at(step), y: height - 6, "text-anchor": "middle" }, count(step)));
  const cursor = svg("line", { class: "cursor", x1: -9, x2: -9, y1: upper, y2: lower });
  const moveCursor = (/** @type {number} */ to) =>
    ["x1", "x2"].forEach((key) => cursor.setAttribute(key, `${to}`));
  /** @param {MouseEvent} event */
  const mousemove = (event) => {
    const box = chart.getBoundingClientRect();
    const { step, rows } = valuesNear(curves, x, y, [event.clientX - box.left, event.clientY - box.top]);
    moveCursor(Math.max(left, x.at(step)));
    tip(event, h("span.soft", {}, `step ${step}`), ...rows);
  };
  const mouseleave = () => {
    moveCursor(-9);
    tip(null);
  };
  // The first curves are the best, so they are drawn last, on top.
  const shapes = curves.map((curve) => curveShapes(curve, x, y, lower)).reverse();
  const attributes = { class: "chart", width, height, role: "img", mousemove, mouseleave };
  const axisName = svg("text", { x: 0, y: height - 6 }, "step");
  const chart = svg("svg", attributes, rules, labels, axisName, cursor, shapes);
  return chart;
}
