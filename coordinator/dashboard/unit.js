// One unit: what it waits for or how it ended, and an attempt's log, curves and receipt.

/** How much of a log's end is shown. */
const LOG_TAIL = 200000;

/**
 * As a terminal would leave it: without colour codes, and with a line's last drawing.
 * @param {string} text
 */
function settled(text) {
  const bare = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r+(\n|$)/g, "$1");
  return bare.includes("\r")
    ? bare
        .split("\n")
        .map((line) => line.slice(line.lastIndexOf("\r") + 1))
        .join("\n")
    : bare;
}

/**
 * Follows one attempt's output.
 * @param {string} job
 * @param {string} unit
 * @param {number|undefined} attempt
 * @returns {View}
 */
function logView(job, unit, attempt) {
  const [pre, decoder] = [h("pre.log", { tabindex: 0 }), new TextDecoder()];
  let [text, next, isComplete, isCut] = ["", -1, false, false];
  const update = async () => {
    if (isComplete) return;
    const part = await source.log(job, unit, attempt, next < 0 ? `tail=${LOG_TAIL}` : `offset=${next}`);
    if (next >= 0 && part.offset > next) text += `\n[${bytes(part.offset - next)} not shown]\n`;
    text += decoder.decode(part.bytes, { stream: true });
    isCut ||= (next < 0 && part.offset > 0) || text.length > LOG_TAIL;
    // A log that grows faster than it is fetched starts again from its end.
    const isFarBehind = part.bytes.length > LOG_TAIL && !part.complete;
    [text, next, isComplete] = [
      text.slice(-LOG_TAIL),
      isFarBehind ? -1 : part.offset + part.bytes.length,
      part.complete,
    ];
    const isAtEnd = pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 24;
    const note = isCut
      ? `[the end of it; \`muster logs ${job} ${unit}\` prints all]\n`
      : text
        ? ""
        : isComplete
          ? "It printed nothing."
          : "Nothing yet.";
    fill(pre, h("span.soft", {}, note), settled(text));
    if (isAtEnd) pre.scrollTop = pre.scrollHeight;
    if (isFarBehind) text = "";
  };
  return { el: card("Log", pre), update };
}

/** @param {Model} model @param {number} unit @param {Attempt[]} attempts @param {Attempt|undefined} shown */
function attemptLinks(model, unit, attempts, shown) {
  const link = (/** @type {Attempt} */ it) =>
    h(
      "a.attempt",
      { href: `${model.link(unit)}/${it.number}`, "aria-current": it === shown && "page" },
      `Attempt ${it.number}`,
      pill(it.ending),
      h("span.soft", {}, it.worker),
    );
  return attempts.length > 1 && h(".tags", {}, attempts.map(link));
}

/**
 * @param {Model} model
 * @param {string} name
 * @param {number} wanted An attempt, or 0 for the newest.
 * @returns {View}
 */
function unitView(model, name, wanted) {
  const [head, tiles, images, logs, proof] = [h("section.card"), h(".tiles"), h("div"), h("div"), h("div")];
  const panel = chartPanel(220);
  const toolbar = h(".toolbar", { hidden: true }, panel.controls);
  /** @type {?View} */ let log = null;
  /** @type {Series} */ let series = {};
  let [logOf, receiptOf, listed, ended] = [-1, "", -1, /** @type {Attempt[]} */ ([])];
  const update = async () => {
    const unit = model.find(name);
    if (unit < 0) return fill(head, nothing(`${model.job} has no unit ${name}`));
    if (listed !== model.version)
      [ended, listed] = [model.attempts.filter((it) => it.unit === unit), model.version];
    const attempts = ended.concat(
      model.running.filter((it) => it.unit === unit && !ended.some(({ number }) => number === it.number)),
    );
    const shown = attempts.find((it) => it.number === wanted && !answers) ?? attempts.at(-1);
    const why = await source.why(model.job, name);
    fill(
      head,
      h(".row", {}, h("h2.mono", {}, name), pill(model.state(unit)), h(".grow"), actions(model, name)),
      h(
        ".tags",
        {},
        model
          .params(unit)
          .map(([key, value]) => h("span.tag.mono", {}, h("span.soft", {}, `${key} `), value)),
      ),
      h(
        "div",
        {},
        why?.reasons.map((reason) => h("p.reason", {}, reason)),
      ),
      attemptLinks(model, unit, attempts, shown),
      !why &&
        h(
          "p.note",
          {},
          "This report has no receipt or log of this unit. ",
          code("muster report --details N"),
          " takes more.",
        ),
    );
    fill(
      tiles,
      Object.entries(shown?.metrics ?? {})
        .slice(0, 24)
        .map(([key, value]) => tile(key, figure(value), "")),
    );
    if (!shown || !why) return;
    // A reused unit has the receipt of another's attempt.
    const number = shown.ending === "reused" ? undefined : shown.number;
    if (logOf !== shown.number) logs.replaceChildren((log = logView(model.job, name, number)).el);
    logOf = shown.number;
    if (shown.ending === "running" || receiptOf !== `${shown.number} ${shown.ending}`) {
      series = await source.series(model.job, name, number);
      const receipt = ["running", "lost"].includes(shown.ending)
        ? null
        : await source.receipt(model.job, name, number);
      proof.replaceChildren(
        h(
          "div",
          {},
          receipt && [h(".pair", {}, receiptCard(receipt), phaseChart(receipt)), ...artifacts(receipt)],
        ),
      );
      images.replaceChildren((receipt && (await imageCard(model, receipt))) || "");
      receiptOf = `${shown.number} ${shown.ending}`;
    }
    toolbar.hidden = !panel.draw([{ label: name, colour: shade(0), members: [series], isGroup: false }]);
    await log?.update();
  };
  return { el: h("div", {}, head, tiles, toolbar, panel.el, images, logs, proof), update };
}
