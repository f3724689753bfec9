// Where the page gets its facts: from the API, or in a report from the answers that it carries.

/** @type {?Answers} */
const answers = JSON.parse(document.getElementById("answers")?.textContent ?? "null");

class Refusal extends Error {
  /** @param {number} status 0 if nothing answered. @param {string} message @param {string} remedy */
  constructor(status, message, remedy) {
    super(message);
    this.status = status;
    this.remedy = remedy;
  }
}

/** Settings of this browser. A page that may store none keeps them until it is closed. */
const kept = {
  /** @type {Map<string, string>} */
  own: new Map(),
  /** @param {string} key */
  get(key) {
    try {
      return this.own.get(key) ?? localStorage.getItem(`muster-${key}`) ?? "";
    } catch {
      return "";
    }
  },
  /** @param {string} key @param {string} value */
  set(key, value) {
    this.own.set(key, value);
    try {
      localStorage.setItem(`muster-${key}`, value);
    } catch {
      // It stays in `own`.
    }
  },
};

/** @param {string} route @param {object} [change] The body, which makes it a POST. */
async function call(route, change) {
  const headers = { authorization: `Bearer ${kept.get("token")}` };
  const [isLong, patience] = [/^\/(blobs|chain|audit)/.test(route), new AbortController()];
  setTimeout(() => patience.abort(), 60000);
  const request = fetch(
    `api/v1${route}`,
    change
      ? { method: "POST", headers, body: JSON.stringify(change) }
      : { headers, signal: isLong ? null : patience.signal },
  );
  const response = await request.catch(() => {
    throw new Refusal(0, "The coordinator does not answer.", "This page goes on when it is back.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(
    response.status,
    error?.message ?? `the answer was ${response.status}`,
    error?.remedy ?? "",
  );
}

/** @param {string} route @returns {Promise<any>} */
async function ask(route) {
  return (await call(route)).json();
}

/** @param {string} job @param {string} unit @param {string} what @param {number} [attempt] */
function unitRoute(job, unit, what, attempt) {
  return `/jobs/${job}/units/${unit}/${what}?${attempt ? `attempt=${attempt}` : ""}`;
}

/** @param {string} unit @returns {UnitDetails|undefined} */
function carried(unit) {
  return answers && Object.hasOwn(answers.units, unit) ? answers.units[unit] : undefined;
}

/**
 * Calls `work` for each item, with as many under way as a browser has connections to one server.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => Promise<void>} work
 */
async function inParallel(items, work) {
  const queue = items.values();
  const drain = async () => {
    for (const item of queue) await work(item);
  };
  await Promise.all(Array.from({ length: 6 }, drain));
}

const source = {
  /** @type {() => Promise<PoolInfo>} */
  pool: async () => answers?.pool ?? ask("/pool"),
  /** @type {() => Promise<WorkerRow[]>} */
  workers: async () => answers?.workers ?? ask("/workers"),
  /** @type {(job: string) => Promise<JobStatus>} */
  status: async (job) => answers?.status ?? ask(`/jobs/${job}`),
  /** @type {(job: string) => Promise<Study>} */
  study: async (job) => answers?.study ?? ask(`/jobs/${job}/study`),
  /** @type {(job: string) => Promise<Campaign>} */
  campaign: async (job) => answers?.campaign ?? ask(`/jobs/${job}/campaign`),
  /** @type {(job: string) => Promise<Progress>} */
  progress: async (job) => answers?.progress ?? ask(`/jobs/${job}/progress`),
  /** @type {(job: string, after: number) => Promise<GraphNode[]>} */
  graph: async (job, after) => answers?.graph.slice(after) ?? ask(`/jobs/${job}/graph?after=${after}`),
  /** @type {(job: string, after: number) => Promise<AttemptPage>} */
  attempts: async (job, after) =>
    answers
      ? { attempts: after ? [] : answers.attempts, reached: 1, more: false }
      : ask(`/jobs/${job}/attempts?after=${after}`),
  /** @type {(job: string, unit: string) => Promise<Why|undefined>} */
  why: async (job, unit) => (answers ? carried(unit)?.why : ask(unitRoute(job, unit, "why"))),
  /** @type {(job: string, unit: string, attempt?: number) => Promise<?Receipt>} */
  receipt: async (job, unit, attempt) =>
    answers ? (carried(unit)?.receipt ?? null) : ask(unitRoute(job, unit, "receipt", attempt)),
  /** @type {(job: string, unit: string, attempt?: number, points?: number) => Promise<Series>} */
  series: async (job, unit, attempt, points = 1000) =>
    answers
      ? (carried(unit)?.series ?? {})
      : ask(`${unitRoute(job, unit, "series", attempt)}&points=${points}`),
  /** @type {(files: Files) => Promise<Artifact[]>} */
  async files(files) {
    if (Array.isArray(files)) return files;
    return answers ? (answers.images.lists[files.tree] ?? []) : (await ask(`/blobs/${files.tree}`)).files;
  },
  /** @type {(file: Artifact, worker: string) => Promise<Blob>} */
  async file(file, worker) {
    const get = () => call(`/blobs/${file.sha256}${file.bulky ? `?holder=${worker}` : ""}`);
    let response = await get();
    for (; response.status === 202; response = await get()) await new Promise((go) => setTimeout(go, 500));
    // With this type a browser only saves the file, whatever it holds.
    return new Blob([await response.blob()], { type: "application/octet-stream" });
  },
  /** @type {(job: string, unit: string, attempt: number|undefined, where: string) => Promise<LogPart>} */
  async log(job, unit, attempt, where) {
    if (answers) {
      const { offset, text } = carried(unit)?.log ?? { offset: 0, text: "" };
      return { offset, bytes: new TextEncoder().encode(text), complete: true };
    }
    const response = await call(`${unitRoute(job, unit, "log", attempt)}&${where}`);
    const [offset, complete] = ["muster-offset", "muster-complete"].map((name) => response.headers.get(name));
    return {
      offset: Number(offset),
      complete: complete === "true",
      bytes: new Uint8Array(await response.arrayBuffer()),
    };
  },
};
