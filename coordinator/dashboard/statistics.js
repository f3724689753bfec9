// The arithmetic behind smoothed curves, bands and ranks. A value that is not finite is NaN here.

/**
 * @typedef {[number, number][]} Points Steps, in rising order, and their values.
 * @typedef {{step: number, mean: number, low: number, high: number, n: number}} BandPoint
 */

/** A group's mean is worked out at no more steps than this. */
const BAND_STEPS = 400;

/** The 97.5th percentile of Student's t, for 1 to 9 degrees of freedom. */
const STUDENT_T = [12.7062, 4.3027, 3.1824, 2.7764, 2.5706, 2.4469, 2.3646, 2.306, 2.2622];

/** @param {number} freedom Past the table, a series in its inverse is right to three decimals. */
function studentT(freedom) {
  return STUDENT_T[freedom - 1] ?? 1.95996 + 2.37227 / freedom + 2.8225 / freedom ** 2 + 2.556 / freedom ** 3;
}

/** @param {number[]} values */
function meanOf(values) {
  return values.reduce((a, b) => a + b, 0) / values.length;
}

/** @param {number[]} values */
function varianceOf(values) {
  const mean = meanOf(values);
  return values.reduce((total, value) => total + (value - mean) ** 2, 0) / (values.length - 1);
}

/** @param {number[]} values */
function distinctSorted(values) {
  return [...new Set(values)].sort((a, b) => a - b);
}

/**
 * At most `most` items, evenly spaced, with the first and the last.
 * @template T
 * @param {T[]} items
 * @param {number} most
 */
function evenlySpaced(items, most) {
  if (items.length <= most) return items;
  return Array.from({ length: most }, (_, at) => items[Math.round((at * (items.length - 1)) / (most - 1))]);
}

/**
 * Each item's place in the order, from 0. Items that tie share the mean of their places.
 * @template T
 * @param {T[]} items
 * @param {(a: T, b: T) => number} compare
 */
function ranksOf(items, compare) {
  const order = items.map((_, at) => at).sort((a, b) => compare(items[a], items[b]));
  const ranks = items.map(() => 0);
  for (let first = 0, end = 0; first < order.length; first = end) {
    do end += 1;
    while (end < order.length && !compare(items[order[first]], items[order[end]]));
    for (const at of order.slice(first, end)) ranks[at] = (first + end - 1) / 2;
  }
  return ranks;
}

/** @param {number[]} xs @param {number[]} ys Spearman's coefficient of the two. */
function rankCorrelation(xs, ys) {
  const [a, b] = [xs, ys].map((values) => ranksOf(values, (x, y) => x - y));
  const middle = (xs.length - 1) / 2;
  const covariance =
    a.reduce((total, rank, at) => total + (rank - middle) * (b[at] - middle), 0) / (xs.length - 1);
  return covariance / Math.sqrt(varianceOf(a) * varianceOf(b));
}

/**
 * An exponential moving average, divided by the sum of its weights so that its start is not pulled towards zero.
 * @param {Points} points
 * @param {number} weight How much of the average each new point keeps, from 0 to below 1.
 * @returns {Points}
 */
function smoothed(points, weight) {
  let total = 0;
  let weights = 0;
  return points.map(([step, value]) => {
    if (Number.isNaN(value)) return [step, value];
    total = total * weight + value;
    weights = weights * weight + 1;
    return [step, total / weights];
  });
}

/**
 * A curve's value at each of some rising steps: on the straight line between its points, and none beyond its ends.
 * @param {Points} points
 * @param {number[]} steps
 */
function interpolated(points, steps) {
  let next = 0;
  return steps.map((step) => {
    while (next < points.length && points[next][0] < step) next += 1;
    if (points[next]?.[0] === step) return points[next][1];
    if (next === 0 || next === points.length) return undefined;
    const [[fromStep, from], [toStep, to]] = [points[next - 1], points[next]];
    return from + ((to - from) * (step - fromStep)) / (toStep - fromStep);
  });
}

/**
 * The mean of some curves, and a band around it. Each step counts the curves that reach it. One value that is not
 * finite makes the mean so too, so that a seed which diverged cannot vanish.
 * @param {Points[]} curves
 * @param {string} kind `std`, `ci95`, or anything else for the lowest and the highest value.
 * @returns {BandPoint[]}
 */
function bandOf(curves, kind) {
  const steps = evenlySpaced(
    distinctSorted(curves.flatMap((points) => points.map(([step]) => step))),
    BAND_STEPS,
  );
  const columns = curves.map((points) => interpolated(points, steps));
  return steps.map((step, at) => {
    const values = /** @type {number[]} */ (columns.map((it) => it[at]).filter((it) => it !== undefined));
    const n = values.length;
    const mean = meanOf(values);
    if (n < 2 || (kind !== "std" && kind !== "ci95")) {
      return { step, mean, n, low: Math.min(...values), high: Math.max(...values) };
    }
    const half = Math.sqrt(varianceOf(values)) * (kind === "std" ? 1 : studentT(n - 1) / Math.sqrt(n));
    return { step, mean, n, low: mean - half, high: mean + half };
  });
}

/** Numbers from 0 to below 1. They are the same at every call, so that a shared address shows the same figures. */
function randomNumbers() {
  let state = 20240229;
  return () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
}

/**
 * @template T
 * @param {T[]} items
 * @param {() => number} random
 */
function shuffled(items, random) {
  const result = [...items];
  for (let at = result.length - 1; at > 0; at -= 1) {
    const other = Math.floor(random() * (at + 1));
    [result[at], result[other]] = [result[other], result[at]];
  }
  return result;
}

/**
 * At most `most` units, drawn at random. Every tenth cell of a matrix might all have the same seed.
 * @param {number[]} units
 * @param {number} most
 */
function sampleOf(units, most) {
  return units.length <= most ? units : shuffled(units, randomNumbers()).slice(0, most);
}
