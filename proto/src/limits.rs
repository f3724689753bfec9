//! Every limit, with its reason. docs/limits.md lists those that users can meet.

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Names go into NATS subjects and file names.
pub const NAME_BYTES: usize = 64;
/// A live job is held in memory, at some tens of bytes a unit.
pub const UNITS_PER_JOB: u64 = 1_000_000;
/// A plan file is parsed in memory. This leaves room for 100,000 long, distinct commands.
pub const PLAN_FILE_BYTES: u64 = 32 * MIB;
/// A resolved plan spells out every sampled or included cell.
pub const RESOLVED_PLAN_BYTES: u64 = 256 * MIB;
/// No plan needs more, and the tree is dropped recursively.
pub const PLAN_DEPTH: usize = 32;
/// The commas, colons, brackets and list items of a plan file. A value takes up to some hundreds of bytes
/// of memory as it is parsed, however short it is.
pub const PLAN_SIGNS: usize = 2_000_000;
/// The values that a matrix lists, with its ranges spelt out, and those of the table that an `include` makes.
pub const LISTED_VALUES: usize = 4_000_000;
pub const TABLE_VALUES: usize = 16_000_000;
/// What YAML aliases may copy in all, so that a small file cannot fill memory.
pub const ALIAS_BYTES: usize = 128 << 20;
/// A unit's settings, and a cell's parameters, must fit one message together with others.
pub const UNIT_BYTES: usize = 64 << 10;

/// A snapshot is copied for each attempt. Data sets belong in `data`.
pub const SNAPSHOT_BYTES: u64 = 512 * MIB;
/// The list of a snapshot's or an attempt's files is held in memory.
pub const FILES: usize = 200_000;
/// A list of files, or of inputs, is parsed in memory.
pub const LIST_BYTES: u64 = 256 * MIB;
/// A receipt with more files than this names their list by hash.
pub const INLINE_FILES: usize = 16;
/// A blob up to this size rides with its receipt and lives in the store, not in a file of its own.
pub const SMALL_BLOB_BYTES: u64 = 16 * KIB;
/// The payload of one message. NATS allows 1 MiB, and the rest is room for the JSON around it.
pub const PART_BYTES: usize = 512 << 10;
/// The hashes that one request names.
pub const HASHES_PER_REQUEST: usize = 2_000;

/// What is uploaded of the files that a unit without `outputs` wrote in its working folder. Nobody asked
/// for them by name, so the rest stays on the worker and cannot fill the coordinator's disk.
pub const KEPT_BYTES_PER_UNIT: u64 = GIB;
pub const KEPT_BYTES_PER_JOB: u64 = 20 * GIB;

/// A log keeps its first segment and its last two.
pub const LOG_SEGMENT_BYTES: u64 = 4 * MIB;
/// Longer lines are logged, but not searched for metrics.
pub const METRIC_LINE_BYTES: usize = 16 << 10;
/// The last values are part of the receipt, which must fit one message.
pub const METRICS: usize = 1_000;
pub const METRIC_NAME_BYTES: usize = 128;
/// Past this the series stops growing. The last value of each metric still counts.
pub const SERIES_BYTES: u64 = 64 * MIB;

/// The lease that a unit loses this many times blocks it.
pub const EXPIRIES: u8 = 3;
/// Attempts that end through no fault of the unit, before it is blocked.
pub const FREE_ATTEMPTS: u8 = 10;
/// A unit that is handed back this often, by drains and stops, is blocked.
pub const HAND_BACKS: u8 = 200;
/// Between TERM and KILL, unless the worker is given `--grace`.
pub const GRACE_MS: u64 = 10_000;
pub const LEASE_MS: u64 = 30_000;

/// A shorter secret is masked in logs but not in files, where its bytes could stand by chance.
pub const SECRET_BYTES_IN_FILES: usize = 6;
/// Every token is part of the pool's record, which is written whole.
pub const TOKENS: usize = 1_000;

/// The units that a job's follow-ups may add, unless its plan says otherwise. Agents that keep adding
/// to their own work cost money.
pub const FOLLOW_UPS: u32 = 1_000;
/// A list of follow-ups is resolved while the queue waits.
pub const FOLLOW_UP_BYTES: u64 = MIB;
/// The message of a review request or of its answer rides with every heartbeat.
pub const MESSAGE_BYTES: usize = 4 << 10;
/// What is uploaded of a review request's artifacts while the unit stands still.
pub const REVIEW_FILES_BYTES: u64 = 64 * MIB;
/// A lock's or a group's name.
pub const LABEL_BYTES: usize = 200;
/// A role's answer goes into the next role's prompt.
pub const ANSWER_BYTES: usize = 256 << 10;
/// An idea or a plan is part of every role's prompt.
pub const STUDY_TEXT_BYTES: u64 = MIB;
