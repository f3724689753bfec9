// Parallel coordinates: an axis for each parameter and metric, and a line for each unit. Dragging along an axis
// writes comparisons into the filter, so a brush holds on every page, and a typed filter shows as a brush.

/**
 * `place` is the height of a value, or NaN. `between` gives the comparisons that select a stretch of heights.
 * @typedef {{key: string, read: (unit: number) => Metric|undefined, place: (value: Metric|undefined) => number,
 *   ticks: [string, number][], between: (upper: number, lower: number) => string[]}} ParallelAxis
 * @typedef {{unit: number, heights: number[], standing: number, isSelected: boolean}} Strand
 */

const [AXIS_TOP, AXIS_BOTTOM, PARALLEL_HEIGHT] = [44, 364, 404];
/** The height of a value that an axis does not have. */
const OFF_AXIS = AXIS_BOTTOM + 26;
/** Of more units, a random sample is drawn. */
const STRANDS = 3000;
/** An axis labels up to this many values one by one. */
const AXIS_LABELS = 16;

/** @param {string} text @param {number} most */
function shortened(text, most) {
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}

/**
 * Positive numbers get a logarithmic axis if they span a factor of 20, and most are crowded at the low end.
 * @param {number[]} numbers Distinct, and sorted.
 */
function numberAxis(numbers) {
  const [low, high] = [numbers[0], numbers[numbers.length - 1]];
  const isLog = low > 0 && high >= 20 * low && numbers[(numbers.length - 1) >> 1] < high / 4;
  const scale = scaleOf(numbers, isLog, [AXIS_BOTTOM, AXIS_TOP], 45);
  const isSparse = numbers.every((it, at) => !at || scale.at(numbers[at - 1]) - scale.at(it) > 18);
  // The fewest digits that move an end of a brush by less than a pixel.
  const rounded = (/** @type {number} */ place) => {
    const spellings = [1, 2, 3, 4, 6, 9, 15].map((digits) =>
      Number(scale.valueAt(place).toPrecision(digits)),
    );
    return spellings.find((it) => Math.abs(scale.at(it) - place) < 1) ?? scale.valueAt(place);
  };
  /** @type {Omit<ParallelAxis, "key"|"read">} */
  const axis = {
    place: (value) => (Number.isFinite(numberOf(value)) ? scale.at(numberOf(value)) : NaN),
    ticks: (isSparse ? numbers : scale.ticks).map((tick) => [figure(tick), scale.at(tick)]),
    between: (upper, lower) => [
      ...(lower < AXIS_BOTTOM ? [`>=${rounded(lower)}`] : []),
      ...(upper > AXIS_TOP ? [`<=${rounded(upper)}`] : []),
    ],
  };
  return axis;
}

/** @param {string[]} texts Distinct, and sorted. @returns {Omit<ParallelAxis, "key"|"read">} */
function categoryAxis(texts) {
  const gap = (AXIS_BOTTOM - AXIS_TOP) / texts.length;
  const places = new Map(texts.map((text, at) => [text, AXIS_TOP + gap * (at + 0.5)]));
  return {
    place: (value) => (value === undefined ? NaN : (places.get(String(value)) ?? NaN)),
    ticks: evenlySpaced([...places], AXIS_LABELS),
    between(upper, lower) {
      const inside = [...places].filter(([, place]) => place >= upper && place <= lower);
      return inside.length ? [`=${inside.map(([text]) => quoted(text)).join(",")}`] : [];
    },
  };
}

/** @param {Workspace} space @param {number[]} units @param {string} key @returns {ParallelAxis} */
function parallelAxis(space, units, key) {
  const read = readerOf(space, key) ?? (() => undefined);
  const values = [...new Set(units.flatMap((unit) => read(unit) ?? []))];
  const numbers = distinctSorted(values.map(numberOf).filter(Number.isFinite));
  const hasTexts = space.keys.includes(key) && values.some((value) => !Number.isFinite(numberOf(value)));
  const isNumeric = hasTexts ? numbers.length > AXIS_LABELS : numbers.length > 0;
  return {
    key,
    read,
    ...(isNumeric ? numberAxis(numbers) : categoryAxis(values.map(String).sort(naturalOrder))),
  };
}

/**
 * The stretches of an axis that the filter lets through, if it compares that key.
 * @param {ParallelAxis} axis
 * @returns {number[][]}
 */
function brushesOf(axis) {
  const own = parseTerms(address.get("filter")).filter((term) => term.key === axis.key);
  /** @type {(operator: string) => number[]} */
  const places = (operator) =>
    own
      .flatMap((term) => (term.operator[0] === operator ? term.values.map(axis.place) : []))
      .filter(Number.isFinite);
  if (places("=").length) return places("=").map((place) => [place - 10, place + 10]);
  if (!places("<").length && !places(">").length) return [];
  const [upper, lower] = [Math.max(AXIS_TOP - 4, ...places("<")), Math.min(AXIS_BOTTOM + 4, ...places(">"))];
  return upper <= lower ? [[upper, lower]] : [];
}

/** @param {ParallelAxis} axis @param {number[]} xs @param {number} at @param {Strand[]} strands */
function axisShapes(axis, xs, at, strands) {
  const letters = Math.max(6, Math.min(24, Math.floor((xs[1] - xs[0]) / 8)));
  const side = at === xs.length - 1 ? 1 : -1;
  const hasGaps = strands.some((it) => it.heights[at] === OFF_AXIS);
  /** @type {[string, number][]} */
  const ticks = hasGaps ? [...axis.ticks, ["other", OFF_AXIS]] : axis.ticks;
  return svg(
    "g",
    { class: "axis", "data-key": axis.key, transform: `translate(${xs[at]})` },
    svg("text", { class: "title", y: 20, "text-anchor": "middle" }, shortened(axis.key, letters)),
    svg("line", { y1: AXIS_TOP, y2: AXIS_BOTTOM }),
    ticks.map(([text, y]) => [
      svg("line", { x1: 4 * side, x2: 0, y1: y, y2: y }),
      svg(
        "text",
        { x: 10 * side, y: y + 4, "text-anchor": side < 0 ? "end" : "start" },
        shortened(text, Math.min(letters, 13)),
      ),
    ]),
    brushesOf(axis).map(([y, end]) =>
      svg("rect", { class: "brushed", x: -7, width: 14, y, height: end - y }),
    ),
    svg("rect", { class: "grip", x: -16, width: 32, y: AXIS_TOP - 14, height: AXIS_BOTTOM - AXIS_TOP + 28 }),
  );
}

/** @param {number} standing From 0 for the first in the metric's order to 1 for the last. */
function strandColour(standing) {
  return `oklch(${0.76 - 0.22 * standing} 0.17 ${70 - 170 * standing})`;
}

/** @param {number[]} xs @param {number[]} heights The `d` of a line that is level where it meets an axis. */
function strandPath(xs, heights) {
  const bend = (xs[1] - xs[0]) / 3;
  const piece = (/** @type {number} */ x, /** @type {number} */ at) =>
    at
      ? `C${xs[at - 1] + bend} ${heights[at - 1]} ${x - bend} ${heights[at]} ${x} ${heights[at]}`
      : `M${x} ${heights[0]}`;
  return xs.map(piece).join("");
}

/** @param {HTMLCanvasElement} canvas @param {number[]} xs @param {Strand[]} strands The first are drawn on top. */
function drawStrands(canvas, xs, strands) {
  const pen = freshCanvas(canvas, PARALLEL_HEIGHT);
  const selected = strands.filter((it) => it.isSelected);
  pen.strokeStyle = colour("cancelled");
  pen.globalAlpha = Math.max(0.03, Math.min(0.25, 1.5 / Math.sqrt(strands.length)));
  for (const it of strands) if (!it.isSelected) pen.stroke(new Path2D(strandPath(xs, it.heights)));
  pen.globalAlpha = Math.max(0.2, Math.min(0.9, 8 / Math.sqrt(selected.length)));
  pen.lineWidth = selected.length > 100 ? 1 : 1.75;
  for (const it of selected.reverse()) {
    pen.strokeStyle = strandColour(it.standing);
    pen.stroke(new Path2D(strandPath(xs, it.heights)));
  }
}

/** @param {Strand[]} strands @param {number[]} xs @param {number} x @param {number} y */
function strandNear(strands, xs, x, y) {
  const gap = xs.findIndex((_, at) => x >= xs[at] && x <= xs[at + 1]);
  if (gap < 0) return undefined;
  const part = (x - xs[gap]) / (xs[gap + 1] - xs[gap]);
  const eased = part * part * (3 - 2 * part);
  const distance = (/** @type {Strand} */ { heights }) =>
    Math.abs(heights[gap] + (heights[gap + 1] - heights[gap]) * eased - y);
  return strands
    .filter((it) => it.isSelected && distance(it) < 6)
    .sort((a, b) => distance(a) - distance(b))[0];
}

/**
 * What lies over the lines: the axes, which can be brushed, and the line under the pointer, which leads to its unit.
 * @param {Workspace} space @param {ParallelAxis[]} axes @param {number[]} xs @param {Strand[]} strands
 */
function parallelOverlay(space, axes, xs, strands) {
  const hovered = svg("path", { class: "hovered" });
  const dragged = svg("rect", { class: "brushed", width: 14, height: 0 });
  /** @type {?{axis: number, from: number}} */ let drag = null;
  const pointOf = (/** @type {PointerEvent} */ event) => {
    const box = overlay.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const axis = xs.findIndex((it) => Math.abs(it - x) <= 16);
    return { y, axis, strand: axis < 0 ? strandNear(strands, xs, x, y) : undefined };
  };
  /** @param {PointerEvent} event */
  const pointerdown = (event) => {
    const { axis, y, strand } = pointOf(event);
    if (event.button) return;
    if (strand) location.hash = space.link(strand.unit);
    if (axis < 0) return;
    drag = { axis, from: y };
    overlay.setPointerCapture(event.pointerId);
  };
  /** @param {PointerEvent} event */
  const pointermove = (event) => {
    const { y, strand } = pointOf(event);
    if (drag)
      return dress(
        dragged,
        { x: xs[drag.axis] - 7, y: Math.min(y, drag.from), height: Math.abs(y - drag.from) },
        [],
      );
    hovered.setAttribute("d", strand ? strandPath(xs, strand.heights) : "");
    if (!strand) return tip(null);
    const values = axes.map((axis) => `${axis.key}=${figure(axis.read(strand.unit)) || "–"}`);
    tip(event, h("strong", {}, space.name(strand.unit)), ...values);
  };
  /** @param {PointerEvent} event A click with no drag clears the axis. */
  const pointerup = (event) => {
    if (!drag) return;
    const [upper, lower] = [drag.from, pointOf(event).y].sort((a, b) => a - b);
    const axis = axes[drag.axis];
    drag = null;
    dragged.setAttribute("height", "0");
    refilter(axis.key, lower - upper < 4 ? [] : axis.between(upper, lower));
  };
  const pointerleave = () => {
    hovered.removeAttribute("d");
    tip(null);
  };
  const shapes = axes.map((axis, at) => axisShapes(axis, xs, at, strands));
  const events = { pointerdown, pointermove, pointerup, pointerleave };
  const overlay = svg(
    "svg",
    { class: "chart", height: PARALLEL_HEIGHT, ...events },
    hovered,
    shapes,
    dragged,
  );
  return overlay;
}

/**
 * Draws into `el`. Colours follow the rank by `metric`.
 * @param {HTMLElement} el
 * @param {Workspace} space
 * @param {{units: number[], keys: string[], metric: string, filter: Filter}} what
 */
function drawParallel(el, space, { units, keys, metric, filter }) {
  const axes = keys.map((key) => parallelAxis(space, units, key));
  const xs = axes.map((_, at) => 100 + (at * (el.clientWidth - 190)) / (axes.length - 1));
  const sign = space.objective?.metric === metric && space.objective.goal === "maximize" ? -1 : 1;
  const selected = sampleOf(units.filter(filter.passes), STRANDS);
  const others = sampleOf(units, STRANDS).filter((unit) => !filter.passes(unit));
  const drawn = [...selected, ...others];
  const values = drawn.map((unit) => sign * Number(space.metric(unit, metric)));
  const ranks = ranksOf(values, (a, b) => Number(Number.isNaN(a)) - Number(Number.isNaN(b)) || a - b || 0);
  const strands = drawn.map((unit, at) => ({
    unit,
    heights: axes.map((axis) => axis.place(axis.read(unit)) || OFF_AXIS),
    standing: ranks[at] / Math.max(1, drawn.length - 1),
    isSelected: at < selected.length,
  }));
  strands.sort((a, b) => a.standing - b.standing);
  const canvas = /** @type {HTMLCanvasElement} */ (h("canvas"));
  el.replaceChildren(canvas, parallelOverlay(space, axes, xs, strands));
  drawStrands(canvas, xs, strands);
}
