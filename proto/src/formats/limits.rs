//! Every limit, with its reason. docs/limits.md lists those that users can meet.

/// The bytes in a kibibyte.
pub const KIB: u64 = 1 << 10;
/// The bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
/// The bytes in a gibibyte.
pub const GIB: u64 = 1 << 30;

/// The longest name of a unit, a type, a worker or a pool. Names go into NATS subjects and file
/// names.
pub const NAME_BYTES: usize = 64;
/// The most units in one job. A live job is held in memory, at some tens of bytes a unit.
pub const UNITS_PER_JOB: u64 = 1_000_000;
/// The largest plan file. A plan file is parsed in memory. This leaves room for 100,000 long,
/// distinct commands.
pub const PLAN_FILE_BYTES: u64 = 32 * MIB;
/// The largest resolved plan. A resolved plan spells out every sampled or included cell.
pub const RESOLVED_PLAN_BYTES: u64 = 256 * MIB;
/// The deepest nesting of lists and mappings in a plan file. No plan needs more, and the tree is
/// dropped recursively.
pub const PLAN_DEPTH: usize = 32;
/// The most commas, colons, brackets and list items in a plan file. A value takes up to some
/// hundreds of bytes of memory as it is parsed, however short it is.
pub const PLAN_SIGNS: usize = 2_000_000;
/// The most values that a matrix may list, with its ranges spelt out.
pub const LISTED_VALUES: usize = 4_000_000;
/// The most values in the table of cells that an `include` makes.
pub const TABLE_VALUES: usize = 16_000_000;
/// The most that YAML aliases may copy in all, so that a small file cannot fill memory.
pub const ALIAS_BYTES: usize = 128 << 20;
/// The largest size of a unit's settings, and of a cell's parameters. They must fit one message
/// together with others.
pub const UNIT_BYTES: usize = 64 << 10;

/// The most nodes of one unit. One event holds the leases of them all, and one receipt all their GPUs.
pub const NODES: u32 = 64;
/// How long past its `--idle-exit` a worker stays for a multi-node unit that lacks other workers.
pub const PEER_WAIT_MS: u64 = 3_600_000;

/// The most cells of a search. Each draw reads the results of all cells before it.
pub const SEARCH_CELLS: u32 = 10_000;
/// The most runs that confirm a search's leaders. One event holds the parameters of them all.
pub const CONFIRMING_CELLS: u32 = 200;

/// The largest snapshot. A snapshot is copied for each attempt. Data sets belong in `data`.
pub const SNAPSHOT_BYTES: u64 = 512 * MIB;
/// The most files in a snapshot or of an attempt. Their list is held in memory.
pub const FILES: usize = 200_000;
/// The largest stored list of files, or of inputs. Such a list is parsed in memory.
pub const LIST_BYTES: u64 = 256 * MIB;
/// The most files that a receipt lists itself. With more, it names their list by hash.
pub const INLINE_FILES: usize = 16;
/// The largest blob that rides with its receipt and lives in the store, not in a file of its own.
pub const SMALL_BLOB_BYTES: u64 = 16 * KIB;
/// The largest payload of one message. NATS allows 1 MiB, and the rest is room for the JSON around
/// it.
pub const PART_BYTES: usize = 512 << 10;
/// A larger blob is moved at a signed address, and kept in the pool's bucket if there is one. For a smaller one,
/// asking for the address would take longer than sending it.
pub const LARGE_BLOB_BYTES: u64 = MIB;
/// For how long a transfer may begin at a signed address.
pub const SIGNED_ADDRESS_MS: u64 = 15 * 60_000;
/// The largest blob in a bucket, which is the largest object that every S3 store takes.
pub const BUCKET_BLOB_BYTES: u64 = 5 << 40;
/// The most hashes that one request names.
pub const HASHES_PER_REQUEST: usize = 2_000;

/// The most that is uploaded of the files that a unit without `outputs` wrote in its working
/// folder. Nobody asked for them by name, so the rest stays on the worker and cannot fill the
/// coordinator's disk.
pub const KEPT_BYTES_PER_UNIT: u64 = GIB;
/// The most that is uploaded of the kept files of all units of a job together.
pub const KEPT_BYTES_PER_JOB: u64 = 20 * GIB;

/// The size of one segment of a log. A log keeps its first segment and its last two.
pub const LOG_SEGMENT_BYTES: u64 = 4 * MIB;
/// The longest line of output in which metrics are looked for. Longer lines are logged, but not
/// searched for metrics.
pub const METRIC_LINE_BYTES: usize = 16 << 10;
/// The most metrics of one attempt. The last values are part of the receipt, which must fit one
/// message.
pub const METRICS: usize = 1_000;
/// The longest name of a metric.
pub const METRIC_NAME_BYTES: usize = 128;
/// The largest series of one attempt's metrics. Past this the series stops growing. The last value
/// of each metric still counts.
pub const SERIES_BYTES: u64 = 64 * MIB;
/// How many running units of a job are listed with their newest metrics. That many fit any terminal.
pub const RUNNING_UNITS_LISTED: usize = 10;
/// How much of the end of a running unit's series is searched for its newest metrics. A waiting command asks every second.
pub const NEWEST_METRICS_BYTES: u64 = 128 * KIB;

/// How long `muster shell` lasts without `--for`: a working day.
pub const SHELL_MS: u64 = 8 * 3_600_000;
/// How long an interactive unit may go unused before it gives its GPUs back.
pub const SHELL_IDLE_MS: u64 = 3_600_000;
/// The most channels of one attempt: its terminal, its `exec`s and its forwarded connections. Each
/// has threads in the keeper.
pub const CHANNELS: usize = 64;
/// How much of each output of a channel its keeper holds. More would only delay the effect of Ctrl-C.
pub const CHANNEL_BUFFER_BYTES: usize = 256 << 10;
/// The most bytes of a stream in one call or answer.
pub const CHANNEL_PART_BYTES: usize = 128 << 10;
/// The largest call: a part of a stream, or a command line, with the JSON around it.
pub const CALL_BYTES: usize = 2 * CHANNEL_PART_BYTES;
/// How long a keeper holds a call back while it has nothing to answer.
pub const CALL_WAIT_MS: u64 = 10_000;
/// The most calls that wait in the coordinator. Each takes one of the API's connections.
pub const WAITING_CALLS: usize = 384;
/// The most of those that are one person's.
pub const WAITING_CALLS_PER_CALLER: usize = 160;
/// The most different commands of `exec` that a receipt lists. It must fit one message.
pub const EXECS_LISTED: usize = 100;
/// How much of each of those commands it holds.
pub const EXEC_COMMAND_BYTES: usize = 200;

/// How many lost leases block a unit.
pub const EXPIRIES: u8 = 3;
/// How many attempts may end through no fault of the unit before it is blocked.
pub const FREE_ATTEMPTS: u8 = 10;
/// How often a unit may be handed back, by drains and stops, before it is blocked.
pub const HAND_BACKS: u8 = 200;
/// The time between TERM and KILL, unless the unit has `grace` or the worker is given `--grace`.
pub const GRACE_MS: u64 = 10_000;
/// How long a lease lasts by default if it is not renewed.
pub const LEASE_MS: u64 = 30_000;

/// The shortest secret that is looked for in files. A shorter secret is masked in logs but not in
/// files, where its bytes could stand by chance.
pub const SECRET_BYTES_IN_FILES: usize = 6;
/// The size of one person's secrets together, with their names. A grant may carry them all, and
/// must fit into a message.
pub const PERSONAL_SECRETS_BYTES: usize = 32 << 10;
/// The most tokens that a pool has. Every token is part of the pool's record, which is written
/// whole.
pub const TOKENS: usize = 1_000;
/// The most people who have a quota of their own. Quotas are part of the pool's record too.
pub const QUOTAS: usize = 1_000;
/// The weights that a quota may give. Use is divided by the weight, so it cannot be 0.
pub const WEIGHTS: std::ops::RangeInclusive<f64> = 0.001..=1_000.0;
/// The time after which a use of GPUs counts half. Last night's sweep still counts, and last week's does not.
pub const USE_HALF_LIFE_MS: u64 = 12 * 3_600_000;
/// How long a unit runs undisturbed after its first pre-emption. Each further one doubles that.
pub const FIRST_PROTECTION_MS: u64 = 5 * 60_000;
/// The longest that a pre-emptible unit is kept from being pre-empted, since others wait meanwhile.
pub const LONGEST_PROTECTION_MS: u64 = 3_600_000;

/// The most units that a job's follow-ups may add, unless its plan says otherwise. Agents that keep
/// adding to their own work cost money.
pub const FOLLOW_UPS: u32 = 1_000;
/// The largest list of follow-ups. It is resolved while the queue waits.
pub const FOLLOW_UP_BYTES: u64 = MIB;
/// The longest message of a review request or of its answer. It rides with every heartbeat.
pub const MESSAGE_BYTES: usize = 4 << 10;
/// The most that is uploaded of a review request's artifacts while the unit stands still.
pub const REVIEW_FILES_BYTES: u64 = 64 * MIB;
/// The longest name of a lock or a group.
pub const LABEL_BYTES: usize = 200;
/// The largest answer of a role. It goes into the next role's prompt.
pub const ANSWER_BYTES: usize = 256 << 10;
/// The largest idea or plan of a study. Both are part of every role's prompt.
pub const STUDY_TEXT_BYTES: u64 = MIB;

/// The rows of a usage report. A pool can have a million jobs, and the smallest are of no interest.
pub const USAGE_ROWS: usize = 1_000;
/// The jobs that `muster top` lists. It asks for them every second.
pub const QUEUED_JOBS_LISTED: usize = 200;

/// The newest jobs whose snapshots `reuse` compares with that of an edited plan. Each comparison reads a list of files.
pub const JOBS_SEARCHED_FOR_PLAN_EDITS: usize = 1_000;

/// The cells of a matrix that `extend` works on, and those that it considers adding. The decider spells each out.
pub const EXTENDED_CELLS: u64 = 100_000;
