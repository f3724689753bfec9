//! A change to some of a unit's settings, as `retry --set` sends it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Aggregate, Command, GpuIds, Spec, Vram};
use crate::Hash;
use crate::formats::is_default;

/// The settings that `retry --set` changes. A field that is absent leaves the unit's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Patch {
    /// A new type.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// A new command.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<Command>,
    /// A new container image.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// Environment variables that are added to the unit's own.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// A new list of the variables that come from the worker.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Option<BTreeSet<String>>,
    /// A new number of slots.
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Option<u32>,
    /// A new promise and limit of memory.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_mib: Option<u64>,
    /// A new number of GPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: Option<u32>,
    /// A new share of each GPU. Without `gpus`, a share gives the unit at least one GPU.
    #[serde(skip_serializing_if = "is_default")]
    pub vram: Option<Vram>,
    /// A new set of labels that the worker must have.
    #[serde(skip_serializing_if = "is_default")]
    pub requires: Option<BTreeMap<String, Vec<String>>>,
    /// A new list of the data sets that it reads.
    #[serde(skip_serializing_if = "is_default")]
    pub data: Option<BTreeSet<String>>,
    /// The content of each of those that the pool stores. The coordinator fills this in.
    #[serde(skip_serializing_if = "is_default")]
    pub stored_data: BTreeMap<String, Hash>,
    /// A new time limit for one attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    /// A new number of retries.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: Option<u16>,
    /// A new priority.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    /// Whether the unit can now be pre-empted.
    #[serde(skip_serializing_if = "is_default")]
    pub preemptible: Option<bool>,
    /// New globs of the artifacts. An empty list keeps nothing of the working folder.
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Option<Vec<String>>,
    /// Whether metrics are now taken from trackers and frameworks.
    #[serde(skip_serializing_if = "is_default")]
    pub capture: Option<bool>,
    /// Choices of the value that stands for a metric, which are added to the unit's own.
    #[serde(skip_serializing_if = "is_default")]
    pub summary: BTreeMap<String, Aggregate>,
    /// A new folder to hand to the next attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint: Option<String>,
    /// Whether a failure of any line, or of any part of a pipe, now fails the unit.
    #[serde(skip_serializing_if = "is_default")]
    pub strict: Option<bool>,
    /// A new time between TERM and KILL.
    #[serde(skip_serializing_if = "is_default")]
    pub grace_ms: Option<u64>,
    /// A new way to name GPUs in `CUDA_VISIBLE_DEVICES`.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_ids: Option<GpuIds>,
}

impl Patch {
    /// Writes the settings that are given over those of `spec`.
    pub fn apply(&self, spec: &mut Spec) {
        fn set<T: Clone>(field: &mut T, value: &Option<T>) {
            if let Some(value) = value {
                field.clone_from(value);
            }
        }
        set(&mut spec.kind, &self.kind);
        set(&mut spec.run, &self.run);
        spec.image = self.image.clone().or(spec.image.take());
        spec.env.extend(self.env.clone());
        set(&mut spec.secrets, &self.secrets);
        set(&mut spec.ask.cpus, &self.cpus);
        set(&mut spec.ask.memory_mib, &self.memory_mib);
        set(&mut spec.ask.gpus, &self.gpus);
        set(&mut spec.ask.vram, &self.vram);
        if self.gpus.is_none() && self.vram.is_some_and(|vram| vram != Vram::Whole) {
            spec.ask.gpus = spec.ask.gpus.max(1);
        }
        set(&mut spec.ask.requires, &self.requires);
        set(&mut spec.ask.data, &self.data);
        if self.data.is_some() {
            spec.ask.stored_data.clone_from(&self.stored_data);
        }
        spec.timeout_ms = self.timeout_ms.or(spec.timeout_ms);
        set(&mut spec.retries, &self.retries);
        set(&mut spec.priority, &self.priority);
        set(&mut spec.preemptible, &self.preemptible);
        set(&mut spec.outputs, &self.outputs);
        set(
            &mut spec.no_outputs,
            &self.outputs.as_ref().map(Vec::is_empty),
        );
        set(&mut spec.capture, &self.capture);
        spec.summary.extend(self.summary.clone());
        spec.checkpoint = self.checkpoint.clone().or(spec.checkpoint.take());
        set(&mut spec.strict, &self.strict);
        spec.grace_ms = self.grace_ms.or(spec.grace_ms);
        set(&mut spec.gpu_ids, &self.gpu_ids);
    }
}
