// A job at a glance: its dependency graph, the state of every unit, and what went wrong.

const GRAPH_NODES = 300;
const [NODE_WIDTH, NODE_HEIGHT] = [188, 72];

/**
 * A node of the graph: the entries that share an id, the nodes that they wait for, and the one that they follow.
 * @typedef {{entries: Entry[], parents: number[], each?: number}} Vertex
 */

/** @param {Model} model @returns {Vertex[]} A matrix and its extensions are one node. */
function verticesOf(model) {
  const positions = new Map([...model.byId.keys()].map((id, at) => [id, at]));
  const positionOf = (/** @type {number} */ entry) => positions.get(model.entries[entry].id) ?? 0;
  /** @type {Vertex[]} */
  const vertices = Array.from(positions, () => ({ entries: [], parents: [] }));
  model.entries.forEach((entry, at) => vertices[positionOf(at)].entries.push(entry));
  const confirming = confirmingId(model);
  vertices.forEach((vertex, at) => {
    // An extension waits for the same ids as its matrix does.
    const { id, needs = [], each } = vertex.entries[0];
    vertex.each = each === undefined ? undefined : positionOf(each);
    const searched = id === confirming ? positions.get(model.status.search?.unit ?? "") : undefined;
    const parents = new Set([...needs.map(positionOf), vertex.each, searched]);
    vertex.parents = [...parents].flatMap((parent) => (parent === undefined || parent === at ? [] : parent));
  });
  return vertices;
}

/**
 * Each node's column is one past the last of what it waits for.
 * @param {Vertex[]} vertices
 */
function layOut(vertices) {
  const parents = vertices.map((it) => it.parents.filter((at) => at < vertices.length));
  const columns = vertices.map(() => 0);
  for (let moved = true; moved; ) {
    moved = false;
    parents.forEach((all, at) => {
      const column = Math.max(0, ...all.map((parent) => columns[parent] + 1));
      moved ||= column !== columns[at];
      columns[at] = column;
    });
  }
  /** @type {number[][]} */
  const stacks = [];
  columns.forEach((column, at) => (stacks[column] ??= []).push(at));
  const [rows, tallest] = [vertices.map(() => 0), Math.max(...stacks.map((stack) => stack.length))];
  for (const stack of stacks) {
    const pull = (/** @type {number} */ at) =>
      parents[at].reduce((total, parent) => total + rows[parent], 0) / (parents[at].length || 1);
    stack
      .sort((a, b) => pull(a) - pull(b))
      .forEach((at, row) => (rows[at] = row + (tallest > 5 ? 0 : (tallest - stack.length) / 2)));
  }
  const place = (/** @type {number} */ at) => ({
    x: columns[at] * (NODE_WIDTH + 56),
    y: rows[at] * (NODE_HEIGHT + 14),
  });
  return {
    parents,
    place,
    width: stacks.length * (NODE_WIDTH + 56) - 56,
    height: tallest * (NODE_HEIGHT + 14) - 14,
  };
}

/** @param {Model} model @param {Vertex} vertex @param {Record<string, string>} style */
function graphNode(model, { entries }, style) {
  const [entry] = entries;
  const counts = model.counts(entries);
  const state =
    ["failed", "blocked", "running", "pending", "cancelled", "done"].find(
      (it) => counts[/** @type {UnitState} */ (it)],
    ) ?? "skipped";
  const href = entry.isMatrix ? `#/jobs/${model.job}/results?filter=${entry.id}` : model.link(entry.first);
  const words = entry.isMatrix
    ? `${count(counts.done + counts.skipped)} of ${count(sum(counts), "cell")}`
    : state;
  const title = h(
    ".row",
    {},
    h("strong.grow", { title: entry.id }, entry.id),
    entry.type !== "run" && h("span.tag", {}, entry.type),
  );
  return h("a.node", { href, style, "data-state": state }, title, h(".soft", {}, words), progressBar(counts));
}

/** @param {Model} model */
function dependencyGraph(model) {
  if (!model.total) return nothing("No unit has run on the pool");
  const vertices = verticesOf(model).slice(0, GRAPH_NODES);
  const { parents, place, width, height } = layOut(vertices);
  if (vertices.length > 4 && parents.every((all) => !all.length)) {
    return h(
      ".nodes",
      {},
      vertices.map((vertex) => graphNode(model, vertex, {})),
    );
  }
  const edges = parents.flatMap((all, at) =>
    all.slice(0, 60).map((parent) => {
      const [from, to] = [place(parent), place(at)];
      const [x1, y1, x2, y2] = [from.x + NODE_WIDTH, from.y + NODE_HEIGHT / 2, to.x, to.y + NODE_HEIGHT / 2];
      const d = `M${x1} ${y1}C${x1 + 36} ${y1} ${x2 - 42} ${y2} ${x2 - 2} ${y2}`;
      return [
        svg("path", { d, class: vertices[at].each === parent ? "each" : null }),
        svg("path", { d: `M${x2 - 7} ${y2 - 4}l5 4l-5 4` }),
      ];
    }),
  );
  const nodes = vertices.map((vertex, at) =>
    graphNode(model, vertex, { position: "absolute", left: `${place(at).x}px`, top: `${place(at).y}px` }),
  );
  return h(
    ".graph",
    { style: { width: `${width}px`, height: `${height}px` } },
    svg("svg", { width, height }, edges),
    nodes,
  );
}

/**
 * A square for each unit. Where they do not fit, a square stands for several and shows the most telling
 * state.
 * @param {Model} model
 */
function unitMap(model) {
  let [side, across, each] = [1, 1, 1];
  const unitAt = (/** @type {MouseEvent} */ { offsetX, offsetY }) => {
    const unit = (Math.floor(offsetY / side) * across + Math.floor(offsetX / side)) * each;
    return offsetX < across * side && unit < model.total ? worst(unit) : -1;
  };
  const telling = STATES.map((state) =>
    ["done", "skipped", "cancelled", "pending", "running", "blocked", "failed"].indexOf(state),
  );
  const worst = (/** @type {number} */ first) => {
    let found = first;
    for (let unit = first + 1; unit < Math.min(first + each, model.total); unit += 1) {
      if (telling[model.states[unit]] > telling[model.states[found]]) found = unit;
    }
    return found;
  };
  /** @param {MouseEvent} event */
  const mousemove = (event) => {
    const unit = unitAt(event);
    canvas.style.cursor = unit < 0 ? "" : "pointer";
    tip(
      unit < 0 ? null : event,
      unit >= 0 && [h("strong", {}, model.name(unit)), ` ${model.state(unit)}`],
      unit >= 0 && pairs(model.params(unit)),
    );
  };
  const click = (/** @type {MouseEvent} */ event) =>
    unitAt(event) >= 0 && (location.hash = model.link(unitAt(event)));
  const canvas = /** @type {HTMLCanvasElement} */ (
    h("canvas.map", { mousemove, click, mouseleave: () => tip(null) })
  );
  const draw = () => {
    side = Math.max(4, Math.min(22, Math.floor(Math.sqrt((canvas.clientWidth * 200) / model.total))));
    across = Math.max(1, Math.floor(canvas.clientWidth / side));
    each = Math.ceil(model.total / (across * 60));
    const [squares, gap] = [Math.ceil(model.total / each), side > 9 ? 3 : 1];
    const [pen, colours] = [freshCanvas(canvas, Math.ceil(squares / across) * side), STATES.map(colour)];
    for (let at = 0; at < squares; at += 1) {
      pen.fillStyle = colours[model.states[worst(at * each)]];
      pen.fillRect((at % across) * side, Math.floor(at / across) * side, side - gap, side - gap);
    }
    return each;
  };
  return { canvas, draw };
}

/** @param {Model} model */
async function troubles(model) {
  const units = model.select((unit) => ["failed", "blocked"].includes(model.state(unit)));
  const row = async (/** @type {number} */ unit) => {
    const why = await source.why(model.job, model.name(unit));
    return [
      model.anchor(unit),
      pill(model.state(unit)),
      h("span.mono", {}, pairs(model.params(unit))),
      model.result(unit)?.worker,
      why?.reasons.join("; "),
    ];
  };
  const rows = await Promise.all(units.slice(0, 6).map(row));
  const more = units.length > 6 && h("p.soft", {}, `and ${count(units.length - 6)} more`);
  return (
    rows.length > 0 &&
    card("Needs a look", table(["Unit", "State", "Parameters", "Worker", "Reason"], rows), more)
  );
}

/** @param {Model} model @returns {View} */
function overviewView(model) {
  const [graph, graphNote, mapNote, trouble, map] = [
    h(".scroll.tall"),
    h("div"),
    h("div"),
    h("div"),
    unitMap(model),
  ];
  const leaders = h("div");
  let drawn = "";
  const update = async () => {
    const key = `${model.version} ${app.looks}`;
    if (key === drawn) return;
    fill(leaders, leadersCard(model));
    fill(graph, dependencyGraph(model));
    const isCut = model.byId.size > GRAPH_NODES;
    fill(
      graphNote,
      isCut &&
        h(
          "p.soft",
          {},
          `The first ${GRAPH_NODES} of ${count(model.byId.size)} entries. Results lists every unit.`,
        ),
    );
    const each = map.draw();
    fill(mapNote, each > 1 && h("p.soft", {}, `A square stands for ${each} units.`));
    fill(trouble, await troubles(model));
    drawn = key;
  };
  const cards = [card("Dependencies", graph, graphNote), leaders, card("Units", map.canvas, mapNote), trouble];
  return { el: h("div", {}, cards), update };
}
