//! Estimates how long a running job has left.
//!
//! The cells of one matrix are taken to be alike, and nothing else is. So a unit is estimated only once a cell of its
//! own matrix has finished. The others are counted as unknown, which makes the estimate a lower bound.
//!
//! Each running unit holds a lane. Pending units are dealt to the lanes of the units that ask for the same resources,
//! so the job is taken to keep the share of the pool that it has now. The job ends when its last lane does.
//! No decision depends on the estimate.

use std::collections::BTreeMap;

use muster_proto::JobId;
use muster_proto::api::{TimeLeft, UnitState};
use muster_proto::plan::When;
use muster_proto::wire::Progress;

use super::job::{Block, LeaseRecord};
use super::{Job, Queue, UnitIndex};

/// A run of fewer steps than this is not measured by them. They may be a first and a last report.
const FEWEST_STEPS: u64 = 10;

/// The step at which the finished cells of a matrix have ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FinalStep {
    Always(u64),
    /// They have ended at different steps, or at none. So a step does not tell how far a cell has come.
    Varies,
}

/// The estimates of the running cells of one matrix, in milliseconds.
#[derive(Default)]
struct Projections {
    count: u32,
    total_ms: f64,
}

/// When each lane of one resource request becomes free, in milliseconds from now.
#[derive(Default)]
struct Lanes(Vec<f64>);

impl Lanes {
    /// Deals `count` units of equal length to the lanes, with the odd ones going to those that are free first.
    fn deal(&mut self, count: u32, each_ms: f64) {
        if self.0.is_empty() {
            self.0.push(0.0);
        }
        self.0.sort_by(f64::total_cmp);
        // A lane that is busy past the time at which the others get through all the work takes none of it.
        let mut open = self.0.len();
        let mut shared_ms = self.0.iter().sum::<f64>() + f64::from(count) * each_ms;
        while open > 1 && self.0[open - 1] > shared_ms / open as f64 {
            open -= 1;
            shared_ms -= self.0[open];
        }
        let level_ms = shared_ms / open as f64;
        let mut left = count as usize;
        for free_at in &mut self.0[..open] {
            let whole = (((level_ms - *free_at) / each_ms) as usize).min(left);
            *free_at += whole as f64 * each_ms;
            left -= whole;
        }
        self.0.sort_by(f64::total_cmp);
        for free_at in self.0.iter_mut().take(left) {
            *free_at += each_ms;
        }
    }
}

impl Queue {
    /// Remembers the step at which a unit has finished.
    pub(super) fn note_final_step(&mut self, job: JobId, index: UnitIndex, step: Option<u64>) {
        let matrix = self.loaded(job).block_of(index).matrix;
        let ended = match step {
            Some(step) if step >= FEWEST_STEPS => FinalStep::Always(step),
            _ => FinalStep::Varies,
        };
        let of_job = self.final_steps.entry(job).or_default();
        let known = of_job.entry(matrix).or_insert(ended);
        if *known != ended {
            *known = FinalStep::Varies;
        }
    }

    /// Estimates the time that a job has left. There is no estimate if nothing of the job runs, if it is held, if a
    /// driver may add any number of units, or if no unfinished unit can be estimated.
    pub(super) fn time_left(&self, job: &Job) -> Option<TimeLeft> {
        if job.counts.running == 0 || job.held.is_some() || job.adds_own_units() {
            return None;
        }
        let mut lanes: BTreeMap<u32, Lanes> = BTreeMap::new();
        let mut projections: BTreeMap<u32, Projections> = BTreeMap::new();
        let mut known_units = 0;
        let mut unknown_units = 0;
        for (&index, leased) in &job.leases {
            if job.unit_state(index) != UnitState::Running {
                continue;
            }
            let worked_ms = leased.worked_ms(self.now.wall) as f64;
            let left_ms = self.left_of_attempt(job, index, leased, worked_ms);
            let of_shape = lanes.entry(job.class(index).shape).or_default();
            of_shape.0.push(left_ms.unwrap_or_default());
            let Some(left_ms) = left_ms else {
                unknown_units += 1;
                continue;
            };
            known_units += 1;
            let of_matrix = projections.entry(job.block_of(index).matrix).or_default();
            of_matrix.count += 1;
            of_matrix.total_ms += worked_ms + left_ms;
        }
        for block in &job.blocks {
            let waiting = cells_to_run(job, block);
            let matrix = &job.blocks[block.matrix as usize];
            if matrix.measured().recent_run_ms.is_empty() {
                unknown_units += waiting;
            } else if let Some(first) = block.unit_indexes().next().filter(|_| waiting > 0) {
                known_units += waiting;
                let each_ms = usual_ms(matrix, projections.get(&block.matrix));
                let of_shape = lanes.entry(job.class(first).shape).or_default();
                of_shape.deal(waiting, each_ms);
            }
        }
        let ends = lanes.values().flat_map(|lanes| &lanes.0);
        let ms = ends.copied().fold(0.0, f64::max).round() as u64;
        (known_units > 0).then_some(TimeLeft { ms, unknown_units })
    }

    /// Estimates the milliseconds that a running attempt has left: by its steps if they tell, and otherwise by the
    /// finished cells that took longer than it has so far.
    pub(super) fn left_of_attempt(
        &self,
        job: &Job,
        index: UnitIndex,
        leased: &LeaseRecord,
        worked_ms: f64,
    ) -> Option<f64> {
        let progress = self.tracked_leases[&leased.lease.token].progress;
        if leased.stop_cause.is_some() || progress.is_some_and(|progress| progress.has_succeeded) {
            return Some(0.0);
        }
        let matrix = job.matrix_of(index);
        let run_ms = || matrix.measured().recent_run_ms.iter().map(|&ms| ms as f64);
        let usual_ms = mean(run_ms())?;
        let final_step = self
            .final_steps
            .get(&job.id)
            .and_then(|steps| steps.get(&matrix.matrix));
        if let Some(&FinalStep::Always(last)) = final_step
            && let Some(Progress {
                step: Some(step),
                ran_ms,
                ..
            }) = progress
            && (1..=last).contains(&step)
        {
            let ran_ms = (leased.head_start_ms + ran_ms) as f64;
            return Some(left_by_steps(step as f64 / last as f64, ran_ms, usual_ms));
        }
        let longer = run_ms().filter(|&ms| ms > worked_ms);
        // Equal runs differ a little, so one that is just overdue is about to end. Of a later one, nothing is known.
        let is_just_overdue = run_ms().any(|ms| worked_ms < ms * 1.1 + 2_000.0);
        mean(longer.map(|ms| ms - worked_ms)).or(is_just_overdue.then_some(0.0))
    }
}

/// Estimates what is left of a run that has done `fraction` of its steps. Its own pace includes its start-up, which
/// at first is most of its time. So that pace gains weight as the run goes on, and counts alone from half way.
fn left_by_steps(fraction: f64, ran_ms: f64, usual_ms: f64) -> f64 {
    let weight = (2.0 * fraction).min(1.0);
    let whole_ms = weight * ran_ms / fraction + (1.0 - weight) * usual_ms;
    (1.0 - fraction) * whole_ms
}

/// Returns how long a pending cell will take. The running cells count too, because the quick ones finish first.
fn usual_ms(matrix: &Block, running: Option<&Projections>) -> f64 {
    let mut count = matrix.measured().recent_run_ms.len() as f64;
    let mut total_ms = matrix.measured().recent_run_ms.iter().sum::<u64>() as f64;
    if let Some(running) = running {
        count += f64::from(running.count);
        total_ms += running.total_ms;
    }
    (total_ms / count).max(1.0)
}

/// Counts the pending units of a block, without the cells that follow one which has gone wrong and so never start.
fn cells_to_run(job: &Job, block: &Block) -> u32 {
    let Some(leader) = block.each.filter(|_| block.source().when == When::Done) else {
        return block.counts.pending;
    };
    let leaders = job.blocks[leader as usize].counts;
    let stranded = leaders.failed + leaders.blocked + leaders.cancelled;
    block.counts.pending.saturating_sub(stranded)
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let values: Vec<f64> = values.collect();
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dealing_in_bulk_ends_when_dealing_one_by_one_does() {
        for busy in [vec![0.0], vec![3.0, 3.0, 3.0], vec![1.0, 95.0, 12.0, 7.0]] {
            let mut one_by_one = busy.clone();
            for count in 1..60 {
                one_by_one.sort_by(f64::total_cmp);
                one_by_one[0] += 10.0;
                one_by_one.sort_by(f64::total_cmp);
                let mut lanes = Lanes(busy.clone());
                lanes.deal(count, 10.0);
                lanes.0.sort_by(f64::total_cmp);
                assert_eq!(lanes.0, one_by_one, "{count} units after {busy:?}");
            }
        }
    }
}
