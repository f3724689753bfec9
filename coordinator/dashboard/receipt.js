// One attempt's receipt: where its time went, what it ran, and what it made.

/**
 * The spans of its trace. `commit` is what the others leave of its lease.
 * @param {Receipt} receipt
 */
function phaseChart({ times, phases = {}, duration_ms }) {
  /** @type {[string, number][]} */
  const own = ["claim", "fetch", "setup", "execute", "upload"].map((name) => [
    name,
    name === "execute" ? duration_ms : (phases[`${name}_ms`] ?? 0),
  ]);
  const spent = own.reduce((total, [, ms]) => total + ms, 0);
  /** @type {[string, number][]} */
  const all = times
    ? [["waiting", times.waited_ms], ...own, ["commit", Math.max(0, times.leased_ms - spent)]]
    : own;
  const whole = all.reduce((total, [, ms]) => total + ms, 0) || 1;
  let at = 0;
  const rows = all.map(([name, ms]) => {
    const style = {
      "margin-left": `min(${(100 * at) / whole}%, 100% - 2px)`,
      width: `${(100 * ms) / whole}%`,
    };
    at += ms;
    const state = name === "waiting" ? "pending" : name === "execute" ? "running" : "skipped";
    return h(
      ".meter.phase",
      {},
      h("span.soft", {}, name),
      h(".bar", {}, h("i", { style, "data-state": state })),
      h("span.amount", {}, duration(ms)),
    );
  });
  return card("Phases", rows);
}

/** @param {Artifact} file @param {string} worker */
async function download(file, worker) {
  try {
    const href = URL.createObjectURL(await source.file(file, worker));
    h("a", { href, download: file.path.split("/").pop() }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  } catch (error) {
    toast(explain(error), "failed");
  }
}

/** @param {Receipt} receipt */
function artifacts(receipt) {
  return [
    fileCard("Artifacts", receipt.files, receipt),
    receipt.kept && fileCard("Kept from the working folder", receipt.kept.files, receipt),
  ];
}

/** @param {string} title @param {Receipt["files"]} files @param {Receipt} receipt */
function fileCard(title, files, { dropped, worker, job, unit }) {
  if (!Array.isArray(files))
    return card(
      title,
      h("p", {}, `${count(files.count, "file")}, ${bytes(files.size)}: `, code(`muster get ${job} ${unit}`)),
    );
  const row = (/** @type {Artifact} */ file) => [
    answers || dropped || file.size > 2 ** 28
      ? h("span.mono", {}, file.path)
      : h("button.link.mono", { click: () => download(file, worker) }, file.path),
    h("span.mono.soft", { title: file.sha256 }, file.sha256.slice(0, 16)),
    dropped ? "dropped by gc" : file.bulky ? `on ${worker}` : "in the pool",
    bytes(file.size),
  ];
  return files.length > 0 && card(title, table(["File", "SHA-256", "Where", "Size#"], files.map(row)));
}

/** @param {GpuUse} gpu */
function gpuUse({ model, uuid, peak_vram_mib, utilisation, energy_joules, shared }) {
  const parts = [
    model,
    peak_vram_mib != null && `peak ${mib(peak_vram_mib)}`,
    utilisation != null && `${Math.round(utilisation)}% load`,
  ];
  return h(
    "div",
    { title: uuid },
    [...parts, energy_joules != null && `${figure(energy_joules)} J`, shared && "shared"]
      .filter(Boolean)
      .join(" · "),
  );
}

/** @param {Receipt} it */
function receiptCard(it) {
  const hash = (/** @type {string|null|undefined} */ text) =>
    text && h("code", { title: text }, text.slice(0, 16));
  const words = it.command.map((word) =>
    /^[\w+=.,/:@%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`,
  );
  const ending =
    it.error ?? (it.exit_code != null ? `exit code ${it.exit_code}` : it.signal ? `signal ${it.signal}` : "");
  return card(
    "Receipt",
    facts([
      ["Outcome", [it.outcome.replaceAll("_", " "), ending].filter(Boolean).join(", ")],
      ["Ran as", `${it.job}/${it.unit}, attempt ${it.attempt}`],
      ["Worker", `${it.worker}, on ${it.host}`],
      ["Nodes", it.nodes?.map((node, rank) => h("div", {}, `${rank}: ${node.worker}, ${node.ending}`))],
      ["Started", `${moment(it.started)}, for ${duration(it.duration_ms)}`],
      ["Used", it.peak_memory_kib ? `${duration(it.cpu_ms)} of CPU, ${bytes(it.peak_memory_kib * 1024)} at peak` : "not measured"],
      ["GPUs", it.gpus?.map(gpuUse)],
      ["Snapshot", hash(it.snapshot)],
      ["Git", it.git && [hash(it.git.commit), it.git.dirty ? ", with uncommitted changes" : ""]],
      ["Inputs", hash(it.inputs)],
      ["Log", it.log && [hash(it.log.sha256), ` ${bytes(it.log.size)}`]],
      ["In the ledger", `event ${count(it.event)}`],
      ["Run inside it", it.execs?.map((exec) => h("div", {}, `${exec.by}: ${exec.command || "other commands"}`))],
      ["Warnings", it.warnings?.map((text) => h("div", {}, text))],
    ]),
    words.length > 0 && h("pre.command", {}, words.join(" ")),
  );
}
