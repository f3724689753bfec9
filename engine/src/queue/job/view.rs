//! Read-only queries on a job: its state and status, and the inputs and receipts of its units.

use muster_proto::api::{JobState, JobStatus, Recipe, UnitRow, UnitState};
use muster_proto::attention::OpenReview;
use muster_proto::ledger::Event;
use muster_proto::plan::{Outline, Params, PlanFileCopy, Setup};
use muster_proto::steering::DriverPhase;
use muster_proto::{Hash, Refusal, Timestamp, Token, text};

use super::{Job, Source, StopCause, UnitIndex, satisfies};

/// A unit whose results another receives.
#[derive(Clone, Debug)]
pub struct Needed {
    /// The unit's name.
    pub unit: String,
    /// Its folder in `$MUSTER_IN`.
    pub folder: String,
    /// The unit's current state.
    pub state: UnitState,
    /// The unit's matrix parameters.
    pub params: Params,
    /// The event with its newest receipt.
    pub receipt: Option<u64>,
    /// Whether `gc` has dropped its artifacts.
    pub dropped: bool,
}

impl Job {
    /// Returns the job's overall state, which follows from its units and from its driver.
    pub fn state(&self) -> JobState {
        if self.counts.running > 0 {
            return JobState::Running;
        }
        let waiting_for_old_attempt = || {
            self.leases
                .keys()
                .any(|&index| self.unit(index).state == UnitState::Pending)
        };
        let could_start = !(self.ready.is_empty() && self.awaiting_reuse_check.is_empty())
            || waiting_for_old_attempt()
            || self.waits_for_running_job()
            || self.has_cell_to_draw();
        let search_is_due = self.plan.search.is_some() && self.is_due();
        let phase = self.driver_phase().filter(|_| self.adds_own_units());
        if (could_start && self.held.is_none()) || search_is_due {
            JobState::Running
        } else if self.cancelled {
            JobState::Cancelled
        } else if let Some(course) = phase.filter(|_| !could_start) {
            match course {
                DriverPhase::Ended => JobState::Done,
                _ if course == DriverPhase::Blocked || self.held.is_some() => JobState::Blocked,
                _ => JobState::Running,
            }
        } else if could_start || self.counts.blocked > 0 {
            JobState::Blocked
        } else if self.counts.failed > 0 {
            JobState::Failed
        } else if self.counts.pending > 0 && self.stalled_imports().next().is_some() {
            JobState::Blocked
        } else if self.counts.cancelled > 0 {
            JobState::Cancelled
        } else {
            JobState::Done
        }
    }

    /// The event to emit for a job that was running, if it no longer is.
    pub(in crate::queue) fn settled_event(&self, now: Timestamp) -> Option<Event> {
        let state = self.state();
        let moved_ms = super::millis_since(self.moving_since?.as_millisecond(), now);
        (state != JobState::Running).then_some(Event::JobSettled {
            job: self.id,
            state,
            round: self.rounds + 1,
            moved_ms,
        })
    }

    /// Returns the job's status, without the notes that depend on the pool's workers.
    pub fn status(&self) -> JobStatus {
        let reviews = self.open_reviews();
        let ask = |OpenReview { unit, review }: &OpenReview| {
            format!(
                "{unit} waits for a review: {}; `muster answer {} {unit} continue` or `abort`",
                text::clip(&review.message, 300),
                self.id
            )
        };
        let asking: Vec<String> = reviews.iter().map(ask).collect();
        let mut status = JobStatus {
            job: self.id,
            name: self.name.clone(),
            owner: self.owner.clone(),
            trace: self.trace,
            time_left: None,
            state: self.state(),
            counts: self.counts,
            study: None,
            campaign: None,
            search: None,
            groups: self.groups.clone(),
            submitted: self.submitted,
            updated: self.updated,
            held: self.held.clone(),
            stopping: self
                .leases
                .values()
                .filter(|leased| leased.stop_cause == Some(StopCause::Cancelled))
                .count() as u32,
            snapshot: self.snapshots.last().copied().flatten(),
            folder: self.folder.clone(),
            objective: self.plan.objective.clone(),
            notes: self
                .notes_on_results()
                .into_iter()
                .chain(self.notify_failure.clone())
                .chain(self.stalled_imports().take(5))
                .chain(asking)
                .collect(),
            reviews,
        };
        if let (Some(driver), Some(newest)) = (&self.driver, &self.steering) {
            driver.describe(newest, &mut status);
        }
        status
    }

    /// Returns the first 20 requests for a review that wait for an answer.
    fn open_reviews(&self) -> Vec<OpenReview> {
        let mut reviews = Vec::new();
        for (&index, leased) in &self.leases {
            if reviews.len() == 20 {
                break;
            }
            if let Some((review, _)) = &leased.open_review
                && leased.stop_cause.is_none()
            {
                reviews.push(OpenReview {
                    unit: self.unit_name(index),
                    review: review.clone(),
                });
            }
        }
        reviews
    }

    /// Returns the units that `name` stands for, or all units if there is no name.
    pub fn selection(&self, name: Option<&str>) -> Result<Vec<UnitIndex>, Refusal> {
        Ok(match name {
            Some(name) => self.select(name)?.collect(),
            None => self.unit_indexes().collect(),
        })
    }

    pub(in crate::queue) fn returns_on_retry(&self, index: UnitIndex, cancelled: bool) -> bool {
        match self.unit(index).state {
            UnitState::Failed | UnitState::Blocked => !self.is_steered(index),
            state => cancelled && state == UnitState::Cancelled,
        }
    }

    /// Returns the id and the cells of each entry of the job, against which added plans are
    /// checked.
    pub fn outlines(&self) -> Vec<Outline> {
        self.blocks
            .iter()
            .filter(|block| block.first_cell() == 0)
            .map(|block| Outline {
                id: block.source().id.clone(),
                cells: match block.later_parts[..] {
                    [] => block.cells.clone(),
                    _ => self.all_cells(block),
                },
            })
            .collect()
    }

    /// Returns a unit's matrix parameters. They are empty for a unit that is not a cell.
    pub fn params(&self, index: UnitIndex) -> Params {
        if let Some(params) = self.drawn_params(index) {
            return params.clone();
        }
        let block = self.block_of(index);
        block
            .cells
            .as_ref()
            .map(|cells| cells.params((index.0 - block.units.start).into()))
            .unwrap_or_default()
    }

    pub(in crate::queue) fn setup(&self, index: UnitIndex) -> Option<&Setup> {
        self.block_of(index).plan.setup.as_ref()
    }

    /// Returns the file of a unit's plan, if `reuse` may disregard that.
    pub fn plan_file(&self, index: UnitIndex) -> Option<&PlanFileCopy> {
        self.block_of(index).plan.own_file.as_ref()
    }

    /// Returns what is needed to run a unit again. The recipe's `inputs` are only those that the
    /// plan pins; see [`Job::needed`] for the others.
    pub fn recipe(&self, index: UnitIndex) -> Recipe {
        let params = self.params(index);
        let keys = self
            .block_of(index)
            .cells
            .iter()
            .flat_map(|cells| cells.keys());
        let Source { folder, git } = self.source(index);
        Recipe {
            folder,
            git,
            absent: keys
                .filter(|key| !params.contains_key(*key))
                .map(str::to_owned)
                .collect(),
            job: self.id,
            unit: self.unit_name(index),
            spec: self.whole_spec(index),
            params,
            snapshot: self.snapshot(index),
            setup: self.setup(index).cloned(),
            inputs: self.block_of(index).source().inputs,
        }
    }

    /// Whether a unit receives inputs, from other units or pinned by its plan.
    pub fn has_inputs(&self, index: UnitIndex) -> bool {
        let block = self.block_of(index);
        block.source().inputs.is_some()
            || block.each.is_some()
            || block.emitter.is_some()
            || !block.needs.is_empty()
            || block.each_import.is_some()
            || !block.imports.is_empty()
    }

    /// Returns the units whose results this unit receives.
    pub fn needed(&self, index: UnitIndex) -> impl Iterator<Item = Needed> {
        let needed = move |index: UnitIndex, folder: String| {
            let receipt = self.receipt(index, None);
            let dropped = receipt.is_some_and(|seq| self.has_dropped(seq));
            let unit = self.unit_name(index);
            let state = self.unit(index).state;
            let params = self.params(index);
            Needed {
                unit,
                folder,
                state,
                params,
                receipt,
                dropped,
            }
        };
        let leader = self
            .leader(index)
            .map(|leader| needed(leader, self.block_of(leader).source().id.clone()));
        let block = self.block_of(index);
        let emitter = block
            .emitter
            .filter(|&it| !block.needs.contains(&self.unit(it).block));
        let blocks = block
            .needs
            .iter()
            .chain(&self.history(index).awaited_follow_ups);
        let others = emitter
            .into_iter()
            .chain(blocks.flat_map(|&block| self.blocks[block as usize].unit_indexes()))
            .filter(|&index| !self.is_unwanted(index));
        leader
            .into_iter()
            .chain(others.map(move |index| needed(index, self.unit_name(index))))
            .chain(self.needed_imports(index))
    }

    /// Whether a unit that may yet run receives this one's artifacts.
    pub fn is_still_needed(&self, index: UnitIndex) -> bool {
        let block = self.block_of(index);
        let may_run = |state| !matches!(state, UnitState::Done | UnitState::Skipped);
        let cell = |&follower: &u32| {
            UnitIndex(self.blocks[follower as usize].units.start + index.0 - block.units.start)
        };
        block
            .followers
            .iter()
            .map(cell)
            .chain(block.waiting_cells.iter().copied())
            .any(|follower| may_run(self.unit(follower).state))
            || block
                .dependants
                .iter()
                .chain(&block.follow_ups)
                .any(|&it| !self.blocks[it as usize].satisfies(muster_proto::plan::When::Done))
    }

    /// The attempts that have a receipt, oldest first, each with its event.
    pub fn receipts(&self, index: UnitIndex) -> impl DoubleEndedIterator<Item = (u32, u64)> {
        self.history(index)
            .earlier_receipts
            .iter()
            .copied()
            .chain(self.unit(index).receipt)
    }

    /// The event with the receipt of `attempt`, or with the newest.
    pub fn receipt(&self, index: UnitIndex, attempt: Option<u32>) -> Option<u64> {
        self.receipts(index)
            .rfind(|(number, _)| attempt.is_none_or(|attempt| attempt == *number))
            .map(|(_, seq)| seq)
    }

    /// Returns the names of the secrets that the job's units ask for. A name may appear more than
    /// once.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        self.specs.iter().flat_map(|(spec, _)| &spec.secrets)
    }

    /// Whether `gc` has dropped the artifacts of the receipt in this event.
    pub fn has_dropped(&self, receipt: u64) -> bool {
        self.dropped.contains(&receipt)
    }

    /// Returns the number of attempts that a unit has had.
    pub fn attempts(&self, index: UnitIndex) -> u32 {
        self.unit(index).attempts
    }

    /// Returns the token of the unit's current lease, if it has one.
    pub fn token(&self, index: UnitIndex) -> Option<Token> {
        self.leases.get(&index).map(|leased| leased.lease.token)
    }

    /// The checkpoints that attempts may yet be handed.
    pub fn checkpoints(&self) -> impl Iterator<Item = Hash> {
        self.histories
            .values()
            .filter_map(|history| history.checkpoint)
    }

    /// Returns a unit's row for listings, without the metrics and the duration, which only its
    /// receipt has.
    pub fn row(&self, index: UnitIndex) -> UnitRow {
        let unit = self.unit(index);
        let waits = (unit.state == UnitState::Pending)
            .then(|| self.unmet_needs(index).next())
            .flatten();
        let is_over = !matches!(unit.state, UnitState::Pending | UnitState::Running);
        UnitRow {
            id: self.unit_name(index),
            kind: self.spec(index).kind.clone(),
            state: unit.state,
            params: self.params(index),
            metrics: Default::default(),
            attempts: unit.attempts,
            worker: self
                .leases
                .get(&index)
                .map(|leased| leased.lease.worker.clone()),
            nodes: self
                .leases
                .get(&index)
                .map(|leased| leased.lease.workers_of_nodes())
                .unwrap_or_default(),
            reason: waits
                .or_else(|| {
                    self.leases
                        .get(&index)?
                        .open_review
                        .as_ref()
                        .map(|_| "waits for a review".to_owned())
                })
                .or_else(|| self.history(index).reason.clone()),
            snapshot: self.snapshot(index),
            duration_ms: None,
            receipt: self.receipt(index, None).filter(|_| is_over),
        }
    }

    /// Describes each need that the unit still waits for.
    pub(in crate::queue) fn unmet_needs(&self, index: UnitIndex) -> impl Iterator<Item = String> {
        let block = self.block_of(index);
        let when = block.source().when;
        let one = |index| {
            format!(
                "waits for {}, which is {}",
                self.unit_name(index),
                self.unit(index).state
            )
        };
        let leader = self
            .leader(index)
            .filter(|&leader| !satisfies(self.unit(leader).state, when))
            .map(one);
        let open = block
            .needs
            .iter()
            .chain(&self.history(index).awaited_follow_ups)
            .map(|&needed| &self.blocks[needed as usize])
            .filter(move |it| !it.satisfies(when));
        let draw =
            (!self.is_drawn(index)).then(|| "waits for the search to draw its values".to_owned());
        leader
            .into_iter()
            .chain(draw)
            .chain(open.map(move |needed| match needed.cells {
                Some(_) => format!("waits for {} ({})", needed.source().id, needed.counts),
                None => one(UnitIndex(needed.units.start)),
            }))
            .chain(self.unmet_imports(index))
    }
}
