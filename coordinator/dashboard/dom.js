// Builds elements. Text only ever becomes text nodes: nothing here parses HTML.

/** @typedef {Record<string, string|number|boolean|null|undefined|((event: any) => unknown)|Record<string, string>>} Attributes */

/**
 * @template {HTMLElement|SVGElement} T
 * @param {T} el
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function dress(el, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") el.addEventListener(key, value);
    else if (value && typeof value === "object")
      Object.entries(value).forEach(([k, v]) => el.style.setProperty(k, v));
    else if (value !== false && value != null) el.setAttribute(key, value === true ? "" : String(value));
  }
  for (const child of children.flat(2)) {
    if (child !== false && child != null) el.append(child instanceof Node ? child : String(child));
  }
  return el;
}

/**
 * `h("a.button", {href}, "text")`.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function h(tag, attributes = {}, ...children) {
  const [kind, ...classes] = tag.split(".");
  return dress(
    document.createElement(kind || "div"),
    { class: classes.join(" ") || null, ...attributes },
    children,
  );
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
function svg(tag, attributes = {}, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces what `el` holds, unless it is the same, so that a selection survives. A control that is replaced by
 * one of the same name keeps the focus.
 * @param {HTMLElement} el
 * @param {Child[]} children
 */
function fill(el, ...children) {
  const [fresh, old] = [[...h("div", {}, ...children).childNodes], [...el.childNodes]];
  const focused = el.contains(document.activeElement) && document.activeElement?.getAttribute("name");
  fresh.forEach((node, at) =>
    old[at] ? old[at].isEqualNode(node) || old[at].replaceWith(node) : el.append(node),
  );
  old.slice(fresh.length).forEach((node) => node.remove());
  const successor = focused && el.querySelector(`[name="${CSS.escape(focused)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * A colour of the theme, as a canvas takes it.
 * @param {string} variable
 */
function colour(variable) {
  const probe = document.body.appendChild(h("i", { style: { color: `var(--${variable})` } }));
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

/**
 * Sizes and clears a canvas, for drawing in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} height
 */
function freshCanvas(canvas, height) {
  const [width, ratio] = [canvas.clientWidth, height > 8000 ? 1 : devicePixelRatio];
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * ratio, height * ratio];
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(ratio, ratio);
  return pen;
}

const tooltip = h(".tooltip", { hidden: true });

/**
 * With no lines it hides.
 * @param {?MouseEvent} at
 * @param {Child[]} lines
 */
function tip(at, ...lines) {
  tooltip.hidden = !at || !lines.length;
  if (!at) return;
  fill(
    tooltip,
    lines.map((line) => h("div", {}, line)),
  );
  tooltip.style.left = `${Math.max(8, Math.min(at.clientX + 14, innerWidth - tooltip.offsetWidth - 12))}px`;
  tooltip.style.top = `${Math.min(at.clientY + 16, innerHeight - tooltip.offsetHeight - 8)}px`;
}
