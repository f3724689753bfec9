// Who has used the pool, and how busy their GPUs were.

/** @type {[string, string][]} */
const USAGE_SPANS = [
  ["24h", "24 hours"],
  ["7d", "7 days"],
  ["30d", "30 days"],
  ["365d", "365 days"],
];
/** @type {[string, string][]} */
const USAGE_GROUPINGS = [
  ["owner", "Owner"],
  ["job", "Job"],
  ["worker", "Worker"],
];
/** A report reads the ledger, so it is kept for this long, or for 20 times as long as it took. */
const USAGE_KEPT_MS = 5000;

/**
 * Hours or kWh. A little is not rounded to nothing.
 * @param {number} value
 */
function usedAmount(value) {
  if (value < 0.01) return value ? "<0.01" : "0";
  return value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
}

/**
 * A figure of which some or all may not have been measured.
 * @param {?number} value
 * @param {number} unmeasured
 * @param {(value: number) => string} write
 */
function measuredFigure(value, unmeasured, write) {
  if (value == null) return h("span.soft.unmeasured", {}, unmeasured ? "not measured" : "–");
  return h("span", {}, write(value), unmeasured > 0 && h("small.soft", {}, " (partial)"));
}

/** @param {Usage} usage */
function measuredFigures({ gpu_busy_percent, cpu_hours, energy_kwh, unmeasured }) {
  return {
    busy: measuredFigure(gpu_busy_percent, unmeasured.busy_gpu_hours, (load) => `${Math.round(load)}%`),
    cpu: measuredFigure(cpu_hours, unmeasured.cpu_attempts, usedAmount),
    energy: measuredFigure(energy_kwh, unmeasured.energy_gpu_hours, usedAmount),
  };
}

/**
 * A bar as long as a row's GPU hours, divided into busy, idle and unmeasured ones.
 * @param {Usage} usage
 * @param {number} mostHours
 */
function usageBar({ gpu_hours, gpu_busy_percent, unmeasured }, mostHours) {
  const measured = gpu_hours - unmeasured.busy_gpu_hours;
  const busy = (measured * (gpu_busy_percent ?? 0)) / 100;
  const part = (/** @type {string} */ state, /** @type {number} */ hours) =>
    hours > 0 && h("i", { "data-state": state, style: { width: `${(100 * hours) / mostHours}%` } });
  return h(
    ".bar",
    { "aria-hidden": "true" },
    part("running", busy),
    part("blocked", measured - busy),
    part("pending", unmeasured.busy_gpu_hours),
  );
}

/** @param {UsageReport} report */
function usageTable({ by, rows }) {
  const labels = by === "job" ? ["Job", "Owner"] : [by === "owner" ? "Owner" : "Worker"];
  const cells = (/** @type {UsageRow} */ row) => {
    const { busy, cpu, energy } = measuredFigures(row);
    const names = row.job
      ? [jobLink({ job: row.job, name: row.name ?? "" }), row.owner]
      : [h("strong", {}, row.owner ?? row.worker)];
    const bar = usageBar(row, rows[0].gpu_hours);
    return [...names, bar, usedAmount(row.gpu_hours), busy, cpu, energy, count(row.attempts)];
  };
  return table([...labels, "", "GPU hours#", "Busy#", "CPU hours#", "GPU kWh#", "Attempts#"], rows.map(cells));
}

/** @param {Usage} total */
function usageTiles(total) {
  const { busy, cpu, energy } = measuredFigures(total);
  const attempts = `${count(total.attempts, "attempt")}: ${count(total.running)} running, ${count(total.lost)} lost`;
  return [
    tile("GPU hours", usedAmount(total.gpu_hours), attempts),
    tile("Busy", busy, "the mean load of those GPUs"),
    tile("CPU hours", cpu, "used by the units' processes"),
    tile("GPU kWh", energy, "the energy of the GPUs alone"),
  ];
}

/** @returns {View} */
function usageView() {
  const [heading, tiles, list, notes] = [h(".heading"), h(".tiles"), h("section.card.flush.usage"), h("div")];
  const shown = { route: "", staleAt: 0 };
  const update = async () => {
    const since = address.get("since") || "7d";
    const by = address.get("by") || "owner";
    const spans = [...USAGE_SPANS];
    if (!spans.some(([value]) => value === since)) spans.push([since, since]);
    fill(
      heading,
      h("h1.grow", {}, "Usage"),
      selectControl("since", "Period", spans, since),
      selectControl("by", "By", USAGE_GROUPINGS, by),
    );
    const route = `/usage?${new URLSearchParams({ since, by })}`;
    const asked = performance.now();
    if (route === shown.route && asked < shown.staleAt) return;
    /** @type {UsageReport} */
    const report = await ask(route);
    shown.route = route;
    shown.staleAt = asked + Math.max(USAGE_KEPT_MS, 20 * (performance.now() - asked));

    const key = legend([
      ["running", "busy"],
      ["blocked", "held, but idle"],
      ["pending", "load not measured"],
    ]);
    fill(tiles, report.rows.length > 0 && usageTiles(report.total));
    fill(
      list,
      report.rows.length
        ? [usageTable(report), report.total.gpu_hours > 0 && h(".toolbar.soft", {}, key)]
        : nothing("Nothing has run in this period"),
    );
    fill(
      notes,
      report.notes.map((note) => h("p.soft", {}, `${note[0].toUpperCase()}${note.slice(1)}.`)),
    );
  };
  return { el: h("div", {}, heading, tiles, list, notes), update };
}
