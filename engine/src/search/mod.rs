//! The driver of an adaptive search, which gives values to the cells of one matrix as results arrive.
//!
//! The job is otherwise an ordinary one, whose units fail, are retried and are cancelled as in any
//! other. Each move reads the results afresh from the receipts, so a cell that is retried counts
//! with its newest result. All else that the driver remembers is in its job's newest move.

mod confirm;
mod parzen;
mod results;
mod sampler;
mod scale;

use std::collections::BTreeSet;

use muster_proto::api::{JobStatus, UnitState};
use muster_proto::files::to_json;
use muster_proto::search::{Draw, Search, SearchMove, SearchSummary, Skip};
use muster_proto::steering::{DriverPhase, DriverStatus};
use muster_proto::{Hash, Refusal, Timestamp, text};
use serde::{Deserialize, Serialize};

use crate::JobStorage;
use crate::driver::Driver;
use crate::queue::{Job, JobUpdate};
use results::Results;
pub use sampler::{Sampler, Standing, Trial};

type Result<T> = std::result::Result<T, Refusal>;

/// If so many cells have failed and none has a result, the program is likely to be broken.
const FAILURES_TO_HOLD: usize = 10;

/// The driver of a job that has a search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchDriver;

/// Returns the move with which a search begins to wait for results. `keeps` is a stored empty tree.
pub(crate) fn first_move(search: &Search, keeps: Hash) -> JobUpdate {
    let made = SearchMove {
        summary: SearchSummary {
            unit: search.unit.clone(),
            ..SearchSummary::default()
        },
        ..SearchMove::default()
    };
    update(made, Hash::ZERO, 0, keeps)
}

/// Makes the update that follows the move whose state was `before`.
fn update(made: SearchMove, before: Hash, seen: u64, keeps: Hash) -> JobUpdate {
    let skipped = |skip: &Skip| format!("the rest of {} is skipped: {}", skip.unit, skip.reason);
    JobUpdate {
        plans: Vec::new(),
        notes: made.skips.iter().map(skipped).collect(),
        steering: DriverStatus {
            course: DriverPhase::Searching,
            state: Hash::of(&to_json(&(before, &made))),
            counts: None,
            study: None,
            campaign: None,
            director: None,
            search: Some(made),
            seen,
            wake_at: None,
        },
        keeps,
        cancels: Vec::new(),
    }
}

/// A move that is being worked out.
struct Move<'a> {
    job: &'a Job,
    search: &'a Search,
    before: Hash,
    made: SearchMove,
}

impl<'a> Move<'a> {
    fn new(job: &'a Job) -> Result<Move<'a>> {
        let begin = || {
            let newest = job.steering.as_ref()?;
            let earlier = newest.search.as_ref()?;
            Some(Move {
                job,
                search: job.plan.search.as_deref()?,
                before: newest.state,
                made: SearchMove {
                    has_warned: earlier.has_warned,
                    summary: earlier.summary.clone(),
                    ..SearchMove::default()
                },
            })
        };
        begin().ok_or_else(|| {
            Refusal::wrong_state(format!("{} has no search", job.id), "submit it again")
        })
    }

    fn finish(self, storage: &mut dyn JobStorage) -> JobUpdate {
        let keeps = storage.put_list(&BTreeSet::new());
        update(self.made, self.before, self.job.steered_ends, keeps)
    }

    /// Ends the search, holds it, or draws its next cell.
    fn decide(&mut self, results: &Results) {
        let has_cells_left = results.count(UnitState::Pending) > 0;
        if !has_cells_left || self.made.summary.reason.is_some() {
            return;
        }
        if let Some(reason) = self.reached_target(results) {
            self.end(reason, true);
        } else if let Some(reason) = self.lack_of_results(results) {
            self.made.has_warned = true;
            self.made.hold = Some(reason);
        } else if self.job.held.is_none() {
            self.draw(results);
        }
    }

    fn reached_target(&self, results: &Results) -> Option<String> {
        let target = self.search.target?;
        let best = self.made.summary.leaders.first()?;
        (!results.objective.goal.beats(target, best.value)).then(|| {
            format!(
                "{} has reached the target of {}",
                best.unit,
                text::figure(target)
            )
        })
    }

    /// Says why the job should wait for a person, if there is nothing to draw by.
    fn lack_of_results(&self, results: &Results) -> Option<String> {
        let draws_cells = !self.search.space.dimensions.is_empty();
        if !draws_cells || self.made.has_warned || results.has_the_metric() {
            return None;
        }
        let failed = results.count(UnitState::Failed);
        results.describe_missing_metric(self.job).or_else(|| {
            (failed >= FAILURES_TO_HOLD).then(|| {
                format!("{failed} cells have failed and none is done, so the search has nothing to go by")
            })
        })
    }

    fn draw(&mut self, results: &Results) {
        let Some(cell) = self.job.next_cell_to_draw() else {
            return;
        };
        let space = &self.search.space;
        match Sampler::new(space, self.search.seed).draw(&results.trials(self.job)) {
            Some(point) => self.made.draws.push(Draw {
                unit: self.job.unit_name(cell),
                params: space.params(point),
            }),
            None => self.end("every point of the matrix has been drawn".to_owned(), false),
        }
    }

    fn end(&mut self, reason: String, with_drawn: bool) {
        self.made.summary.reason = Some(reason.clone());
        self.made.skips.push(Skip {
            unit: self.search.unit.clone(),
            with_drawn,
            reason,
        });
    }
}

impl Driver for SearchDriver {
    fn advance(&self, job: &Job, storage: &mut dyn JobStorage, _: Timestamp) -> Result<JobUpdate> {
        let mut next = Move::new(job)?;
        let search = next.search;
        let results = Results::read(job, &search.unit, &search.objective, storage)?;
        if !next.made.summary.confirms {
            next.made.summary.leaders = results.leaders(job, 1);
        }
        next.decide(&results);
        if let Some(confirm) = &search.confirm {
            let runs = Results::read(job, &confirm.unit, &search.objective, storage)?;
            next.confirm(confirm, &results, &runs);
        }
        Ok(next.finish(storage))
    }

    /// A search is held where other drivers are blocked, so `muster resume` tries its move again.
    fn block(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        _: Timestamp,
        cause: &Refusal,
    ) -> Result<JobUpdate> {
        let mut next = Move::new(job)?;
        next.made.hold = Some(format!("the search cannot go on: {cause}"));
        Ok(next.finish(storage))
    }

    fn unblock(&self, _: &Job, _: &mut dyn JobStorage, _: Timestamp) -> Result<Option<JobUpdate>> {
        Ok(None)
    }

    fn describe(&self, newest: &DriverStatus, status: &mut JobStatus) {
        status.search = newest.search.as_ref().map(|made| made.summary.clone());
    }
}
