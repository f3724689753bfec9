// Filters. A filter is a list of terms that must all hold. A term is a comparison such as `lr<0.01`, as in
// `muster results --where`, or a word: a matrix's id, a state, a worker, or a part of a name or of a value.

/**
 * A word has no operator, and is its own key.
 * @typedef {{text: string, key: string, operator: string, values: string[]}} Term
 * @typedef {{terms: Term[], problems: string[], passes: (unit: number) => boolean}} Filter
 */

/** @type {Record<string, (a: number, b: number) => boolean>} */
const ORDERINGS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

const QUOTED = String.raw`"(?:[^"\\]|\\.)*"|'[^']*'`;
const VALUE = String.raw`${QUOTED}|[^\s,]+`;
/** A comma lists one more value, unless another comparison follows it. */
const VALUES = String.raw`(?:${VALUE})(?:,\s*(?![^\s,"']*\s*[<>=!])(?:${VALUE}))*`;
const TERM = new RegExp(String.raw`(${QUOTED}|[^\s,<>=!]+)\s*([<>=!]+)\s*(${VALUES})?|${VALUE}`, "g");

/** @param {string} text */
function unquoted(text) {
  if (/^'.*'$/s.test(text)) return text.slice(1, -1);
  return /^".*"$/s.test(text) ? text.slice(1, -1).replace(/\\(.)/g, "$1") : text;
}

/** @param {string} text A key or a value, which is quoted if a filter needs that. */
function quoted(text) {
  return /^[^\s,<>=!"']+$/.test(text) ? text : `"${text.replace(/["\\]/g, "\\$&")}"`;
}

/** @param {string} filter @returns {Term[]} */
function parseTerms(filter) {
  const terms = [...filter.matchAll(TERM)].map(([text, key = text, operator = "", values = ""]) => ({
    text,
    key: unquoted(key),
    operator: operator === "==" ? "=" : operator,
    values: [...values.matchAll(new RegExp(VALUE, "g"))].map(([value]) => unquoted(value)),
  }));
  return terms.filter((term) => term.text !== "and");
}

/**
 * The number that a value is or spells, or NaN.
 * @param {Metric|undefined} value
 */
function numberOf(value) {
  if (typeof value !== "string") return value ?? NaN;
  if (/^[+-]?inf$/.test(value)) return value[0] === "-" ? -Infinity : Infinity;
  return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(value) ? Number(value) : NaN;
}

/**
 * How to read the parameter or metric of that name, if there is one. A parameter wins.
 * @param {Workspace} space
 * @param {string} key
 * @returns {?((unit: number) => Metric|undefined)}
 */
function readerOf(space, key) {
  if (space.keys.includes(key)) return (unit) => space.param(unit, key);
  if (space.metrics.includes(key)) return (unit) => space.metric(unit, key);
  if (key === "unit") return (unit) => space.name(unit);
  return key === "state" ? (unit) => space.state(unit) : null;
}

/** @param {Workspace} space @param {string} word @returns {(unit: number) => boolean} */
function wordTest(space, word) {
  if (space.models.some((model) => model.byId.has(word))) return (unit) => space.entry(unit).id === word;
  if (STATES.some((state) => state === word)) return (unit) => space.state(unit) === word;
  const keys = space.keys;
  return (unit) =>
    space.name(unit).includes(word) ||
    space.result(unit)?.worker === word ||
    keys.some((key) => space.param(unit, key)?.includes(word));
}

/** @param {string} pattern In it, `*` stands for any text. @param {string} text */
function matchesStars(pattern, text) {
  const [first, ...parts] = pattern.split("*");
  const last = parts.pop();
  if (last === undefined) return text === first;
  let at = first.length;
  for (const part of parts) {
    at = text.indexOf(part, at);
    if (at < 0) return false;
    at += part.length;
  }
  return text.startsWith(first) && text.slice(at).endsWith(last);
}

/** @param {string} wanted @param {Metric|undefined} value Whether it is that text, or the same number. */
function isValue(wanted, value) {
  if (value === undefined) return false;
  // A long whole number, such as a seed, has more digits than a float keeps.
  if (/^\d{16,}$/.test(wanted) && typeof value === "string") return wanted === value;
  return numberOf(wanted) === numberOf(value) || matchesStars(wanted, String(value));
}

/**
 * The test that a term stands for, or what is wrong with the term. A unit without the value passes only `!=`.
 * @param {Workspace} space
 * @param {Term} term
 * @returns {((unit: number) => boolean)|string}
 */
function termTest(space, { text, key, operator, values }) {
  if (text === "or") return "There is no “or”. List the values, as in lr=0.1,0.01.";
  if (!operator) return wordTest(space, key);
  const read = readerOf(space, key);
  if (!read) {
    const known = [...space.keys, ...space.metrics].slice(0, 12).join(", ") || "none";
    return `“${text}” is ignored: no parameter or metric is called ${key} (there are ${known}).`;
  }
  if (!values.length) return `“${text}” is ignored: it needs a value after ${operator}.`;
  const bound = numberOf(values[0]);
  if (operator in ORDERINGS) {
    if (values.length > 1 || Number.isNaN(bound))
      return `“${text}” is ignored: ${operator} needs one number.`;
    return (unit) => ORDERINGS[operator](numberOf(read(unit)), bound);
  }
  if (operator !== "=" && operator !== "!=")
    return `“${text}” is ignored: the operators are < <= > >= = and !=.`;
  // A value may itself hold commas, and a matrix's id stands for all its cells.
  const wanted = new Set([...values, text.replace(/^.*?=+\s*/, "")]);
  if (key === "unit")
    for (const value of values) wanted.add(`${value}.*`).add(`*/${value}`).add(`*/${value}.*`);
  const spellings = [...wanted];
  return (unit) => spellings.some((it) => isValue(it, read(unit))) === (operator === "=");
}

/** @param {Workspace} space @param {Term[]} terms @returns {Filter} */
function filterOf(space, terms = parseTerms(address.get("filter"))) {
  /** @type {((unit: number) => boolean)[]} */ const tests = [];
  /** @type {string[]} */ const problems = [];
  for (const term of terms) {
    const test = termTest(space, term);
    if (typeof test === "string") problems.push(test);
    else tests.push(test);
  }
  return { terms, problems, passes: (unit) => tests.every((test) => test(unit)) };
}

/**
 * Replaces the filter's comparisons of one key.
 * @param {string} key
 * @param {string[]} comparisons Each an operator and its values, such as `<=0.1`.
 */
function refilter(key, comparisons) {
  const others = parseTerms(address.get("filter")).filter((term) => !term.operator || term.key !== key);
  const terms = [...others.map((term) => term.text), ...comparisons.map((it) => quoted(key) + it)];
  address.set({ filter: terms.join(" ") });
}
