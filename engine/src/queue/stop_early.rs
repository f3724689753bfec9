//! Stops the weak cells of a matrix early, by asynchronous successive halving.
//!
//! Cells are compared at certain steps, called rungs. A cell goes on only if it is in the best `1/eta` of the cells
//! that have reached that rung so far, so no cell ever waits for another.

use muster_proto::ledger::Event;
use muster_proto::plan::StopEarly;
use muster_proto::receipt::Receipt;
use muster_proto::wire::Rung;
use muster_proto::{JobId, text};

use super::{Queue, UnitIndex};

impl Queue {
    /// Records the rungs that an attempt has newly reached. One that has ended cannot be stopped.
    pub(super) fn record_rungs(
        &mut self,
        id: JobId,
        index: UnitIndex,
        rungs: &[Rung],
        is_running: bool,
    ) {
        for &Rung { step, value } in rungs {
            let job = self.loaded(id);
            let leased = &job.leases[&index];
            let Some(rule) = leased
                .spec
                .stop_early
                .as_ref()
                .filter(|_| leased.stop_cause.is_none())
            else {
                return;
            };
            let others = job.matrix_of(index).measured().rungs.get(&step);
            if !rule.rungs.contains(&step)
                || others.is_some_and(|others| others.contains_key(&index))
            {
                continue;
            }
            let others: Vec<f64> = others
                .into_iter()
                .flat_map(|others| others.values())
                .map(|other| other.0)
                .collect();
            let stop = is_running
                .then(|| reason_to_stop(rule, Rung { step, value }, &others))
                .flatten();
            self.emit(Event::RungReached {
                job: id,
                unit: job.unit_name(index),
                step,
                value,
                stop,
            });
        }
    }

    /// The reason to hold a job whose first finished cell never reported the metric that `stop_early` goes by.
    pub(super) fn missing_metric(
        &self,
        id: JobId,
        index: UnitIndex,
        receipt: &Receipt,
    ) -> Option<String> {
        let job = self.loaded(id);
        let rule = job.spec(index).stop_early.as_ref()?;
        let counts = job.matrix_of(index).counts;
        let is_first =
            counts.done + counts.skipped == 0 && job.held.is_none() && counts.pending > 0;
        (is_first && !receipt.metrics.contains_key(&rule.metric)).then(|| {
            let reported = if receipt.metrics.is_empty() {
                "no metric".to_owned()
            } else {
                text::some_of(receipt.metrics.keys(), 8)
            };
            format!(
                "{} finished without `{}`, on which early stopping depends; it reported {reported}",
                receipt.unit, rule.metric
            )
        })
    }
}

fn reason_to_stop(rule: &StopEarly, Rung { step, value }: Rung, others: &[f64]) -> Option<String> {
    let found = format!("stopped early at step {step}: {}={value}", rule.metric);
    let Some(value) = value.finite() else {
        return Some(found);
    };
    let better = others
        .iter()
        .filter(|other| other.is_finite() && rule.goal.beats(**other, value))
        .count();
    let cells = others.len() + 1;
    (better >= cells.div_ceil(rule.eta as usize))
        .then(|| format!("{found} ranked {} of {cells}", better + 1))
}
