//! Lets units need those of another job, called their source.
//!
//! The source records in a `needed` event which jobs depend on it. Whenever it changes, each of those gets a
//! `need_changed` event in the same commit, so no crash comes between the two. Only an older job is ever waited for,
//! so jobs cannot wait for each other.

use std::collections::BTreeSet;

use muster_proto::api::{JobState, UnitState};
use muster_proto::ledger::{Event, NeededUnit};
use muster_proto::plan::{self, Outline, Plan};
use muster_proto::{JobId, Refusal};

use super::job::Import;
use super::{Job, Queue, UnitIndex};

/// The most units that one event lists, so that it fits a message.
const UNITS_PER_EVENT: usize = 5_000;

/// What has happened to a source since its dependants were last told.
#[derive(Default)]
pub struct SourceChange {
    /// The names of units that may have ended, or may be pending again.
    units: BTreeSet<String>,
    /// Whether that may be so of any unit.
    is_general: bool,
}

impl SourceChange {
    fn general() -> SourceChange {
        SourceChange {
            is_general: true,
            ..SourceChange::default()
        }
    }
}

/// Returns the jobs whose units a plan needs. The caller loads them before it submits the plan.
pub fn sources_of(plan: &Plan) -> BTreeSet<JobId> {
    let needs = plan
        .imports
        .iter()
        .filter_map(|it| plan::imported_need(&it.id));
    needs.map(|(job, _)| job).collect()
}

impl Queue {
    /// Refuses imports that the job `dependant` cannot have.
    pub(super) fn check_imports(&self, dependant: JobId, plan: &Plan) -> Result<(), Refusal> {
        for outline in &plan.imports {
            let need = &outline.id;
            let (id, name) = plan::imported_need(need).ok_or_else(|| {
                Refusal::bad_input(
                    format!("`{need}` names no job by its id"),
                    "submit it with `muster`",
                )
            })?;
            if id == dependant && self.find_job(id).is_some() {
                let message = format!("`{need}` is in the plan's own job");
                return Err(Refusal::bad_input(message, format!("write `{name}`")));
            }
            let source = self.job(id)?;
            let units: Vec<UnitIndex> = source.select(name)?.collect();
            if source.cells_named(name)? != outline.cells {
                return Err(Refusal::wrong_state(
                    format!("`{need}` has other cells than the plan expects"),
                    "submit the plan again",
                ));
            }
            let is_followed = plan.units.iter().any(|it| it.each.as_ref() == Some(need));
            if is_followed {
                check_has_values(source, outline, &units)?;
            }
            let is_final = |&index: &UnitIndex| {
                matches!(
                    source.unit_state(index),
                    UnitState::Done | UnitState::Skipped
                )
            };
            if id > dependant && !units.iter().all(is_final) {
                return Err(Refusal::wrong_state(
                    format!("`{need}` is not done, and {dependant} can wait only for older jobs"),
                    format!("submit the plan as a new job, or first run `muster wait {id}`"),
                ));
            }
            check_not_dropped(source, need, units)?;
        }
        Ok(())
    }

    /// Makes a job a dependant of each of its sources that is in memory, and brings its imports up to date.
    pub(super) fn follow_sources(&mut self, dependant: JobId) {
        for id in self.loaded(dependant).sources() {
            let Some(source) = self.find_job(id) else {
                continue;
            };
            if !source.dependants.contains(&dependant) {
                self.emit(Event::Needed {
                    job: id,
                    by: dependant,
                });
            }
            self.update_imports(dependant, id, &SourceChange::general());
        }
    }

    /// Remembers what an event that was just applied may mean for other jobs.
    pub(super) fn note_source_change(&mut self, event: &Event) {
        let job = event.job().and_then(|id| self.state.jobs.get(&id));
        let Some(source) = job.filter(|job| !job.dependants.is_empty()) else {
            return;
        };
        let change = self.changed_sources.entry(source.id).or_default();
        match event {
            Event::Receipt { receipt, .. } => _ = change.units.insert(receipt.unit.clone()),
            Event::Leased { unit, .. }
            | Event::LeaseReturned { unit, .. }
            | Event::LeaseExpired { unit, .. }
            | Event::Reused { unit, .. }
            | Event::FailureVoided { unit, .. } => _ = change.units.insert(unit.clone()),
            Event::Retried { .. } | Event::Cancelled { .. } => change.is_general = true,
            _ => {}
        }
    }

    /// Takes one source whose dependants have yet to be told of a change. The caller loads those that are not
    /// done, and then calls [`Queue::tell_dependants`].
    pub fn take_changed_source(&mut self) -> Option<(JobId, SourceChange)> {
        self.changed_sources.pop_first()
    }

    /// Brings the imports of a source's dependants up to date, as far as those are in memory.
    pub fn tell_dependants(&mut self, source: JobId, change: &SourceChange) {
        for dependant in self.loaded(source).dependants() {
            if self.find_job(dependant).is_some() {
                self.update_imports(dependant, source, change);
            }
        }
    }

    fn update_imports(&mut self, dependant: JobId, source: JobId, change: &SourceChange) {
        let source = self.loaded(source);
        let moving = source.state() == JobState::Running;
        let mut events = Vec::new();
        for (position, import) in (0..).zip(&self.loaded(dependant).imports) {
            if import.job != source.id {
                continue;
            }
            let has_turned = import.is_moving != moving && import.counts.pending > 0;
            let units = if change.is_general || has_turned {
                differences(source, import, 0..import.units.len())
            } else {
                let cells = change.units.iter().filter_map(|it| import.position_of(it));
                differences(source, import, cells)
            };
            let event = |units: &[NeededUnit]| Event::NeedChanged {
                job: dependant,
                need: import.outline.id.clone(),
                position,
                moving,
                units: units.to_vec(),
            };
            events.extend(units.chunks(UNITS_PER_EVENT).map(event));
            if units.is_empty() && has_turned {
                events.push(event(&[]));
            }
        }
        for event in events {
            self.emit(event);
        }
    }

    /// Whether a unit of another job that may yet run receives this one's artifacts.
    pub(super) fn is_needed_elsewhere(&self, source: &Job, index: UnitIndex) -> bool {
        let mut dependants = source.dependants.iter().filter_map(|&it| self.find_job(it));
        dependants.any(|job| job.still_needs(source.id, &source.unit_name(index)))
    }
}

/// Refuses `each` for cells whose values a driver has not chosen.
fn check_has_values(source: &Job, outline: &Outline, units: &[UnitIndex]) -> Result<(), Refusal> {
    let is_blank = |&index: &UnitIndex| source.params(index).is_empty();
    if source.driver.is_none() || !units.iter().any(is_blank) {
        return Ok(());
    }
    Err(Refusal::wrong_state(
        format!(
            "`each` names `{}`, some of whose cells have no values",
            outline.id
        ),
        format!(
            "add the plan to that job with `muster add {}`, or use `needs`",
            source.id
        ),
    ))
}

/// Returns those of `cells` that stand otherwise in the source than in the import.
fn differences(
    source: &Job,
    import: &Import,
    cells: impl Iterator<Item = usize>,
) -> Vec<NeededUnit> {
    let difference = |cell: usize| {
        let index = source.find(&import.unit_name(cell)).ok()?;
        let (state, receipt) = match source.unit_state(index) {
            UnitState::Pending | UnitState::Running => (UnitState::Pending, None),
            state => (state, source.receipt(index, None)),
        };
        (import.units[cell] != (state, receipt)).then_some(NeededUnit(cell as u32, state, receipt))
    };
    cells.filter_map(difference).collect()
}

/// Refuses a need for units of `source` whose artifacts `gc` has dropped.
pub(super) fn check_not_dropped(
    source: &Job,
    need: &str,
    units: impl IntoIterator<Item = UnitIndex>,
) -> Result<(), Refusal> {
    let is_dropped = |&index: &UnitIndex| {
        let receipt = source.receipt(index, None);
        receipt.is_some_and(|seq| source.has_dropped(seq))
    };
    match units.into_iter().find(is_dropped) {
        None => Ok(()),
        Some(index) => Err(Refusal::wrong_state(
            format!(
                "`{need}` is needed, but `gc` has dropped the artifacts of {}/{}",
                source.id,
                source.unit_name(index)
            ),
            "run that again in a new job, or name only the cells that were kept",
        )),
    }
}
