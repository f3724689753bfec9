// The table of parameter importance: which cells count, when there are too few, and each parameter's effect.

/** Importance needs this many cells, and this many for each parameter. */
const [LEAST_CELLS, CELLS_PER_PARAMETER] = [20, 5];
/** Of more cells, a random sample is used. */
const IMPORTANCE_CELLS = 2000;
/** The forest sees a parameter's numbers as this many levels. A parameter with twice as many texts is left out. */
const LEVELS = 32;
/** A parameter's effect is drawn in this many steps. */
const EFFECT_LEVELS = 8;

/**
 * Sorts values into levels: numbers into up to `most` of equal size, and each text into its own.
 * @param {(string|undefined)[]} values
 * @param {number} most
 * @returns {Feature & {labels: string[]}}
 */
function featureOf(values, most) {
  const numbers = values.map(numberOf);
  const distinct = distinctSorted(numbers.filter(Number.isFinite));
  const each = Math.ceil(distinct.length / most);
  const levelOfNumber = new Map(distinct.map((number, at) => [number, Math.floor(at / each)]));
  const labels = [];
  for (let first = 0; first < distinct.length; first += each) {
    const ends = distinctSorted([distinct[first], distinct[Math.min(first + each, distinct.length) - 1]]);
    labels.push(ends.map((end) => figure(each > 1 ? Number(end.toPrecision(3)) : end)).join(" to "));
  }
  const texts = [...new Set(values.filter((_, at) => !Number.isFinite(numbers[at])))].sort();
  const levelOfText = new Map(texts.map((text, at) => [text, labels.length + at]));
  return {
    levels: values.map((value, at) => levelOfNumber.get(numbers[at]) ?? levelOfText.get(value) ?? 0),
    size: labels.length + texts.length,
    isOrdered: distinct.length > texts.length,
    labels: [...labels, ...texts.map((text) => text ?? "not set")],
  };
}

/**
 * The cells that count, and the rank of each by the metric. Ranks keep one huge loss from deciding everything.
 * Where the plan says which way is better, cells that were stopped early rank behind those that are done, and
 * values that are not finite rank last. Leaving those out would hide the very parameter that caused them.
 * @param {Workspace} space
 * @param {number[]} matching
 * @param {string} metric
 */
function rankedCells(space, matching, metric) {
  const goal = space.objective?.metric === metric ? space.objective.goal : null;
  const isFinite = (/** @type {number} */ unit) => typeof space.metric(unit, metric) === "number";
  const counted = matching.filter((unit) =>
    goal ? ["done", "skipped"].includes(space.state(unit)) : space.state(unit) === "done" && isFinite(unit),
  );
  const units = sampleOf(counted, IMPORTANCE_CELLS);
  const standings = units.map((unit) => ({
    tier: !isFinite(unit) ? 2 : space.state(unit) === "done" ? 0 : 1,
    value: isFinite(unit) ? Number(space.metric(unit, metric)) * (goal === "maximize" ? -1 : 1) : 0,
  }));
  const ranks = ranksOf(standings, (a, b) => a.tier - b.tier || a.value - b.value);
  const behind = standings.filter((it) => it.tier).length;
  const notes = [
    units.length < counted.length && `They are a random sample of ${count(counted.length)}.`,
    behind > 0 && `${count(behind)} that were stopped early or are not finite rank last.`,
    counted.length < matching.length &&
      `${count(matching.length - counted.length)} not done or not finite are left out.`,
  ];
  return { units, ranks, goal, notes: notes.filter(Boolean).join(" ") };
}

/**
 * The mean rank at each level of a parameter, drawn so that higher values of the metric are higher up, and the
 * level with the first rank.
 * @param {(string|undefined)[]} values
 * @param {number[]} ranks
 * @param {boolean} isFirstHighest
 */
function effectOf(values, ranks, isFirstHighest) {
  const { levels, labels, isOrdered } = featureOf(values, EFFECT_LEVELS);
  const means = labels.map(
    (_, level) => meanOf(ranks.filter((_, at) => levels[at] === level)) / (ranks.length - 1),
  );
  const places = means.map((mean, level) => [
    6 + (level * 128) / Math.max(1, means.length - 1),
    3 + 34 * (isFirstHighest ? mean : 1 - mean),
  ]);
  const picture = svg(
    "svg",
    { class: "spark effect", width: 140, height: 40, role: "img" },
    svg("line", { x1: 0, x2: 140, y1: 20, y2: 20 }),
    isOrdered && svg("polyline", { points: places.join(" ") }),
    places.map(([cx, cy], level) => svg("circle", { cx, cy, r: 3 }, svg("title", {}, labels[level]))),
  );
  return { picture, first: labels[means.indexOf(Math.min(...means))] };
}

/** @param {(string|undefined)[]} values @param {(Metric|undefined)[]} results Empty unless the values are numbers. */
function correlationText(values, results) {
  const numbers = values.map(numberOf);
  const cells = [...values.keys()].filter(
    (at) => Number.isFinite(numbers[at]) && typeof results[at] === "number",
  );
  const xs = cells.map((at) => numbers[at]);
  const ys = cells.map((at) => Number(results[at]));
  const correlation = cells.length > values.length / 2 ? rankCorrelation(xs, ys) : NaN;
  return Number.isFinite(correlation) ? (Math.round(correlation * 100) / 100).toFixed(2) : "";
}

/**
 * @param {Workspace} space
 * @param {number[]} matching The units that pass the filter and have the metric.
 * @param {string} metric
 * @returns {Child}
 */
function importanceTable(space, matching, metric) {
  const { units, ranks, goal, notes } = rankedCells(space, matching, metric);
  const varied = space.keys
    .map((key) => ({ key, values: units.map((unit) => space.param(unit, key)) }))
    .map((it) => ({ ...it, feature: featureOf(it.values, LEVELS) }))
    .filter(({ feature }) => feature.size > 1);
  const parameters = varied.filter(({ feature }) => feature.size <= 2 * LEVELS);
  const needed = Math.max(LEAST_CELLS, CELLS_PER_PARAMETER * parameters.length);
  if (units.length < needed) {
    return nothing(
      "Too few cells to tell",
      `Importance needs ${needed} cells with ${metric}, not ${units.length}. ${notes}`,
    );
  }
  if (!parameters.length) return nothing("No parameter can be compared among these cells");
  if (!varianceOf(ranks)) return nothing(`${metric} is the same in all of these cells`);
  const features = parameters.map((it) => it.feature);
  const { shares, fit } = importances(features, ranks);
  // Scores that are pure noise seldom reach this fit.
  if (fit < 2 / Math.sqrt(units.length)) {
    const cause = `Either ${metric} is mostly noise, or ${count(units.length, "cell")} are too few to see the pattern.`;
    return nothing(`The parameters do not predict ${metric}`, cause);
  }
  const results = units.map((unit) => space.metric(unit, metric));
  const row = (/** @type {number} */ at) => {
    const { key, values } = parameters[at];
    const percent = Math.round(100 * shares[at]);
    const { picture, first } = effectOf(values, ranks, goal === "maximize");
    const bar = h(".bar.grow", {}, percent > 0 && h("i", { style: { width: `${percent}%` } }));
    const share = h(".row", {}, bar, h("span.amount", {}, `${percent}%`));
    return [
      h("span.mono", {}, key),
      share,
      picture,
      percent > 1 && h("span.mono", {}, first),
      correlationText(values, results),
    ];
  };
  const rows = [...parameters.keys()].sort((a, b) => shares[b] - shares[a]).map(row);
  const skipped = varied
    .filter((it) => !parameters.includes(it))
    .map((it) => `${it.key} has too many values to judge.`);
  const basis = `From ${count(units.length, "cell")}. The parameters predict ${Math.round(100 * fit)}% of the variance in their rank.`;
  return [
    table(
      [
        "Parameter",
        "Importance",
        `Rank of ${metric} by value`,
        goal ? "Best at" : "Lowest at",
        "Rank correlation#",
      ],
      rows,
    ),
    h("p.soft", {}, [basis, notes, ...skipped].join(" ")),
  ];
}
