// The page of curves: which units are drawn, alone or in groups.

/** @typedef {{label: string, units: number[]}} Group */

/** How many lines the user may ask for. */
const LINE_COUNTS = [SHADES, 24, 100];
/** The lines of one page stand for no more units than this. */
const CURVE_UNITS = 1000;

/**
 * The units that share the values of `keys`, in the order of each group's first unit. Numbers are compared as
 * numbers, and two matrices with different ids are never mixed.
 * @param {Workspace} space
 * @param {number[]} units
 * @param {string[]} keys
 * @returns {Group[]}
 */
function groupsOf(space, units, keys) {
  const matrixOf = (/** @type {number} */ unit) => (space.entry(unit).isMatrix ? space.entry(unit).id : "");
  const isMixed = new Set(units.map(matrixOf).filter(Boolean)).size > 1;
  /** @type {Map<string, Group>} */
  const groups = new Map();
  for (const unit of units) {
    const matrix = isMixed ? matrixOf(unit) : "";
    const values = keys.map((key) => space.param(unit, key) ?? "–");
    const identity = JSON.stringify([
      matrix,
      values.map((it) => (Number.isFinite(numberOf(it)) ? Number(it) : it)),
    ]);
    const group = groups.get(identity) ?? {
      label: `${matrix} ${pairs(keys.map((key, at) => [key, values[at]]))}`.trim(),
      units: [],
    };
    group.units.push(unit);
    groups.set(identity, group);
  }
  return [...groups.values()];
}

/**
 * The first units, with up to half of the places kept for those that run. Several jobs take turns, so that each is seen.
 * @param {Workspace} space
 * @param {number[]} units
 * @param {number} most
 * @returns {Group[]}
 */
function firstUnits(space, units, most) {
  const ended = units.filter((unit) => space.state(unit) !== "running");
  const running = units.filter((unit) => space.state(unit) === "running");
  running.splice(Math.max(most / 2, most - ended.length));
  const byJob = space.models.map((model) => ended.filter((unit) => space.ask(unit, (own) => own === model)));
  const inTurn = Array.from({ length: most }, (_, at) => byJob.flatMap((own) => own[at] ?? [])).flat();
  const first = new Set(inTurn.slice(0, most - running.length));
  return [...ended.filter((unit) => first.has(unit)), ...running].map((unit) => ({
    label: space.name(unit),
    units: [unit],
  }));
}

/**
 * The lines that the address asks for, and a sentence on what is left out.
 * @param {Workspace} space
 * @param {number[]} units
 * @param {string[]} keys
 */
function chooseLines(space, units, keys) {
  const limit = Math.max(...LINE_COUNTS);
  const most = Math.min(
    limit,
    address.number("lines", limit) || Math.max(SHADES, address.all("pick").length),
  );
  if (!keys.length) {
    const groups = firstUnits(space, units, most);
    const note = `${groups.length} of ${count(units.length, "unit")}: the first in the order of Results, and those that run.`;
    return { groups, note: groups.length < units.length ? note : "" };
  }
  const all = groupsOf(space, units, keys);
  const first = all.slice(0, most);
  const isCut = first.reduce((total, group) => total + group.units.length, 0) > CURVE_UNITS;
  const each = isCut ? Math.floor(CURVE_UNITS / first.length) : Infinity;
  // A sample in the order of Results would be the group's best units, so it is taken in the order of the plan.
  const groups = first.map(({ label, units }) => ({ label, units: sampleOf(distinctSorted(units), each) }));
  const notes = [
    first.length < all.length &&
      `The first ${first.length} of ${count(all.length)} groups in the order of Results.`,
    isCut && `A group with more than ${each} units is drawn from a random sample of that size.`,
  ];
  return { groups, note: notes.filter(Boolean).join(" ") };
}

/** @param {Workspace} space @param {Group} group @param {boolean} isGroup */
function lineDescription(space, { label, units }, isGroup) {
  if (!isGroup) {
    const [unit] = units;
    const params = pairs(space.params(unit));
    const state = space.state(unit);
    return [space.anchor(unit), h("span.soft", { title: params }, params), state !== "done" && pill(state)];
  }
  const others = STATES.slice(1).flatMap((state) => {
    const many = units.filter((unit) => space.state(unit) === state).length;
    return many ? `${count(many)} ${state}` : [];
  });
  return [h("span.mono", {}, label), h("span.soft", {}, [count(units.length, "unit"), ...others].join(", "))];
}

/**
 * @param {Workspace} space
 * @param {Group[]} groups
 * @param {boolean} isGrouped
 * @param {(label: ?string) => void} highlight
 */
function lineLegend(space, groups, isGrouped, highlight) {
  const hidden = address.all("hide");
  return groups.map((group, at) => {
    const isShown = !hidden.includes(group.label);
    return h(
      "span",
      {
        style: { "accent-color": shade(at) },
        mouseenter: () => highlight(isShown ? group.label : null),
        mouseleave: () => highlight(null),
      },
      checkbox(`Draw ${group.label}`, isShown, () => address.toggle("hide", group.label)),
      lineDescription(space, group, isGrouped),
    );
  });
}

/** @param {boolean} isGrouped */
function lineControls(isGrouped) {
  /** @type {[string, string][]} */
  const bands = [
    ["", "lowest to highest"],
    ["std", "± standard deviation"],
    ["ci95", "95% interval of the mean"],
  ];
  /** @type {[string, string][]} */
  const counts = LINE_COUNTS.map((most, at) => [at ? String(most) : "", String(most)]);
  return [
    selectControl("lines", "Lines", counts),
    isGrouped && selectControl("band", "Band", bands),
    pickNote(),
  ];
}

/** @param {Workspace} space */
function noCurves(space) {
  if (address.get("filter") || address.get("pick")) return nothing("No unit that matches has a curve");
  if (space.models.some((model) => model.isBehind)) return null;
  return nothing(
    "No curve to draw",
    "A unit makes one by printing lines such as ",
    code("METRIC loss=0.31 step=4"),
    ".",
  );
}

/** @param {Workspace} space @returns {View} */
function curvesView(space) {
  const [choices, key, notes] = [h(".controls"), h(".legend.units"), h("div")];
  const search = filterControl();
  const grouping = menuControl("by", "Group by");
  const panel = chartPanel(340);
  const cache = new SeriesCache(space);
  /** @type {number[]} */ let matching = [];
  let drawn = "";
  const choose = whenChanged(space, () => {
    const filter = filterOf(space);
    search.update(filter);
    matching = space.chosen(filter);
  });
  const update = async () => {
    const version = space.version;
    await choose();
    const keys = address.all("by").filter((it) => space.keys.includes(it));
    const isGroup = keys.length > 0;
    const hidden = address.all("hide");
    const candidates = matching.filter((unit) => cache.mayHaveCurve(unit));
    const { groups, note } = chooseLines(space, candidates, keys);
    const units = groups.flatMap((group) => (hidden.includes(group.label) ? [] : group.units));
    grouping.update(space.keys, keys);
    fill(choices, lineControls(isGroup));
    await cache.load(units);
    const missing = units.filter((unit) => !cache.get(unit)).length;
    // What has arrived may show that a unit has no curve, so that another takes its place.
    const isOutdated = cache.misses < FLAT_SEARCH && units.some((unit) => !cache.mayHaveCurve(unit));
    if (missing || isOutdated) app.refresh();
    if (isOutdated || drawn === `${version} ${cache.version}`) return;
    drawn = `${version} ${cache.version}`;
    const lines = groups.map(({ label, units }, at) => {
      return { label, colour: shade(at), isGroup, members: units.map((unit) => cache.get(unit) ?? {}) };
    });
    const hasCharts = panel.draw(lines.filter((line) => !hidden.includes(line.label))) > 0;
    fill(key, lineLegend(space, groups, isGroup, panel.highlight));
    fill(
      notes,
      missing > 0 && h("p.soft.loading", {}, `${count(missing, "curve")} still to fetch…`),
      note && h("p.soft", {}, note),
      !hasCharts && !missing && (units.length || !groups.length) ? noCurves(space) : null,
    );
  };
  const toolbars = [
    h(".toolbar", {}, search.el, grouping.el, choices, search.problems),
    h(".toolbar", {}, panel.controls),
  ];
  return { el: h("div", {}, h("section.card", {}, toolbars, key, notes), panel.el), update };
}
