//! What goes into an attempt: the results of the units that it needs, and the fingerprint by which
//! `reuse` recognises the same work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Metrics;
use crate::formats::files::{Artifacts, to_json};
use crate::formats::plan::{Params, Setup, Spec};
use crate::{Hash, WorkerName};

/// One needed unit, as the unit that needs it receives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// The needed unit's name.
    pub unit: String,
    /// Its folder in `$MUSTER_IN`.
    pub folder: String,
    /// The state in which it ended.
    pub state: crate::formats::api::UnitState,
    /// The parameters of its cell.
    pub params: Params,
    /// The metrics of its receipt.
    pub metrics: Metrics,
    /// Its artifacts.
    pub files: Artifacts,
    /// The worker that holds its bulky files.
    pub worker: Option<WorkerName>,
}

/// A hash of all that decides what an attempt computes. `reuse` looks receipts up by it, so what
/// only decides where and when a unit runs is left out.
pub fn fingerprint(
    spec: &Spec,
    params: &Params,
    snapshot: Option<Hash>,
    setup: Option<&Setup>,
    inputs: &[Input],
) -> Hash {
    let inputs: Vec<_> = inputs
        .iter()
        .map(|it| (&it.folder, it.state, &it.params, &it.metrics, &it.files))
        .collect();
    let params: BTreeMap<_, _> = params.iter().collect();
    let collected = (&spec.outputs, &spec.bulky, &spec.metrics);
    let command = (
        &spec.run,
        &spec.env,
        &spec.wandb,
        spec.ask.gpus,
        &spec.ask.data,
    );
    let mut described = to_json(&(command, collected, params, snapshot, setup, inputs));
    // These fields count only where they are used, so that a unit without them matches older receipts.
    if !spec.capture || spec.strict || spec.checkpoint.is_some() || !spec.summary.is_empty() {
        described.extend(to_json(&(
            spec.capture,
            spec.strict,
            &spec.checkpoint,
            &spec.summary,
        )));
    }
    if !spec.ask.stored_data.is_empty() {
        described.extend(to_json(&spec.ask.stored_data));
    }
    if let Some(image) = &spec.image {
        described.extend(to_json(&("image", image)));
    }
    if spec.ask.is_multi_node() {
        described.extend(to_json(&("nodes", spec.ask.nodes)));
    }
    // What a person did in a terminal must not stand in for a run of its command alone.
    if spec.interactive {
        described.extend(b"interactive");
    }
    Hash::of(&described)
}
