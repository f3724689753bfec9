// The series of many units, fetched a part at a time so that the page can draw what it has.

/** With more units than this, each series is fetched with fewer points. */
const DETAILED_UNITS = 100;
const [ALL_POINTS, FEWER_POINTS] = [1000, 300];
/** One update fetches for about this long, and this much longer for each series that it will have to draw. */
const [FETCH_MS, FETCH_MS_PER_SERIES] = [500, 3];
/** After this many of an entry's units with no curve, and none with one, the rest are not asked. */
const FLAT_UNITS = 16;
/** After this many units with no curve, the search for those with one slows down. */
const FLAT_SEARCH = 256;

/**
 * The series of attempts that have ended. They never change, so they are kept for as long as their job is open.
 * @type {WeakMap<Attempt, {series: Series, points: number}>}
 */
const finalSeries = new WeakMap();

class SeriesCache {
  /**
   * By name, the series of units as they were last seen running.
   * @type {Map<string, Series>}
   */
  live = new Map();
  /**
   * By entry, how many of its units had no curve, or -Infinity once one had.
   * @type {Map<Entry, number>}
   */
  flat = new Map();
  /** How many units had no curve. */ misses = 0;
  /** Changes whenever a series arrives. */ version = 0;

  /** @param {Workspace} space */
  constructor(space) {
    this.space = space;
  }

  /** @param {number} unit */
  final(unit) {
    const ended = this.space.result(unit);
    return ended && finalSeries.get(ended);
  }

  /** @param {number} unit */
  get(unit) {
    return this.final(unit)?.series ?? this.live.get(this.space.name(unit));
  }

  /** @param {number} unit */
  mayHaveCurve(unit) {
    if (this.space.state(unit) === "running") return true;
    const final = this.final(unit);
    if (final) return curveNames(final.series).length > 0;
    const hasMetrics = Object.keys(this.space.result(unit)?.metrics ?? {}).length > 0;
    return hasMetrics && (this.flat.get(this.space.entry(unit)) ?? 0) < FLAT_UNITS;
  }

  /** @param {number} unit @param {number} points */
  async fetch(unit, points) {
    const [name, ended, entry] = [this.space.name(unit), this.space.result(unit), this.space.entry(unit)];
    const series = await this.space.ask(unit, (model, own) =>
      source.series(model.job, model.name(own), undefined, points),
    );
    this.version += 1;
    if (!ended) {
      this.live.set(name, series);
      return;
    }
    const hasCurve = curveNames(series).length > 0;
    finalSeries.set(ended, { series, points });
    this.live.delete(name);
    this.flat.set(entry, hasCurve ? -Infinity : (this.flat.get(entry) ?? 0) + 1);
    if (!hasCurve) this.misses += 1;
  }

  /**
   * Fetches what is missing or may have grown, for a while. The order is random, so that the first picture of
   * large groups is already a fair sample of each.
   * @param {number[]} units
   */
  async load(units) {
    const points = units.length > DETAILED_UNITS ? FEWER_POINTS : ALL_POINTS;
    const missing = units.filter((unit) => !this.get(unit));
    const stale = units.filter((unit) => this.get(unit) && (this.final(unit)?.points ?? 0) < points);
    const deadline = performance.now() + FETCH_MS + FETCH_MS_PER_SERIES * (units.length - missing.length);
    const queue = [...shuffled(missing, Math.random), ...shuffled(stale, Math.random)];
    await inParallel(queue, async (unit) => {
      if (performance.now() < deadline) await this.fetch(unit, points);
    });
  }
}
