//! The short paths at the top of the crate, and the names that earlier releases gave to its items.
//!
//! Nothing is defined here. When a public item moves or is renamed, its old path gets a line in
//! this file. `tests/formats/released_paths.rs` checks that none is lost.

pub use crate::formats::{
    access, api, attention, features, files, ids, invite, ledger, limits, log, machine, receipt,
    refusal, series, steering, subjects, trace, views, wire,
};
pub use crate::util::{credentials, disk, text};

/// A campaign's formats, with the reader of other tools' logs.
pub mod campaign {
    pub use crate::formats::campaign::*;
    pub use crate::readers::history;
}

/// Resolved plans, with the readers that make them.
pub mod plan {
    pub use crate::formats::plan::*;
    pub use crate::readers::{
        Code, Loaded, Options, PlanError, document, follow_ups, hydra, inline, marionette,
        parse_patch, resolve, schema,
    };

    /// A campaign's harness, with the reader of a campaign's file.
    pub mod campaign {
        pub use crate::formats::campaign::{
            Harness, MEMORY_METRIC, SEED_VARIABLES, matcher, trial_cells,
        };
        pub use crate::readers::campaign::read;
    }

    /// A roles file as the pool stores it.
    pub mod roles {
        pub use crate::formats::role::{Experiment, PROMPT_BYTES, Role, Roles};
    }

    /// The reader of W&B sweep files, with what a resolved plan keeps of one.
    pub mod wandb {
        pub use crate::formats::plan::Launch;
        pub use crate::readers::wandb::{is_sweep, parse};
    }
}

/// The formats of an agent's turn, with the reader of its answer.
pub mod role {
    pub use crate::formats::role::*;
    pub use crate::readers::answer::last_object;
    pub use crate::util::text::is_same_text;
}

/// A study's formats, with the reader of its Markdown files.
pub mod study {
    pub use crate::formats::study::*;

    /// The reader of a study's Markdown files, with the criteria that it finds there.
    pub mod documents {
        pub use crate::formats::study::{Criterion, Op};
        pub use crate::readers::study::*;
    }
}
