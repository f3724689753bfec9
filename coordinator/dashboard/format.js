// Numbers, times and sizes, written as the commands write them.

const grouped = new Intl.NumberFormat("en");

/** Compares texts so that `step_9` comes before `step_10`. */
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** @param {number} n @param {string} [noun] */
function count(n, noun) {
  return grouped.format(n) + (noun ? ` ${noun}${n === 1 ? "" : "s"}` : "");
}

/** @param {number} ms */
function duration(ms) {
  const [s, two] = [
    Math.floor(ms / 1000),
    (/** @type {number} */ n) => String(Math.floor(n)).padStart(2, "0"),
  ];
  if (ms < 1000) return `${Math.max(0, Math.round(ms))}ms`;
  if (s < 60) return `${Math.floor(ms / 100) / 10}s`;
  return s < 3600
    ? `${Math.floor(s / 60)}m${two(s % 60)}s`
    : `${Math.floor(s / 3600)}h${two((s % 3600) / 60)}m`;
}

/** @param {number} size */
function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, size)) / 10));
  return `${Number((size / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} size */
function mib(size) {
  return bytes(size * 2 ** 20);
}

/**
 * Five significant digits.
 * @param {Metric|undefined} value
 */
function figure(value) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value) && Math.abs(value) < 1e15) return String(value);
  const rounded = Number(value.toPrecision(5));
  return Math.abs(value) < 1e-4 || Math.abs(value) >= 1e9 ? rounded.toExponential() : String(rounded);
}

/** @param {string|number} at */
function moment(at) {
  const [date, isToday] = [new Date(at), new Date(at).toDateString() === new Date().toDateString()];
  const time = date.toLocaleTimeString("en-GB");
  return isToday && !answers ? time : `${date.toLocaleDateString("en-GB", { dateStyle: "medium" })}, ${time}`;
}

/** @param {[string, unknown][]} entries */
function pairs(entries) {
  return entries.map(([key, value]) => `${key}=${value}`).join("  ");
}

/**
 * About `wanted` round values from `low` to `high`.
 * @param {number} low
 * @param {number} high
 * @param {number} wanted
 */
function roundValues(low, high, wanted) {
  const rough = (high - low) / Math.max(1, wanted);
  const step =
    [1, 2, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(rough))).find((it) => it >= rough) ?? rough;
  const first = Math.ceil(low / step);
  const length = Math.max(0, Math.min(40, Math.floor(high / step) - first + 1)) || 0;
  return Array.from({ length }, (_, at) => Number(((first + at) * step).toPrecision(12)));
}
