// The units of one or several jobs as one list, which the pages that analyse results work on. A unit is a
// position in that list. Positions move when a job grows, so an address holds names.

/** Of several jobs, a unit's job counts as one more parameter. */
const JOB_KEY = "job";

class Workspace {
  /** @param {Model[]} models */
  constructor(models) {
    this.models = models;
    this.isSeveral = models.length > 1;
  }

  get total() {
    return this.models.reduce((total, model) => total + model.total, 0);
  }

  /** Changes whenever a unit, a choice in the address or the page's looks do. */
  get version() {
    return `${this.models.map((model) => model.version)} ${app.looks} ${location.hash}`;
  }

  get keys() {
    const own = this.models.flatMap((model) => [...model.keys]);
    return [...new Set(this.isSeveral ? [JOB_KEY, ...own] : own)];
  }

  get objective() {
    return this.models.find((model) => model.status.objective)?.status.objective ?? null;
  }

  /** The objective comes first. */
  get metrics() {
    const names = [...new Set(this.models.flatMap((model) => [...model.metrics]))];
    const objective = this.objective?.metric;
    return [...names.filter((name) => name === objective), ...names.filter((name) => name !== objective)];
  }

  /**
   * Asks a unit's own job about it.
   * @template T
   * @param {number} unit
   * @param {(model: Model, own: number) => T} question
   */
  ask(unit, question) {
    let at = 0;
    while (at < this.models.length - 1 && unit >= this.models[at].total) unit -= this.models[at++].total;
    return question(this.models[at], unit);
  }

  /** @param {number} unit */
  name(unit) {
    return this.ask(unit, (model, own) => (this.isSeveral ? `${model.job}/` : "") + model.name(own));
  }

  /** @param {number} unit */
  entry(unit) {
    return this.ask(unit, (model, own) => model.entry(own));
  }

  /** @param {number} unit */
  state(unit) {
    return this.ask(unit, (model, own) => model.state(own));
  }

  /** @param {number} unit */
  result(unit) {
    return this.ask(unit, (model, own) => model.result(own));
  }

  /** @param {number} unit @param {string} name */
  metric(unit, name) {
    return this.ask(unit, (model, own) => model.metric(own, name));
  }

  /** @param {number} unit @param {string} key */
  param(unit, key) {
    const isJob = this.isSeveral && key === JOB_KEY;
    return this.ask(unit, (model, own) => model.param(own, key) ?? (isJob ? model.job : undefined));
  }

  /** @param {number} unit */
  params(unit) {
    return this.ask(unit, (model, own) => model.params(own));
  }

  /** @param {number} unit */
  link(unit) {
    return this.ask(unit, (model, own) => model.link(own));
  }

  /** @param {number} unit */
  anchor(unit) {
    return h("a.mono", { href: this.link(unit) }, this.name(unit));
  }

  /** @param {(unit: number) => boolean} isWanted */
  select(isWanted) {
    const units = [];
    for (let unit = 0, total = this.total; unit < total; unit += 1) if (isWanted(unit)) units.push(unit);
    return units;
  }

  /**
   * The units that pass the filter and whose curves and files can be had, in the order of Results. If some are
   * ticked there, they are the only ones.
   * @param {Filter} filter
   */
  chosen(filter) {
    const picked = new Set(address.all("pick"));
    const isChosen = (/** @type {number} */ unit) =>
      filter.passes(unit) &&
      (!picked.size || picked.has(this.name(unit))) &&
      (!answers || !!carried(this.name(unit)));
    return inChosenOrder(this, this.select(isChosen));
  }
}

/**
 * An update that draws only if the workspace has changed since it last drew.
 * @param {Workspace} space
 * @param {() => Promise<void>|void} draw
 */
function whenChanged(space, draw) {
  let drawn = "";
  return async () => {
    const version = space.version;
    if (version !== drawn) await draw();
    drawn = version;
  };
}
