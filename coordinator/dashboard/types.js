// The API's bodies, as far as the page reads them. `tsc -p .` checks the other files against these.

/**
 * @typedef {"done"|"skipped"|"failed"|"blocked"|"cancelled"|"running"|"pending"} UnitState
 * @typedef {Record<UnitState, number>} Counts
 * @typedef {number|string} Metric A value that is not finite is text.
 * @typedef {{job: string, name: string, owner: string, state: string, counts: Counts, submitted: string,
 *   updated: string, held: ?string, snapshot: ?string, notes: string[], trace: ?{id: string},
 *   objective: ?{metric: string, goal: string}, study?: {closed: boolean, reason: ?string},
 *   reviews?: {unit: string, message: string}[], campaign?: {blocked: ?string},
 *   search?: {unit: string, reason: ?string, confirms: boolean, leaders: Leader[]}}} JobStatus
 * @typedef {{seeds: number, n: number, mean: ?number, ci95: ?number}} Confirmed
 * @typedef {{unit: string, params: Record<string, string>, value: number, confirmed?: Confirmed}} Leader
 * @typedef {{baseline: number, trunk: number, gain: {mean: number, ci95: ?number}}} Comparison
 * @typedef {{key: string, state: string, score: ?number, reference: ?number, reason: ?string, hypothesis: string,
 *   segment: number, secondary?: Record<string, number>}} CampaignNode
 * @typedef {{number: number, unit: string, purpose: string, key: string, seed: number, value: ?number}} CampaignTrial
 * @typedef {{ruling: string, why: string, keys?: string[], trials?: number[]}} Verdict
 * @typedef {{rules: {metric: string, goal: string, keep: string, secondary?: string[]}, ended: boolean, stop_reason: ?string,
 *   promotions: number, self_measured: boolean, candidates: CampaignNode[], trials: CampaignTrial[], verdicts: Verdict[],
 *   segments: {why: string, gpu: ?string, sigma: ?number, scores: ?Comparison, held_out: ?Comparison}[],
 *   cost: {candidates: number, runs: number, run_ms: number, gpu_ms: number, spent?: {tokens: ?number, cost: ?number}},
 *   lessons: string[], notes: string[], caveats: string[], waits: string[]}} Campaign
 * @typedef {{role: string, model: ?string, verdict: string, points: string[]}} Said
 * @typedef {{id: string, status: string, stage: string, cycle: number, claimed_by?: string, result?: string,
 *   self_reported?: boolean, units?: string[], verdicts?: Said[]}} Step
 * @typedef {{step: string, unit: ?string, status: string, cells: number, code: string,
 *   criteria: {metric: string, op: string, threshold: number, mean: ?Metric, met: boolean}[]}} StudyRun
 * @typedef {{stage: string, cycle: number, max_cycles: number, closed: boolean, accepted: boolean, rating: ?number,
 *   calibration_gap: ?number, self_rating: ?number, reason: ?string, self_reported: boolean, hypothesis: ?string,
 *   criteria_lowered?: boolean, open_objections?: boolean, steps: Step[], runs: StudyRun[]}} Study
 * @typedef {{keys: string[], rows: (?string)[][]}} Axis
 * @typedef {{id: string, type: string, needs?: number[], each?: number, cells?: {axes: Axis[]},
 *   first_cell?: number}} GraphNode
 * @typedef {[string, number, ?string, string[], number, number, number, string, Record<string, Metric>,
 *   ?string]} AttemptRow
 * @typedef {{attempts: AttemptRow[], reached: number, more: boolean}} AttemptPage
 * @typedef {{now: string, states: [UnitState, number][], running: AttemptRow[]}} Progress
 * @typedef {Record<string, [number, Metric][]>} Series
 * @typedef {{uuid: string, name: string, memory_mib: number}} Gpu
 * @typedef {{units: number, promised_mib: number, outside_mib: number, used_mib: ?number, utilisation: ?number,
 *   problem?: string, note?: string}} GpuLoad
 * @typedef {{name: string, state: string, host: string, version: string, types: string[], slots: number,
 *   stopped?: boolean,
 *   slots_used: number, memory_mib: number, running: number, units: string[], reason: ?string, gpus: Gpu[],
 *   gpu_use: GpuLoad[], labels?: Record<string, string>, data?: string[], except_types?: string[]}} WorkerRow
 * @typedef {{version: string, key: string, head: string, local: boolean, restored: ?string,
 *   caller: {name: string, role: string}}} PoolInfo
 * @typedef {{attempts: number, running: number, lost: number, gpu_hours: number, gpu_busy_percent: ?number,
 *   cpu_hours: ?number, energy_kwh: ?number,
 *   unmeasured: {busy_gpu_hours: number, energy_gpu_hours: number, cpu_attempts: number}}} Usage
 * @typedef {Usage & {owner?: string, job?: string, name?: string, worker?: string}} UsageRow
 * @typedef {{by: string, rows: UsageRow[], total: Usage, notes: string[]}} UsageReport
 * @typedef {{head: string, fault: ?string}} ChainCheck
 * @typedef {{files: number, bytes: number, on_workers: number, bad: number,
 *   first_bad: ?{event: number, what: string, missing: boolean}}} Audit
 * @typedef {{path: string, sha256: string, size: number, bulky?: boolean}} Artifact
 * @typedef {Artifact[]|{tree: string, count: number, size: number}} Files A long list is stored by itself.
 * @typedef {{uuid: string, model: string, peak_vram_mib: ?number, utilisation: ?number, energy_joules: ?number,
 *   shared: boolean}} GpuUse
 * @typedef {{event: number, job: string, unit: string, attempt: number, worker: string, host: string,
 *   command: string[], snapshot: ?string, inputs?: string, outcome: string, exit_code: ?number, signal?: number,
 *   error?: string, started: string, duration_ms: number, cpu_ms: number, peak_memory_kib: number, gpus?: GpuUse[],
 *   metrics: Record<string, Metric>, log: ?{sha256: string, size: number}, dropped?: boolean, warnings?: string[],
 *   files: Files, times?: {waited_ms: number, leased_ms: number},
 *   kept?: {files: Files}, git?: {commit: string, dirty: boolean}, execs?: {by: string, command: string}[],
 *   nodes?: {worker: string, ending: string}[],
 *   phases?: Record<string, number|undefined>}} Receipt
 * @typedef {{state: UnitState, attempts: number, reasons: string[]}} Why
 * @typedef {{offset: number, bytes: Uint8Array, complete: boolean}} LogPart
 * @typedef {{why: Why, receipt: ?Receipt, series: Series, log: {offset: number, text: string}}} UnitDetails
 * @typedef {{pool: PoolInfo, chain: ChainCheck, status: JobStatus, graph: GraphNode[], progress: Progress,
 *   attempts: AttemptRow[], workers: WorkerRow[], units: Record<string, UnitDetails>, study: ?Study,
 *   campaign: ?Campaign, images: {lists: Record<string, Artifact[]>, contents: Record<string, string>}}} Answers
 * @typedef {Node|string|number|null|undefined|false} Leaf
 * @typedef {Leaf|Leaf[]|Leaf[][]} Child
 * @typedef {{el: HTMLElement, update: () => Promise<void>|void}} View
 */
