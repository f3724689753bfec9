// The controls of a view. Each shows one key of the address, and changes it.

/** @param {string} label @param {boolean} checked @param {() => void} change */
function checkbox(label, checked, change) {
  return h("input", { type: "checkbox", name: label, "aria-label": label, checked, change });
}

/** @param {string} key @param {string} label */
function switchControl(key, label) {
  const change = () => address.set({ [key]: address.get(key) ? "" : "1" });
  return h("label.control", {}, checkbox(label, !!address.get(key), change), label);
}

/**
 * @param {string} key
 * @param {string} label
 * @param {[string, string][]} options Each a value, and its words.
 * @param {string} chosen
 */
function selectControl(key, label, options, chosen = address.get(key)) {
  const change = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
    address.set({ [key]: target.value });
  const items = options.map(([value, words]) => h("option", { value, selected: value === chosen }, words));
  return h("label.control", {}, h("span.soft", {}, label), h("select", { name: key, change }, items));
}

/** A menu lists no more than this. */
const MENU_ITEMS = 1000;

/**
 * A menu from which several values can be chosen. It stays open while the page is updated.
 * @param {string} key
 * @param {string} label
 */
function menuControl(key, label) {
  const summary = h("summary");
  const items = h(".items");
  /** @type {string[]} */ let shown = [];
  /** @param {string[]} options @param {string[]} chosen */
  const update = (options, chosen) => {
    shown = chosen;
    const item = (/** @type {string} */ value) =>
      h(
        "label.control",
        {},
        checkbox(`${key} ${value}`, chosen.includes(value), () => address.toggle(key, value, shown)),
        value,
      );
    const words = chosen.length > 2 ? `${chosen.length} of ${options.length}` : chosen.join(", ") || "none";
    fill(summary, h("span.soft", {}, `${label} `), words);
    fill(
      items,
      options.length ? options.slice(0, MENU_ITEMS).map(item) : h("span.soft", {}, "There are none."),
    );
  };
  return { el: h("details.menu", {}, summary, items), update };
}

/** @param {Event} event A click, which closes every menu that it is outside of. */
function closeMenus(event) {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (!event.composedPath().includes(menu)) menu.removeAttribute("open");
  }
}

/** The field for a filter, and the line below it that says what is wrong with the filter. */
function filterControl() {
  const el = /** @type {HTMLInputElement} */ (
    h("input", {
      type: "search",
      placeholder: "Filter: lr<0.01  optimizer=adam  done",
      "aria-label": "Filter",
      value: address.get("filter"),
      input: () => address.edit("filter", el.value),
    })
  );
  const problems = h(".problems.bad", { role: "status" });
  /** @param {Filter} filter */
  const update = (filter) => {
    if (el.value !== address.get("filter")) el.value = address.get("filter");
    fill(problems, filter.problems.join(" "));
  };
  return { el, problems, update };
}

/** Says that only the units ticked in Results are shown, and offers to show all. */
function pickNote() {
  const picked = address.all("pick").length;
  const click = () => address.set({ pick: [] });
  return (
    picked > 0 &&
    h("span.control", {}, `${count(picked, "unit")} ticked`, h("button.link", { click }, "Clear"))
  );
}

/**
 * The part of a list that the address names, and the buttons that lead to the other parts.
 * @param {number[]} units
 * @param {number} size
 */
function paged(units, size) {
  const last = Math.max(1, Math.ceil(units.length / size));
  const page = Math.max(1, address.number("page", last));
  /** @type {(label: string, to: number) => HTMLElement} */
  const step = (label, to) => {
    const click = () => address.set({ page: to > 1 ? String(to) : "" });
    return h(
      "button",
      { click, name: label, value: to, disabled: to === page || to < 1 || to > last },
      label,
    );
  };
  const buttons = last > 1 && [
    step("First", 1),
    step("Previous", page - 1),
    h("span.soft", {}, `Page ${count(page)} of ${count(last)}`),
    step("Next", page + 1),
    step("Last", last),
  ];
  return { units: units.slice((page - 1) * size, page * size), buttons };
}
