//! The short paths at the top of the crate, and the names that earlier releases gave to its items.
//!
//! When a public item moves or is renamed, its old path gets a line in
//! this file. `tests/formats/released_paths.rs` checks that none is lost.

pub use crate::formats::{
    access, channel, data, features, files, ids, image, limits, log, machine, nodes, quota,
    refusal, search, secrets, series, slurm, subjects, trace, views,
};
pub use crate::util::{credentials, disk, space, text};

/// The bodies and headers of the HTTP API.
pub mod api {
    pub use crate::formats::api::*;

    #[doc(hidden)]
    pub use self::{
        ChangeReply as Changed, GcReport as Collected, GcRequest as Collect, UnitExplanation as Why,
    };
}

/// Alerts, and requests for a review.
pub mod attention {
    pub use crate::formats::attention::*;

    #[doc(hidden)]
    pub use self::{
        AlertKind as Call, AlertThresholds as Periods, ReviewReason as Occasion,
        ReviewTimeout as Unanswered,
    };
}

/// A campaign's formats, with the reader of other tools' logs.
pub mod campaign {
    pub use crate::formats::campaign::*;
    pub use crate::readers::history;

    #[doc(hidden)]
    pub use self::{
        CodeChange as Offer, HarnessSummary as Rig, KeepRule as Keep, VerdictKind as Ruling,
    };
}

/// Invites, with which workers join a pool.
pub mod invite {
    pub use crate::formats::invite::*;

    #[doc(hidden)]
    pub use self::{InviteReply as Invited, InviteRequest as Inviting};
}

/// The ledger's events, and the check of an export.
pub mod ledger {
    pub use crate::formats::ledger::*;

    #[doc(hidden)]
    pub use self::{LeaseTimes as Times, RetryVram as Room};
}

/// Resolved plans, with the readers that make them.
pub mod plan {
    pub use crate::formats::plan::*;
    pub use crate::readers::{
        LoadedPlan, Options, PlanError, SnapshotSource, document, follow_ups, hydra, inline,
        marionette, needs_in_other_jobs, parse_patch, resolve, resolve_packed, schema,
    };

    /// A campaign's harness, with the reader of a campaign's file.
    pub mod campaign {
        pub use crate::formats::campaign::{
            Harness, MEMORY_METRIC, SEED_VARIABLES, matcher, trial_cells,
        };
        pub use crate::readers::campaign::{BudgetFields, CampaignFile, MetricFields, read};
    }

    /// A roles file as the pool stores it.
    pub mod roles {
        pub use crate::formats::role::{Experiment, PROMPT_BYTES, Role, Roles};
    }

    /// The reader of W&B sweep files, with what a resolved plan keeps of one.
    pub mod wandb {
        pub use crate::formats::plan::Launch;
        pub use crate::readers::wandb::released::{Hyperband, MetricFields, SweepFile};
        pub use crate::readers::wandb::{is_sweep, parse};
    }

    #[doc(hidden)]
    pub use self::{
        CheckError as Flaw, LoadedPlan as Loaded, Resources as Ask, SnapshotSource as Code,
    };
}

/// The record of one attempt.
pub mod receipt {
    pub use crate::formats::receipt::*;

    #[doc(hidden)]
    pub use self::KeptFiles as Kept;
}

/// The formats of an agent's turn, with the reader of its answer.
pub mod role {
    pub use crate::formats::role::*;
    pub use crate::readers::answer::{last_object, self_reported_metrics};
    pub use crate::util::text::is_same_text;

    #[doc(hidden)]
    pub use self::{ConstraintStatus as Standing, TaskDecision as Finding};
}

/// What the queue knows of a study or a campaign.
pub mod steering {
    pub use crate::formats::steering::*;

    #[doc(hidden)]
    pub use self::{DriverPhase as Course, DriverStatus as Steering};
}

/// A study's formats, with the reader of its Markdown files.
pub mod study {
    pub use crate::formats::study::*;

    /// The reader of a study's Markdown files, with the criteria that it finds there.
    pub mod documents {
        pub use crate::formats::study::{Criterion, Op};
        pub use crate::readers::study::*;
    }

    #[doc(hidden)]
    pub use self::{CriterionResult as Checked, JudgeVerdict as Said};
}

/// The messages between workers and the coordinator.
pub mod wire {
    pub use crate::formats::wire::*;

    #[doc(hidden)]
    pub use self::{LeaseRenewal as Hold, ShellEnv as Shell};
}

#[doc(hidden)]
impl campaign::Harness {
    pub fn rig(&self, hash: crate::Hash) -> campaign::HarnessSummary {
        self.summary(hash)
    }

    pub fn guard(&self) -> impl Fn(&str) -> bool {
        self.is_protected()
    }
}

#[doc(hidden)]
impl role::Roles {
    pub fn check_cast(&self, tasks: &[role::Task]) -> Result<(), plan::PlanError> {
        self.check_players(tasks)
    }
}
