//! Every public path of release 0.1.0. This file stops compiling if one of them is lost.
//!
//! Each module below imports what the module of that path had, and names the methods and constants
//! of its types. A generic method is left out, since it cannot be named without its arguments.
#![allow(unused_imports)]

mod root {
    use muster_proto::{Code, Hash, JobId, Refusal, Timestamp, Token, WorkerName};
}

mod access {
    use muster_proto::access::{ADMIN, Caller, NewToken, Role, TokenRow};

    const _: fn() = || {
        let _ = Caller::admin;
        let _ = Caller::must_be;
        let _ = Caller::must_own;
    };
}

mod api {
    use muster_proto::api::{
        Audit, BadFile, Cancel, Changed, Collect, Collected, Counts, Drain, Endpoint, GpuLoad,
        JobState, JobStatus, PoolInfo, REACHED_HEADER, Recipe, Resume, Retry, StoredReceipt,
        Submission, UnitRow, UnitState, Why, WorkerRow, WorkerState,
    };

    const _: fn() = || {
        let _ = Counts::are_all_done;
        let _ = Counts::total;
        let _ = JobStatus::is_steered;
        let _ = JobStatus::at_rest;
    };
}

mod api_log_header {
    use muster_proto::api::log_header::{ATTEMPT, COMPLETE, OFFSET};
}

mod attention {
    use muster_proto::attention::{
        Action, Call, GroupRow, GroupState, Notify, Occasion, OpenReview, POST_COMMAND, Periods,
        REQUEST_FILE, RESPONSE_FILE, Response, Review, Unanswered,
    };

    const _: fn() = || {
        let _ = Review::pauses;
    };
}

mod campaign {
    use muster_proto::campaign::{
        Approval, Budget, Choice, Input, Keep, Offer, Order, Purpose, ROOT, RULES_VERSION, Record,
        Rig, Rules, Ruling, Run, State, StopReason, Verdict,
    };

    const _: fn() = || {
        let _ = Record::needs_a_person;
    };
}

mod campaign_history {
    use muster_proto::campaign::history::read;
}

mod campaign_view {
    use muster_proto::campaign::view::{
        Addition, Change, Commit, Comparison, Cost, Gain, Node, Reply, Request, Row, Segment,
        Start, Summary, Trial, View,
    };
}

mod disk {
    use muster_proto::disk::{
        if_found, lock, lock_holder, own_program, private_folder, sync_parent, write_durably,
    };
}

mod files {
    use muster_proto::files::{Artifacts, File, InnerPath, Link, Tree, json_size, to_json};

    const _: fn() = || {
        let _ = InnerPath::as_str;
        let _ = InnerPath::below;
        let _ = Tree::encode;
        let _ = Tree::decode;
        let _ = Tree::check;
        let _ = Artifacts::bulky_size;
    };
}

mod ids {
    use muster_proto::ids::{
        Hash, Hashing, HomeId, JobId, PoolKey, Signature, SpanId, Token, TraceId, WorkerName,
        is_name, parse_name,
    };

    const _: fn() = || {
        let _ = Hash::ZERO;
        let _ = Hash::of;
        let _ = WorkerName::as_str;
    };
}

mod invite {
    use muster_proto::invite::{ANY_WORKER, Invite, Invited, Inviting, SCHEME, parse_host, user};
}

mod ledger {
    use muster_proto::ledger::{
        Bookmark, Entry, Event, FORMAT, Fault, Head, Lease, PlanRef, Room, Times, Verdict,
        Verified, Verifier, check, lines,
    };

    const _: fn() = || {
        let _ = Head::EMPTY;
        let _ = Head::append;
        let _ = Head::checkpoint;
        let _ = Bookmark::is_excused_by;
        let _ = Event::describe;
        let _ = Event::job;
        let _ = Event::needs_attention;
        let _ = Event::decisions;
        let _ = Event::plan_mut;
        let _ = Verifier::new;
        let _ = Verifier::line;
        let _ = Verifier::finish;
    };
}

mod limits {
    use muster_proto::limits::{
        ALIAS_BYTES, ANSWER_BYTES, EXPIRIES, FILES, FOLLOW_UP_BYTES, FOLLOW_UPS, FREE_ATTEMPTS,
        GIB, GRACE_MS, HAND_BACKS, HASHES_PER_REQUEST, INLINE_FILES, KIB, LABEL_BYTES, LEASE_MS,
        LIST_BYTES, LISTED_VALUES, LOG_SEGMENT_BYTES, MESSAGE_BYTES, METRIC_LINE_BYTES,
        METRIC_NAME_BYTES, METRICS, MIB, NAME_BYTES, PART_BYTES, PLAN_DEPTH, PLAN_FILE_BYTES,
        PLAN_SIGNS, RESOLVED_PLAN_BYTES, REVIEW_FILES_BYTES, SECRET_BYTES_IN_FILES, SERIES_BYTES,
        SMALL_BLOB_BYTES, SNAPSHOT_BYTES, STUDY_TEXT_BYTES, TABLE_VALUES, TOKENS, UNIT_BYTES,
        UNITS_PER_JOB,
    };
}

mod log {
    use muster_proto::log::{LogWriter, cut_mark, join, read};

    const _: fn() = || {
        let _ = LogWriter::new;
        let _ = LogWriter::resume;
        let _ = LogWriter::end;
        let _ = LogWriter::write_at;
        let _ = LogWriter::append;
    };
}

mod machine {
    use muster_proto::machine::{Gpu, Machine};

    const _: fn() = || {
        let _ = Gpu::is_slice;
        let _ = Machine::takes;
        let _ = Machine::describe_types;
    };
}

mod plan {
    use muster_proto::plan::{
        Ask, Axis, Block, Cells, Code, Command, FORMAT, Flaw, Goal, GpuIds, Loaded, Objective,
        Options, Outline, Params, Patch, Plan, PlanError, Setup, Spec, StopEarly, Vram, When,
        follow_ups, globs, is_pool_variable, parse_patch, resolve, schema,
    };

    const _: fn() = || {
        let _ = Plan::new;
        let _ = Plan::decode;
        let _ = Block::new;
        let _ = PlanError::in_file;
        let _ = Axis::single;
        let _ = Cells::only;
        let _ = Cells::first;
        let _ = Cells::count;
        let _ = Cells::keys;
        let _ = Cells::values;
        let _ = Cells::row;
        let _ = Cells::params;
        let _ = Plan::check;
        let _ = Plan::check_settings;
        let _ = Outline::count;
        let _ = Spec::check_cap;
        let _ = Spec::check;
        let _ = Spec::new;
        let _ = Goal::beats;
        let _ = StopEarly::rungs_from;
        let _ = Patch::apply;
    };
}

mod plan_campaign {
    use muster_proto::plan::campaign::{
        BudgetFields, CampaignFile, Harness, MEMORY_METRIC, MetricFields, SEED_VARIABLES, matcher,
        read, trial_cells,
    };

    const _: fn() = || {
        let _ = Harness::rig;
        let _ = Harness::specs;
        let _ = Harness::is_output;
        let _ = Harness::guard;
    };
}

mod plan_document {
    use muster_proto::plan::document::{Field, Node, Value, parse};

    const _: fn() = || {
        let _ = Node::as_text;
        let _ = Node::is_null;
        let _ = Node::get;
        let _ = Node::is_not;
        let _ = Node::fields;
        let _ = Node::items;
        let _ = Node::to_param;
        let _ = Node::to_json;
    };
}

mod plan_inline {
    use muster_proto::plan::inline::{axis, document};
}

mod plan_marionette {
    use muster_proto::plan::marionette::{follow_ups, import};
}

mod plan_roles {
    use muster_proto::plan::roles::{Experiment, PROMPT_BYTES, Role, Roles};

    const _: fn() = || {
        let _ = Roles::read;
        let _ = Roles::players;
        let _ = Roles::check_cast;
        let _ = Roles::check_for_study;
        let _ = Role::spec_for;
    };
}

mod plan_template {
    use muster_proto::plan::template::{Rendered, escape, fill, is_key, names, render};
}

mod plan_wandb {
    use muster_proto::plan::wandb::{Hyperband, Launch, MetricFields, SweepFile, is_sweep};

    const _: fn() = || {
        let _ = Launch::json;
        let _ = Launch::config_file;
    };
}

mod receipt {
    use muster_proto::receipt::{
        Cut, GpuUse, Input, Log, Metric, Metrics, Outcome, Phases, Point, Receipt, fingerprint,
    };

    const _: fn() = || {
        let _ = Metric::finite;
        let _ = Receipt::blank;
        let _ = Receipt::ending;
        let _ = Receipt::records;
    };
}

mod refusal {
    use muster_proto::refusal::{Code, Refusal};

    const _: fn() = || {
        let _ = Code::exit_code;
    };
}

mod role {
    use muster_proto::role::{
        ANSWER_FILE, Agent, Analysis, Answer, Assignment, COMMAND, Constraint, Decision, Ending,
        Endpoint, FILES, Finding, GateDecision, MEMORY, MEMORY_IN_SNAPSHOT, RECORD_FILE, Record,
        SHOWN_AS, Standing, Task, Verdict, is_same_text, last_object,
    };

    const _: fn() = || {
        let _ = Task::role;
        let _ = Task::kind;
        let _ = Task::edits;
        let _ = Task::has_memory;
        let _ = Task::may_change;
        let _ = Agent::model;
        let _ = Assignment::new;
        let _ = Assignment::shown_command;
        let _ = Ending::FILE;
        let _ = Answer::read;
        let _ = Answer::schema;
    };
}

mod steering {
    use muster_proto::steering::{Course, Steering};
}

mod study {
    use muster_proto::study::{
        BLIND, CODE, CRITIC, Checked, DEFAULT_CYCLES, IDEA, PASS_MARK, PLAN, REPORTS, RESULTS,
        REVIEW, RUN_LOG, Run, RunStatus, STATE, SUMMARY, Said, Stage, Start, Status, Step, Summary,
        View,
    };

    const _: fn() = || {
        let _ = Start::plan;
    };
}

mod study_by_hand {
    use muster_proto::study::by_hand::{
        ARTIFACTS, Completion, DEFAULT_WORKER, DONE_PROMISE, EVENT_HASH, LEASE_SECONDS, Project,
        QUEUE_FILE, RECEIPTS, Reply, Request, RunReceipt, RunReport, Verb,
    };

    const _: fn() = || {
        let _ = Reply::new;
    };
}

mod study_documents {
    use muster_proto::study::documents::{
        Aims, Criterion, Op, aims, bullet, constraints, front_matter,
    };

    const _: fn() = || {
        let _ = Criterion::is_met_by;
    };
}

mod subjects {
    use muster_proto::subjects::{Rights, Subjects};

    const _: fn() = || {
        let _ = Subjects::pool;
        let _ = Subjects::request;
        let _ = Subjects::all_requests;
        let _ = Subjects::sender;
        let _ = Subjects::inbox;
        let _ = Subjects::wake;
        let _ = Subjects::coordinator_inbox;
        let _ = Subjects::ping;
        let _ = Subjects::offer;
        let _ = Subjects::offer_stream;
        let _ = Subjects::events;
        let _ = Subjects::event_stream;
        let _ = Subjects::worker_rights;
    };
}

mod text {
    use muster_proto::text::{
        bytes, clip, count, duration, figure, mib, parse_duration, parse_mib, shell_word, some_of,
        suggest,
    };
}

mod trace {
    use muster_proto::trace::{Collector, Span, SpanId, TRACEPARENT, Trace, TraceId};

    const _: fn() = || {
        let _ = Trace::from_traceparent;
        let _ = Trace::traceparent;
        let _ = Trace::job;
        let _ = Trace::attempt;
        let _ = Trace::child;
        let _ = Trace::span;
    };
}

mod views {
    use muster_proto::views::{AttemptRow, Attempts, ChainCheck, Ending, Node, Progress, Series};
}

mod wire {
    use muster_proto::wire::{
        Confirmation, GpuReading, Grant, Hello, Hold, Intent, LOST_VARIABLES, LiveVram, Offer,
        Pack, Report, Request, Rung, Shell, Stop, Sync, SyncReply, VERSION, altered, decode,
        encode, unpack,
    };

    const _: fn() = || {
        let _ = Sync::new;
        let _ = Hold::new;
        let _ = SyncReply::bookmark;
    };
}

mod wire_local {
    use muster_proto::wire::local::{SOCKET, WAKE, frame, split};
}
