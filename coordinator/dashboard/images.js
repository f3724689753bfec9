// The images among a unit's files: on its own page, and side by side across units.
//
// An image is only ever shown by an `img` with a `data:` address. There a browser runs none of an SVG's scripts and
// loads nothing that it names, and in a tab of its own it has an origin of its own. A `blob:` address would have
// this page's origin, and so its token. HTML is never shown.

/** @typedef {Artifact & {worker: string}} ImageFile */

const IMAGE_TYPES = new Map([
  ["png", "image/png"],
  ["jpg", "image/jpeg"],
  ["jpeg", "image/jpeg"],
  ["gif", "image/gif"],
  ["webp", "image/webp"],
  ["svg", "image/svg+xml"],
]);
const IMAGE_BYTES = 8 * 2 ** 20;
const PAGE_IMAGES = 24;

/** @param {string} path */
function imageType(path) {
  return IMAGE_TYPES.get(path.match(/\.(\w+)$/)?.[1].toLowerCase() ?? "");
}

/** @param {?Receipt} receipt @returns {Promise<ImageFile[]>} */
async function imagesOf(receipt) {
  if (!receipt || receipt.dropped) return [];
  const lists = await Promise.all([receipt.files, receipt.kept?.files ?? []].map(source.files));
  return lists
    .flat()
    .filter((file) => imageType(file.path))
    .map((file) => ({ ...file, worker: receipt.worker }))
    .sort((a, b) => naturalOrder(a.path, b.path));
}

/** @param {ImageFile} file @returns {Promise<string>} */
async function imageAddress(file) {
  const type = imageType(file.path);
  if (answers) return `data:${type};base64,${answers.images.contents[file.sha256]}`;
  const content = new Blob([await source.file(file, file.worker)], { type });
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(content);
  });
}

/** @param {string} src @param {string} caption */
function enlarge(src, caption) {
  const dialog = /** @type {HTMLDialogElement} */ (
    h(
      "dialog.card.enlarged",
      { click: () => dialog.close(), close: () => dialog.remove() },
      h("img", { src, alt: caption }),
      h("p.mono", {}, caption),
    )
  );
  stage.appendChild(dialog).showModal();
}

/**
 * A frame that fetches its image by itself, or says why it cannot.
 * @param {ImageFile} file
 * @param {string} caption
 */
function imageFrame(file, caption) {
  const frame = h(".frame");
  const say = (/** @type {string} */ words) => frame.replaceChildren(h("span.soft", {}, words));
  const show = (/** @type {string} */ src) => {
    // An image of a few pixels, such as a sample of a data set, is enlarged without blurring.
    const load = () => image.classList.toggle("tiny", image.naturalWidth < 128 && !/\.svg$/i.test(file.path));
    const error = () => say("The browser cannot read this file as an image.");
    const image = /** @type {HTMLImageElement} */ (h("img", { src, alt: caption, load, error }));
    frame.replaceChildren(h("button", { click: () => enlarge(src, caption) }, image));
  };
  if (file.size > IMAGE_BYTES) say(`At ${bytes(file.size)}, it is too large to show.`);
  else if (answers && !answers.images.contents[file.sha256]) say("This report does not hold it.");
  else imageAddress(file).then(show, (error) => say(explain(error)));
  return frame;
}

/** @param {Model} model @param {Receipt} receipt The card of one attempt's images, if it has any. */
async function imageCard(model, receipt) {
  const files = await imagesOf(receipt);
  const item = (/** @type {ImageFile} */ file) => {
    const href = `#/jobs/${model.job}/images?${new URLSearchParams({ image: file.path })}`;
    const caption = h("figcaption", {}, h("a.mono", { href, title: "Compare across units" }, file.path));
    return h("figure", {}, imageFrame(file, file.path), caption);
  };
  const more =
    files.length > PAGE_IMAGES &&
    h("p.soft", {}, `${PAGE_IMAGES} of ${count(files.length)}. Images has all.`);
  return (
    files.length > 0 && card("Images", h(".gallery", {}, evenlySpaced(files, PAGE_IMAGES).map(item)), more)
  );
}

/** @param {Workspace} space @param {number} unit */
function imageCaption(space, unit) {
  const sorted = chosenOrder(space)[0].match(/^metric\.(.*)$/s)?.[1];
  const metric = sorted ?? Object.keys(space.result(unit)?.metrics ?? {})[0];
  const value = figure(space.metric(unit, metric));
  return h(
    "figcaption",
    {},
    h(
      ".row",
      {},
      space.anchor(unit),
      h(".grow"),
      value && h("span", {}, h("span.soft", {}, `${metric} `), value),
    ),
    h(".soft", {}, pairs(space.params(unit))),
  );
}

/** @param {Workspace} space @returns {View} */
function imagesView(space) {
  const [choice, summary, gallery, empty, pager] = [
    h(".controls"),
    h("span.soft"),
    h(".gallery"),
    h("div"),
    h(".pager"),
  ];
  const search = filterControl();
  /** @type {Map<Attempt|undefined, ImageFile[]>} */
  const listed = new Map();
  /**
   * The frames on the page, which an update must not fetch again.
   * @type {Map<ImageFile, HTMLElement>}
   */
  let frames = new Map();
  const filesOf = (/** @type {number} */ unit) => listed.get(space.result(unit)) ?? [];
  const list = async (/** @type {number} */ unit) => {
    if (listed.has(space.result(unit))) return;
    const receipt = await space.ask(unit, (model, own) => source.receipt(model.job, model.name(own)));
    listed.set(space.result(unit), await imagesOf(receipt));
  };
  const update = whenChanged(space, async () => {
    const filter = filterOf(space);
    search.update(filter);
    const ended = space
      .chosen(filter)
      .filter((unit) => !["lost", undefined].includes(space.result(unit)?.ending));
    const units = await withoutImagelessEntries(space, ended, list, filesOf);
    const page = paged(units, PAGE_IMAGES);
    await inParallel(page.units, list);
    const paths = [...new Set(page.units.flatMap(filesOf).map((file) => file.path))].sort(naturalOrder);
    const path = address.get("image") || paths[0];
    const before = frames;
    frames = new Map();
    const item = (/** @type {number} */ unit) => {
      const file = filesOf(unit).find((it) => it.path === path);
      const frame = file && (before.get(file) ?? imageFrame(file, `${space.name(unit)}: ${path}`));
      if (file && frame) frames.set(file, frame);
      return h(
        "figure",
        {},
        frame ?? h(".frame", {}, h("span.soft", {}, "It has no such file.")),
        imageCaption(space, unit),
      );
    };
    /** @type {[string, string][]} */
    const options = [...new Set([...paths, path])].map((it) => [it, it]);
    gallery.replaceChildren(...(path ? page.units.map(item) : []));
    fill(choice, path ? selectControl("image", "Image", options, path) : null, pickNote());
    fill(summary, matchCount(space, units.length));
    fill(
      empty,
      !gallery.children.length &&
        nothing(
          "No image to show",
          "A unit makes one by saving a PNG, JPEG, GIF, WebP or SVG file in ",
          code("$MUSTER_OUT"),
          ".",
        ),
    );
    fill(pager, page.buttons);
  });
  const toolbar = h(".toolbar", {}, search.el, choice, h(".grow"), summary, search.problems);
  return { el: h("section.card", {}, toolbar, gallery, empty, pager), update };
}

/** An entry is taken to have no images if this many of its units have none. */
const PROBED_UNITS = 8;
/** In a job with more entries than this, none is ruled out. */
const PROBED_ENTRIES = 24;

/**
 * Leaves out the units of entries that save no images, such as the evaluations beside some trainings.
 * @param {Workspace} space
 * @param {number[]} units
 * @param {(unit: number) => Promise<void>} list Fetches the list of a unit's images.
 * @param {(unit: number) => ImageFile[]} filesOf
 */
async function withoutImagelessEntries(space, units, list, filesOf) {
  /** @type {Map<Entry, number[]>} */
  const byEntry = new Map(units.map((unit) => [space.entry(unit), []]));
  if (byEntry.size > PROBED_ENTRIES) return units;
  for (const unit of units) byEntry.get(space.entry(unit))?.push(unit);
  const probed = [...byEntry.values()].flatMap((own) => evenlySpaced(own, PROBED_UNITS));
  await inParallel(probed, list);
  const withImages = new Set(probed.filter((unit) => filesOf(unit).length).map((unit) => space.entry(unit)));
  return withImages.size ? units.filter((unit) => withImages.has(space.entry(unit))) : units;
}
