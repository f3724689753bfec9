// Every attempt, by worker and GPU. It is a canvas, and draws at most one mark for each pixel of a row.

/**
 * How each ending is coloured, by a state's colour.
 * @type {Record<string, string>}
 */
const ENDINGS = {
  done: "done",
  running: "running",
  failed: "failed",
  lost: "blocked",
  skipped: "skipped",
  handed_back: "cancelled",
  cancelled: "cancelled",
};
const [GUTTER, RULER, LANE_ROWS] = [170, 26, 32];
/** In milliseconds. */
const TIME_STEPS = [
  1, 10, 50, 100, 500, 1e3, 2e3, 5e3, 15e3, 3e4, 6e4, 12e4, 3e5, 9e5, 18e5, 36e5, 72e5, 216e5, 864e5, 6048e5,
];

/** @typedef {{worker: string, place: string, rows: Attempt[][], top: number, rowHeight: number}} Lane */

/**
 * Attempts that overlap on one GPU, or on one worker's CPUs, get rows of their own.
 * @param {Model} model
 * @param {WorkerRow[]} workers
 */
function lanesOf(model, workers) {
  /** @type {Map<string, Lane>} */
  const lanes = new Map();
  const all = model.attempts.concat(model.running).sort((a, b) => a.start - b.start);
  for (const attempt of all) {
    const { worker, gpus, start } = attempt;
    for (const gpu of worker ? (gpus.length ? gpus : [""]) : []) {
      let lane = lanes.get(`${worker} ${gpu}`);
      if (!lane) {
        const number =
          workers.find((it) => it.name === worker)?.gpus.findIndex((it) => it.uuid === gpu) ?? -1;
        const place = gpu ? (number < 0 ? gpu.slice(0, 12) : `GPU ${number}`) : "CPU";
        lanes.set(
          `${worker} ${gpu}`,
          (lane = { worker: worker ?? "", place, rows: [], top: 0, rowHeight: 0 }),
        );
      }
      const free = lane.rows.find(
        (row) => row[row.length - 1].start + row[row.length - 1].length <= start + 1,
      );
      if (free || lane.rows.length === LANE_ROWS) (free ?? lane.rows[start % LANE_ROWS]).push(attempt);
      else lane.rows.push([attempt]);
    }
  }
  const sorted = [...lanes.values()].sort((a, b) =>
    `${a.worker} ${a.place}`.localeCompare(`${b.worker} ${b.place}`, "en", { numeric: true }),
  );
  let bottom = RULER;
  for (const lane of sorted) {
    const rowHeight =
      sorted.length > 60
        ? Math.min(4, 16 / lane.rows.length)
        : Math.max(5, Math.min(24, Math.floor(130 / lane.rows.length)));
    Object.assign(lane, { top: bottom + 6, rowHeight });
    bottom += Math.max(14, lane.rows.length * rowHeight) + 12;
  }
  const end = all.reduce((last, it) => Math.max(last, it.start + it.length), 0);
  return { lanes: sorted, height: bottom, start: all[0]?.start ?? 0, end };
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number[]} span
 * @param {number} origin
 * @param {(ms: number) => number} x
 * @param {number} height
 */
function drawRuler(pen, [from, to], origin, x, height) {
  const step = TIME_STEPS.find((ms) => x(from + ms) - x(from) >= 80) ?? to - from;
  const [rule, soft] = [colour("rule"), colour("soft")];
  for (let at = Math.ceil((from - origin) / step) * step; origin + at <= to; at += step) {
    pen.fillStyle = rule;
    pen.fillRect(Math.round(x(origin + at)), 8, 1, height);
    pen.fillStyle = soft;
    const label = step < 1000 && at >= 1000 ? `${at / 1000}s` : at ? duration(at) : "0";
    if (x(origin + at) + 50 < x(to)) pen.fillText(label, x(origin + at) + 5, 14);
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Model} model
 * @param {Lane} lane
 * @param {(ms: number) => number} x
 * @param {number} right
 * @param {Record<string, string>} colours
 */
function drawLane(pen, model, lane, x, right, colours) {
  pen.fillStyle = colours.rule;
  pen.fillRect(0, lane.top - 6, right, 1);
  pen.fillStyle = colours.text;
  pen.fillText(
    lane.worker.length > 17 ? `${lane.worker.slice(0, 8)}…${lane.worker.slice(-8)}` : lane.worker,
    0,
    lane.top + 9,
    GUTTER - 58,
  );
  pen.fillStyle = colours.soft;
  pen.fillText(lane.place, GUTTER - 52, lane.top + 9, 46);
  lane.rows.forEach((row, at) => {
    const [y, height] = [
      lane.top + at * lane.rowHeight,
      lane.rowHeight - (lane.rowHeight > 9 ? 2 : lane.rowHeight > 2 ? 1 : 0),
    ];
    let painted = -1;
    for (const attempt of row) {
      const [left, end] = [
        Math.max(GUTTER, Math.round(x(attempt.start))),
        Math.min(right, Math.round(x(attempt.start + attempt.length))),
      ];
      if (end < GUTTER || left > right || (end <= painted && attempt.ending === "done")) continue;
      const start = attempt.ending === "done" ? Math.max(left, painted) : left;
      const width = Math.max(attempt.ending === "done" ? 1 : 2, end - start - (end - start > 4 ? 1 : 0));
      pen.fillStyle = colours[ENDINGS[attempt.ending]];
      pen.fillRect(start, y, width, height);
      painted = start + width;
      if (height >= 14 && width > 30 && pen.measureText(model.name(attempt.unit)).width + 10 < width) {
        pen.fillStyle = colours["on-fill"];
        pen.fillText(model.name(attempt.unit), start + 5, y + height / 2 + 0.5);
      }
    }
  });
}

/** @param {Model} model @returns {View} */
function timelineView(model) {
  let [plan, laidOut, drawn] = [lanesOf(model, []), "", ""];
  const given = address.all("zoom").map(Number);
  /** @type {?number[]} */ let zoom = given[0] < given[1] ? given : null;
  const zoomTo = (/** @type {?number[]} */ times) => {
    zoom = times;
    address.set({ zoom: times?.map(String) ?? [] });
    draw();
  };
  /** @type {?number} */ let dragFrom = null;
  const span = () => zoom ?? [plan.start, Math.max(plan.end, plan.start + 1)];
  let scale = 1;
  const x = (/** @type {number} */ ms) => GUTTER + (ms - (zoom?.[0] ?? plan.start)) * scale;
  const time = (/** @type {number} */ px) => span()[0] + (Math.max(GUTTER, px) - GUTTER) / scale;
  const attemptAt = (/** @type {MouseEvent} */ { offsetX, offsetY }) => {
    const lane = plan.lanes.filter((it) => it.top <= offsetY).pop();
    const row = offsetX >= GUTTER ? lane?.rows[Math.floor((offsetY - lane.top) / lane.rowHeight)] : undefined;
    return row?.find((it) => x(it.start) - 1 <= offsetX && offsetX <= x(it.start + it.length) + 1);
  };
  const draw = () => {
    scale = (canvas.clientWidth - GUTTER) / (span()[1] - span()[0]);
    const pen = freshCanvas(canvas, plan.height);
    const colours = Object.fromEntries(
      [...STATES, "rule", "text", "soft", "on-fill"].map((name) => [name, colour(name)]),
    );
    Object.assign(pen, { font: `12px ${getComputedStyle(canvas).fontFamily}`, textBaseline: "middle" });
    drawRuler(pen, span(), plan.start, x, plan.height);
    plan.lanes.forEach((lane) => drawLane(pen, model, lane, x, canvas.clientWidth, colours));
    reset.hidden = !zoom;
  };
  /** @param {MouseEvent} event */
  const mousemove = (event) => {
    const it = dragFrom === null ? attemptAt(event) : undefined;
    const [left, width] = [
      Math.min(dragFrom ?? 0, event.offsetX),
      dragFrom === null ? 0 : Math.abs(event.offsetX - dragFrom),
    ];
    Object.assign(brush.style, { left: `${left}px`, width: `${width}px` });
    canvas.style.cursor = it ? "pointer" : "";
    if (!it) return tip(null);
    const title = [
      h("strong", {}, model.name(it.unit)),
      ` attempt ${it.number}, ${it.ending.replace("_", " ")}`,
    ];
    tip(
      event,
      title,
      pairs(model.params(it.unit)),
      `${duration(it.length)} from ${moment(it.start)}, after waiting ${duration(it.waited)}`,
    );
  };
  /** @param {MouseEvent} event */
  const mouseup = (event) => {
    const [from, it] = [dragFrom ?? event.offsetX, attemptAt(event)];
    letGo();
    if (Math.abs(event.offsetX - from) > 6) {
      const [start, end] = [time(from), time(event.offsetX)].sort((a, b) => a - b);
      zoomTo([start, Math.max(end, start + 5)].map(Math.round));
    } else if (it) location.hash = `${model.link(it.unit)}/${it.number}`;
  };
  const letGo = () => {
    [dragFrom, brush.style.width] = [null, "0"];
    tip(null);
  };
  const mousedown = (/** @type {MouseEvent} */ event) => (dragFrom = event.offsetX);
  const canvas = /** @type {HTMLCanvasElement} */ (
    h("canvas.timeline", { mousemove, mouseup, mousedown, mouseleave: letGo })
  );
  const [brush, key, empty] = [h(".brush"), h(".grow"), h("div")];
  const reset = h("button", { hidden: true, click: () => zoomTo(null) }, "Show all");
  const update = async () => {
    const content = `${model.version} ${model.running.length && model.now}`;
    if (content !== laidOut) [plan, laidOut] = [lanesOf(model, await source.workers()), content];
    if (drawn === `${content} ${app.looks}`) return;
    const seen = new Set(model.attempts.concat(model.running).map((it) => it.ending));
    fill(
      key,
      legend(
        Object.entries(ENDINGS)
          .filter(([ending]) => seen.has(ending))
          .map(([ending, state]) => [state, ending.replace("_", " ")]),
      ),
    );
    fill(empty, !plan.lanes.length && nothing("Nothing has run yet"));
    canvas.hidden = !plan.lanes.length;
    if (!canvas.hidden) draw();
    drawn = `${content} ${app.looks}`;
  };
  const hint = h("span.soft", {}, "Drag to zoom. Click an attempt for its phases.");
  return {
    el: h("section.card", {}, h(".toolbar", {}, key, hint, reset), h(".layers", {}, canvas, brush), empty),
    update,
  };
}
