// The front page: what the pool is doing, and its jobs.

/** @param {JobStatus} status @param {number} now */
function jobTime(status, now) {
  const ms = (status.state === "running" ? now : Date.parse(status.updated)) - Date.parse(status.submitted);
  return duration(status.state === "running" ? Math.max(1, Math.floor(ms / 1000)) * 1000 : ms);
}

/** @param {JobStatus[]} jobs @param {WorkerRow[]} workers */
function poolTiles(jobs, workers) {
  const live = jobs.filter((job) => job.state === "running" || job.held);
  const units = (/** @type {UnitState} */ state) => live.reduce((total, job) => total + job.counts[state], 0);
  const present = workers.filter((worker) => worker.state !== "lost");
  const [used, slots] = [
    present.reduce((n, it) => n + it.slots_used, 0),
    present.reduce((n, it) => n + it.slots, 0),
  ];
  const cards = present.flatMap((worker) => worker.gpu_use);
  const loads = cards.flatMap((it) => it.utilisation ?? []);
  const load = loads.length
    ? `${Math.round(loads.reduce((a, b) => a + b) / loads.length)}% mean load`
    : "no load reported";
  const unwell = ["draining", "quarantined", "lost"].map((state) => [
    workers.filter((it) => it.state === state && !it.stopped).length,
    state,
  ]);
  const ofWhole = (/** @type {number} */ part, /** @type {number} */ whole) => [
    count(part),
    h("small", {}, ` / ${count(whole)}`),
  ];
  return [
    tile(
      "Units running",
      count(units("running")),
      `${count(units("pending"))} pending in ${count(live.length, "job")}`,
    ),
    tile(
      "GPUs in use",
      cards.length ? ofWhole(cards.filter((it) => it.units).length, cards.length) : "–",
      cards.length ? load : "no worker has one",
    ),
    tile("Slots in use", ofWhole(used, slots), `on ${count(present.length, "worker")}`),
    tile(
      "Workers up",
      count(workers.filter((it) => it.state === "up").length),
      unwell
        .filter(([n]) => n)
        .map((it) => it.join(" "))
        .join(", ") || "none in trouble",
    ),
  ];
}

/** @param {{job: string, name: string}} job */
function jobLink({ job, name }) {
  return h("a.job", { href: `#/jobs/${job}` }, h("span.soft.mono", {}, job), name);
}

/** The button that compares the jobs which are ticked. */
function compareButton() {
  const jobs = address.all("compare").sort(naturalOrder);
  const click = () => (location.hash = `#/jobs/${address.all("compare").sort(naturalOrder).join(",")}`);
  if (jobs.length < 2) return h("span.soft.compare", {}, "Tick two or more jobs to compare them.");
  return h("button.primary.compare", { click }, `Compare ${jobs.length} jobs`);
}

/** @param {JobStatus} job */
function jobRow(job) {
  const { counts } = job;
  const isTicked = address.all("compare").includes(job.job);
  const trouble = counts.failed + counts.blocked;
  return [
    [checkbox(`Compare ${job.job}`, isTicked, () => address.toggle("compare", job.job)), jobLink(job)],
    pill(job.held ? "held" : job.state),
    progressBar(counts),
    [
      `${count(counts.done + counts.skipped)} / ${count(sum(counts))}`,
      trouble > 0 && h("span.bad", {}, ` · ${count(trouble)} failed`),
    ],
    job.owner,
    moment(job.submitted),
    jobTime(job, Date.now()),
  ];
}

/** @returns {View} */
function jobsView() {
  const [heading, tiles, list] = [h(".heading"), h(".tiles"), h("section.card.flush.jobs")];
  const limit = () => address.number("limit", 1e9) || 50;
  const more = () => address.set({ limit: String(4 * limit()) });
  const update = async () => {
    /** @type {[JobStatus[], WorkerRow[]]} */
    const [jobs, workers] = await Promise.all([ask(`/jobs?limit=${limit()}`), source.workers()]);
    fill(heading, h("h1.grow", {}, "Jobs"), jobs.length > 1 && compareButton());
    fill(tiles, poolTiles(jobs, workers));
    if (!jobs.length)
      return fill(list, nothing("No job yet", "Submit one with ", code("muster run plan.yaml"), "."));
    const rows = table(
      ["Job", "State", "Progress", "Units", "Owner", "Submitted#", "Time#"],
      jobs.reverse().map(jobRow),
    );
    fill(
      list,
      rows,
      Number(jobs[0].job.slice(1)) > jobs.length &&
        h(".pager", {}, h("button", { click: more }, "Show older jobs")),
    );
  };
  return { el: h("div", {}, heading, tiles, list), update };
}
