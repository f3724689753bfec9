//! Overviews of a whole job, for the dashboard and for Prometheus.

use std::collections::BTreeMap;

use muster_proto::api::{Counts, RunningUnit, UnitState};
use muster_proto::ledger::LeaseTimes;
use muster_proto::views::{AttemptRow, Ending, Node, Progress};
use muster_proto::{Timestamp, limits};

use super::{Block, Job, LeaseRecord, UnitIndex};

impl Job {
    /// Returns the nodes of the job's dependency graph, from position `from` on. Earlier nodes
    /// never change, except that they may gain needs on follow-ups, and values that a search has drawn.
    pub fn graph(&self, from: usize) -> Vec<Node> {
        let node = |block: &Block| Node {
            id: block.source().id.clone(),
            kind: block.source().spec.kind.clone(),
            needs: block
                .needs
                .iter()
                .copied()
                .chain(block.emitter.map(|it| self.unit(it).block))
                .collect(),
            each: block.each,
            first_cell: block.first_cell(),
            cells: self.cells_with_draws(block),
        };
        self.blocks.iter().skip(from).map(node).collect()
    }

    /// Returns the states of all units, run-length encoded, and the attempts that are running.
    pub fn progress(&self, now: Timestamp) -> Progress {
        let runs = self.units.chunk_by(|a, b| a.state == b.state);
        let row = |(&index, leased): (&UnitIndex, &LeaseRecord)| {
            let lease = leased.lease.clone();
            let LeaseTimes {
                waited_ms,
                leased_ms,
            } = leased.times(now);
            let unit = self.unit_name(index);
            let worker = Some(lease.worker);
            let start = leased.at.as_millisecond();
            let metrics = Default::default();
            AttemptRow(
                unit,
                lease.attempt,
                worker,
                lease.gpus,
                start,
                leased_ms,
                waited_ms,
                Ending::Running,
                metrics,
                None,
            )
        };
        Progress {
            now,
            states: runs.map(|run| (run[0].state, run.len() as u32)).collect(),
            running: self.leases.iter().map(row).collect(),
        }
    }

    /// Returns the first of its running units, without their metrics, which the queue does not know.
    pub fn running_units(&self) -> Vec<RunningUnit> {
        self.leases
            .iter()
            .filter(|(index, _)| self.unit_state(**index) == UnitState::Running)
            .take(limits::RUNNING_UNITS_LISTED)
            .map(|(&index, leased)| RunningUnit {
                unit: self.unit_name(index),
                attempt: leased.lease.attempt,
                worker: leased.lease.worker.clone(),
                nodes: leased.lease.workers_of_nodes(),
                params: self.params(index),
                step: None,
                metrics: Default::default(),
            })
            .collect()
    }

    /// Adds its units to `counts`, by type.
    pub fn add_counts_by_type<'a>(&'a self, counts: &mut BTreeMap<&'a str, Counts>) {
        // Only `retry --set` gives the cells of one matrix different types.
        if self.has_patched_specs {
            for index in self.unit_indexes() {
                counts.entry(&self.spec(index).kind).or_default()[self.unit_state(index)] += 1;
            }
            return;
        }
        for block in &self.blocks {
            *counts.entry(&block.source().spec.kind).or_default() += block.counts;
        }
    }
}
