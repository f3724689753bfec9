// The workers, with the load of each GPU.

/** More than these are listed in a table. */
const WORKER_CARDS = 48;
/**
 * The loads that this page has seen, by worker and GPU.
 * @type {Map<string, number[]>}
 */
const loadsSeen = new Map();

/** @param {string} key @param {number} percent */
function sparkline(key, percent) {
  const seen = [...(loadsSeen.get(key) ?? []), percent].slice(-60);
  loadsSeen.set(key, seen);
  const points = seen.map((value, at) => `${120 - (seen.length - 1 - at) * 2},${21 - value / 5}`).join(" ");
  return svg(
    "svg",
    { class: "spark", width: 122, height: 22, "aria-hidden": "true" },
    svg("polyline", { points }),
  );
}

/** @param {WorkerRow} worker @param {number} at */
function gpuRows(worker, at) {
  const gpu = worker.gpus[at];
  const load = worker.gpu_use[at];
  const remark = load.problem ?? load.note;
  const of = (/** @type {number} */ size) => `${mib(size)} / ${mib(gpu.memory_mib)}`;
  return h(
    ".gpu",
    { title: gpu.uuid },
    h(
      ".row",
      {},
      h("strong", {}, `GPU ${at}`),
      h("span.soft.grow", {}, `${gpu.name} · ${load.units ? count(load.units, "unit") : "idle"}`),
      load.utilisation != null && sparkline(worker.name + gpu.uuid, load.utilisation),
    ),
    remark != null && h("p.note", {}, `This GPU ${remark}.`),
    load.utilisation != null && meter("Load", load.utilisation, 100, `${load.utilisation}%`),
    load.used_mib != null && meter("In use", load.used_mib, gpu.memory_mib, of(load.used_mib)),
    meter("Promised", load.promised_mib, gpu.memory_mib, of(load.promised_mib)),
  );
}

/** @param {WorkerRow} worker */
function workerCard(worker) {
  const labels = Object.entries(worker.labels ?? {}).map((pair) => pair.join("="));
  const tags = [
    worker.types.length
      ? `takes ${worker.types.join(", ")}`
      : `takes all types${worker.except_types ? ` but ${worker.except_types.join(", ")}` : ""}`,
    ...labels,
    ...(worker.data ?? []).map((it) => `data ${it}`),
  ];
  const link = (/** @type {string} */ name) =>
    h("a.tag.mono", { href: `#/jobs/${name.replace("/", "/units/")}` }, name);
  const hidden = worker.running - Math.min(12, worker.units.length);
  return h(
    "section.card.worker",
    {},
    h(".row", {}, h("h2.grow", {}, worker.name), workerPill(worker)),
    h(".soft", {}, `${worker.host} · ${mib(worker.memory_mib)} · muster ${worker.version}`),
    worker.reason && h("p.note", {}, worker.reason),
    h(
      ".tags",
      {},
      tags.map((text) => h("span.tag", {}, text)),
    ),
    worker.state !== "lost" && [
      meter("Slots", worker.slots_used, worker.slots, `${worker.slots_used} / ${worker.slots}`),
      ...worker.gpus.map((_, at) => gpuRows(worker, at)),
    ],
    worker.running > 0 &&
      h(
        ".tags",
        {},
        worker.units.slice(0, 12).map(link),
        hidden > 0 && h("span.soft", {}, `and ${hidden} more`),
      ),
  );
}

/** @param {WorkerRow} worker */
function workerPill(worker) {
  return pill(worker.stopped ? "stopped" : worker.state);
}

/** @returns {View} */
function workersView() {
  const [grid, rest] = [h(".workers"), h("div")];
  const update = async () => {
    const workers = (await source.workers()).sort(
      (a, b) => Number(a.state === "lost") - Number(b.state === "lost"),
    );
    fill(grid, workers.slice(0, WORKER_CARDS).map(workerCard));
    const busy = (/** @type {WorkerRow} */ it) =>
      `${it.gpu_use.filter((load) => load.units).length} / ${it.gpus.length}`;
    const others = workers
      .slice(WORKER_CARDS)
      .map((it) => [it.name, workerPill(it), it.host, `${it.slots_used} / ${it.slots}`, busy(it)]);
    fill(
      rest,
      !workers.length &&
        h(
          ".card",
          {},
          nothing("No worker yet", code("muster invite"), " prints the command that joins a machine."),
        ),
      others.length > 0 &&
        h(".card.flush", {}, table(["Worker", "State", "Host", "Slots#", "GPUs#"], others)),
    );
  };
  return { el: h("div", {}, h("h1", {}, "Workers"), grid, rest), update };
}
