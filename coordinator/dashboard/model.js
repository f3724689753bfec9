// One job, kept up to date by asking only for what is new. A unit is a position; its name and its
// parameters are worked out from the matrix when they are shown.

/**
 * In the order in which bars and legends show them.
 * @type {UnitState[]}
 */
const STATES = ["done", "skipped", "failed", "blocked", "cancelled", "running", "pending"];
const [RUNNING, PENDING] = [STATES.indexOf("running"), STATES.indexOf("pending")];

/**
 * @typedef {{unit: number, number: number, worker: ?string, gpus: string[], start: number, length: number,
 *   waited: number, ending: string, metrics: Record<string, Metric>, code: ?string}} Attempt
 * @typedef {{rows: (?string)[][], column: number, stride: number}} Parameter
 * @typedef {GraphNode & {first: number, size: number, isMatrix: boolean, params: Map<string, Parameter>}} Entry
 */

class Model {
  /** @type {Entry[]} */ entries = [];
  /** @type {Map<string, Entry>} */ byId = new Map();
  /**
   * The entries that add cells to an earlier one with the same id.
   * @type {Entry[]}
   */
  extensions = [];
  /**
   * Those that have ended.
   * @type {Attempt[]}
   */
  attempts = [];
  /** @type {Attempt[]} */ running = [];
  /**
   * By unit, the newest that has ended.
   * @type {Map<number, Attempt>}
   */
  newest = new Map();
  /** @type {Set<string>} */ keys = new Set();
  /** @type {Set<string>} */ metrics = new Set();
  /** @type {Set<string>} */ codes = new Set();
  /** Positions in STATES. */ states = new Uint8Array();
  total = 0;
  reached = 0;
  /** More attempts are waiting to be fetched. */ isBehind = true;
  /** Changes whenever a unit or an attempt does. */ version = 0;
  now = 0;

  /** @param {JobStatus} status */
  constructor(status) {
    this.status = status;
    this.job = status.job;
  }

  /** Attempts first and the graph last, so that the graph has every unit that the others name. */
  async update() {
    const [before, status] = [this.status, await source.status(this.job)];
    const hasChanged =
      this.isBehind ||
      JSON.stringify([status.updated, status.counts]) !== JSON.stringify([before.updated, before.counts]);
    if (hasChanged || status.state === "running") {
      const page = await source.attempts(this.job, this.reached);
      const progress = await source.progress(this.job);
      if (status.search && hasChanged) {
        // A search gives values to cells that the graph already has.
        const nodes = await source.graph(this.job, 0);
        [this.entries, this.total] = [[], 0];
        this.grow(nodes);
      } else if (progress.states.reduce((sum, [, length]) => sum + length, 0) > this.total) {
        this.grow(await source.graph(this.job, this.entries.length));
      }
      this.take(page, progress);
      if (hasChanged || page.attempts.length) this.version += 1;
    }
    this.status = status;
  }

  /** @param {GraphNode[]} nodes */
  grow(nodes) {
    const known = this.entries.length;
    for (const node of nodes) {
      let led = node;
      while (led.each !== undefined) led = this.entries[led.each] ?? nodes[led.each - known];
      const axes = led.cells?.axes ?? [];
      const size = axes.reduce((product, axis) => product * axis.rows.length, 1);
      const entry = { ...node, first: this.total, size, isMatrix: !!led.cells, params: new Map() };
      let stride = size;
      for (const { keys, rows } of axes) {
        stride /= rows.length;
        keys.forEach((key, column) => this.keys.add(key) && entry.params.set(key, { rows, column, stride }));
      }
      this.entries.push(entry);
      if (entry.first_cell) this.extensions.push(entry);
      else this.byId.set(entry.id, entry);
      this.total += size;
    }
  }

  /** @param {AttemptPage} page @param {Progress} progress */
  take(page, progress) {
    /** @type {(row: AttemptRow) => Attempt} */
    const attempt = ([name, number, worker, gpus, start, length, waited, ending, metrics, code]) => ({
      unit: this.find(name),
      number,
      worker,
      gpus,
      start,
      length,
      waited,
      ending,
      metrics,
      code,
    });
    for (const ended of page.attempts.map(attempt)) {
      this.attempts.push(ended);
      this.newest.set(ended.unit, ended);
      if (ended.code) this.codes.add(ended.code);
      for (const name in ended.metrics) this.metrics.add(name);
    }
    this.states = new Uint8Array(this.total).fill(PENDING);
    let at = 0;
    for (const [state, length] of progress.states)
      this.states.fill(STATES.indexOf(state), at, (at += length));
    this.running = progress.running.map(attempt);
    [this.reached, this.isBehind, this.now] = [page.reached, page.more, Date.parse(progress.now)];
  }

  /**
   * The position of a unit, or -1.
   * @param {string} name
   */
  find(name) {
    const [id, cell = "0"] = name.split(".");
    const extension = this.extensions.filter((it) => it.id === id && Number(it.first_cell) <= Number(cell)).pop();
    const entry = extension ?? this.byId.get(id);
    const offset = Number(cell) - (entry?.first_cell ?? 0);
    return entry && offset < entry.size ? entry.first + offset : -1;
  }

  /** @param {number} unit */
  entry(unit) {
    let [low, high] = [0, this.entries.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.entries[middle].first <= unit) low = middle;
      else high = middle - 1;
    }
    return this.entries[low];
  }

  /** @param {number} unit */
  name(unit) {
    const entry = this.entry(unit);
    return entry.isMatrix ? `${entry.id}.${(entry.first_cell ?? 0) + unit - entry.first}` : entry.id;
  }

  /** @param {number} unit */
  state(unit) {
    return STATES[this.states[unit]];
  }

  /** @param {number} unit @param {string} key */
  param(unit, key) {
    const entry = this.entry(unit);
    const it = entry.params.get(key);
    return it?.rows[Math.floor((unit - entry.first) / it.stride) % it.rows.length][it.column] ?? undefined;
  }

  /** @param {number} unit @returns {[string, string][]} */
  params(unit) {
    return [...this.entry(unit).params.keys()].flatMap((key) => {
      const value = this.param(unit, key);
      return value === undefined ? [] : [/** @type {[string, string]} */ ([key, value])];
    });
  }

  /**
   * The attempt that stands for a unit that is over.
   * @param {number} unit
   */
  result(unit) {
    return this.states[unit] >= RUNNING ? undefined : this.newest.get(unit);
  }

  /** @param {number} unit @param {string} name */
  metric(unit, name) {
    const metrics = this.result(unit)?.metrics;
    return metrics && Object.hasOwn(metrics, name) ? metrics[name] : undefined;
  }

  /** @param {Entry[]} entries */
  counts(entries) {
    const tally = STATES.map(() => 0);
    for (const { first, size } of entries) {
      for (const state of this.states.subarray(first, first + size)) tally[state] += 1;
    }
    return /** @type {Counts} */ (Object.fromEntries(STATES.map((state, at) => [state, tally[at]])));
  }

  /** @param {(unit: number) => boolean} isWanted */
  select(isWanted) {
    const units = [];
    for (let unit = 0; unit < this.total; unit += 1) if (isWanted(unit)) units.push(unit);
    return units;
  }

  /** @param {number} unit */
  link(unit) {
    return `#/jobs/${this.job}/units/${this.name(unit)}`;
  }

  /** @param {number} unit */
  anchor(unit) {
    return h("a.mono", { href: this.link(unit) }, this.name(unit));
  }
}
