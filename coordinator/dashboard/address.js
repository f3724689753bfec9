// The choices that make up a view. They are kept only in the page's address, as `#/path?key=value`, so that a
// reload, the back button and a shared link all show the same. A browser sends nothing after the `#` to a server.

const address = {
  /** The key that was last changed by typing or dragging. Further such changes share one step of the history. */
  editing: "",

  path() {
    return location.hash.split("?")[0];
  },

  /** @returns {URLSearchParams} */
  choices() {
    return new URLSearchParams(location.hash.slice(address.path().length));
  },

  /** @param {string} key @returns {string} */
  get(key) {
    return address.choices().get(key) ?? "";
  },

  /** @param {string} key @returns {string[]} */
  all(key) {
    return address.choices().getAll(key);
  },

  /**
   * A whole number from 0 to `most`, whatever the address holds.
   * @param {string} key
   * @param {number} most
   */
  number(key, most) {
    return Math.max(0, Math.min(most, Math.floor(Number(address.get(key))) || 0));
  },

  /**
   * The address of `path` with today's choices and some changes. An empty value removes its key, and any change
   * goes back to the first page of a list.
   * @param {string} path
   * @param {Record<string, string|string[]>} changes
   */
  of(path, changes = {}) {
    const choices = address.choices();
    choices.delete("page");
    for (const [key, values] of Object.entries(changes)) {
      choices.delete(key);
      for (const value of [values].flat()) if (value) choices.append(key, value);
    }
    return choices.toString() ? `${path}?${choices}` : path;
  },

  /**
   * Changes the view, as a new step of the browser's history.
   * @param {Record<string, string|string[]>} changes
   */
  set(changes) {
    history.pushState(null, "", address.of(address.path() || "#/", changes));
    address.editing = "";
    app.redraw();
  },

  /**
   * Changes the view while the user types or drags.
   * @param {string} key
   * @param {string} value
   */
  edit(key, value) {
    const changed = address.of(address.path(), { [key]: value });
    if (address.editing === key) history.replaceState(null, "", changed);
    else history.pushState(null, "", changed);
    address.editing = key;
    app.redraw();
  },

  /**
   * Adds a value to a list, or removes it.
   * @param {string} key
   * @param {string} value
   * @param {string[]} chosen The list as it is shown, if that may be a default.
   */
  toggle(key, value, chosen = []) {
    if (!chosen.length) chosen = address.all(key);
    const changed = chosen.includes(value) ? chosen.filter((it) => it !== value) : [...chosen, value];
    address.set({ [key]: changed, page: address.get("page") });
  },
};
