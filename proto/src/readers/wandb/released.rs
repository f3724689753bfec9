//! The shapes of a sweep file that an earlier release made public. They stay, so that programs which
//! name them still compile. The reader in this folder accepts more than they describe, and does not use them.

use crate::formats::plan::Goal;
use crate::readers::document::Node;
use crate::readers::fields::{Positive, fields};

fields! {
    #[doc(hidden)]
    SweepFile [] {
        program: String,
        name: String,
        method: String,
        metric: MetricFields,
        parameters: Node,
        early_terminate: Hyperband,
        command: Vec<String>,
        run_cap: Positive,
        entity: Node,
        project: Node,
        description: Node,
    }
}

fields! {
    #[doc(hidden)]
    MetricFields [] {
        name: String,
        goal: Goal,
        target: f64,
        impute: Node,
        imputewhilerunning: Node,
    }
}

fields! {
    #[doc(hidden)]
    Hyperband [] {
        r#type: String,
        min_iter: Positive,
        max_iter: Positive,
        s: Positive,
        eta: f64,
        strict: bool,
    }
}
