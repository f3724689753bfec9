//! What a job knows of the units that it needs of other jobs.
//!
//! A job's state follows from its own events alone, so it keeps a copy of how those units have ended, called an import.
//! `need_changed` events keep that copy up to date. Nothing here may make a decision, because old ledgers are replayed
//! through this code.

use std::collections::BTreeSet;

use muster_proto::JobId;
use muster_proto::api::{Counts, UnitState};
use muster_proto::ledger::NeededUnit;
use muster_proto::plan::{self, Outline, When};
use serde::{Deserialize, Serialize};

use super::{Block, Job, Needed, UnitIndex, satisfies};
use crate::queue::InconsistentLedger;

/// A unit or a matrix of another job, with the cells that it had when it was first needed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::queue) struct Import {
    pub job: JobId,
    /// Its name in that job: `prep`, `train` or `train.3`.
    pub name: String,
    pub outline: Outline,
    /// The state of each of its units, and the event with its receipt. A unit that runs counts as pending.
    pub units: Vec<(UnitState, Option<u64>)>,
    pub counts: Counts,
    /// Whether that job is running, so that the pending units may end without a person.
    pub is_moving: bool,
    /// The blocks that name it in `needs` or `each`.
    pub dependants: Vec<u32>,
}

impl Import {
    /// Returns the id of its unit or matrix.
    fn id(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// Returns the name that one of its units has in its own job.
    pub fn unit_name(&self, cell: usize) -> String {
        if self.outline.cells.is_some() && self.id() == self.name {
            format!("{}.{cell}", self.name)
        } else {
            self.name.clone()
        }
    }

    /// Returns the position in it of the unit that has this name in its own job.
    pub fn position_of(&self, unit: &str) -> Option<usize> {
        if unit == self.name {
            return Some(0);
        }
        let cell = unit.strip_prefix(&self.name)?.strip_prefix('.')?;
        cell.parse().ok().filter(|&cell| cell < self.units.len())
    }

    fn satisfies(&self, when: When) -> bool {
        let is_in_the_way = |&state| self.counts[state] > 0 && !satisfies(state, when);
        !UnitState::ALL.iter().any(is_in_the_way)
    }

    fn needed(&self, cell: usize, folder: String) -> Needed {
        let (state, receipt) = self.units[cell];
        let cells = self.outline.cells.as_ref();
        Needed {
            unit: format!("{}/{}", self.job, self.unit_name(cell)),
            folder,
            state,
            params: cells.map(|it| it.params(cell as u64)).unwrap_or_default(),
            receipt,
            dropped: false,
        }
    }

    /// Says that a unit waits for `what`, and what a person can do if that will not end by itself.
    fn describe_wait(&self, what: String) -> String {
        let job = self.job;
        if self.is_moving && self.counts.pending > 0 {
            format!("waits for {job}/{what}")
        } else {
            format!(
                "waits for {job}/{what}; it goes on after `muster retry {job}` or `muster resume {job}`"
            )
        }
    }
}

impl Job {
    /// Adds a plan's imports, with all their units pending.
    pub(super) fn add_imports(&mut self, outlines: &[Outline]) -> Result<(), InconsistentLedger> {
        for outline in outlines {
            let (job, name) = plan::imported_need(&outline.id)
                .ok_or_else(|| InconsistentLedger(format!("`{}` names no job", outline.id)))?;
            self.imports.push(Import {
                job,
                name: name.to_owned(),
                outline: outline.clone(),
                units: vec![(UnitState::Pending, None); outline.count() as usize],
                counts: Counts {
                    pending: outline.count() as u32,
                    ..Counts::default()
                },
                is_moving: false,
                dependants: Vec::new(),
            });
        }
        Ok(())
    }

    /// Returns the position of the newest import that `need` names.
    pub(super) fn import_named(&self, need: &str) -> Option<u32> {
        let position = self.imports.iter().rposition(|it| it.outline.id == need);
        position.map(|position| position as u32)
    }

    /// Applies a `need_changed` event.
    pub(super) fn update_import(
        &mut self,
        position: u32,
        is_moving: bool,
        units: &[NeededUnit],
    ) -> Result<(), InconsistentLedger> {
        let unknown = || InconsistentLedger(format!("need {position} has no such unit"));
        let import = self
            .imports
            .get_mut(position as usize)
            .ok_or_else(unknown)?;
        let satisfied =
            |import: &Import| [When::Done, When::Finished].map(|it| import.satisfies(it));
        let satisfied_before = satisfied(import);
        import.is_moving = is_moving;
        for &NeededUnit(cell, state, receipt) in units {
            let unit = import.units.get_mut(cell as usize).ok_or_else(unknown)?;
            import.counts[unit.0] -= 1;
            import.counts[state] += 1;
            *unit = (state, receipt);
        }
        let has_whole_changed = satisfied(import) != satisfied_before;
        for dependant in import.dependants.clone() {
            let block = &self.blocks[dependant as usize];
            let start = block.units.start;
            if block.each_import == Some(position) {
                for NeededUnit(cell, ..) in units {
                    self.requeue(UnitIndex(start + cell));
                }
            } else if has_whole_changed {
                for index in block.unit_indexes() {
                    self.requeue(index);
                }
            }
        }
        Ok(())
    }

    fn imports_of<'a>(&'a self, block: &'a Block) -> impl Iterator<Item = &'a Import> {
        block.imports.iter().map(|&it| &self.imports[it as usize])
    }

    /// Returns the import that a unit follows with `each`, and the position of its own cell in that.
    fn imported_leader(&self, index: UnitIndex) -> Option<(&Import, usize)> {
        let block = self.block_of(index);
        let import = &self.imports[block.each_import? as usize];
        Some((import, (index.0 - block.units.start) as usize))
    }

    pub(super) fn imports_are_met(&self, index: UnitIndex) -> bool {
        let block = self.block_of(index);
        let when = block.source().when;
        self.imports_of(block).all(|it| it.satisfies(when))
            && self
                .imported_leader(index)
                .is_none_or(|(import, cell)| satisfies(import.units[cell].0, when))
    }

    /// The imports that a block with pending units names, and that do not satisfy it.
    fn awaited_imports(&self) -> impl Iterator<Item = &Import> {
        self.imports.iter().filter(|import| {
            let mut blocks = import
                .dependants
                .iter()
                .map(|&it| &self.blocks[it as usize]);
            blocks.any(|block| block.counts.pending > 0 && !import.satisfies(block.source().when))
        })
    }

    /// Whether units wait for units of another job that are on their way.
    pub(super) fn waits_for_running_job(&self) -> bool {
        self.awaited_imports()
            .any(|import| import.is_moving && import.counts.pending > 0)
    }

    /// Returns a note for each need in another job that will not be met without a person.
    pub(in crate::queue) fn stalled_imports(&self) -> impl Iterator<Item = String> {
        self.awaited_imports()
            .filter(|import| !import.is_moving || import.counts.pending == 0)
            .map(|import| import.describe_wait(format!("{} ({})", import.name, import.counts)))
            .map(|wait| format!("{} {wait}", self.id))
    }

    /// Describes each need in another job that the unit still waits for.
    pub(super) fn unmet_imports(&self, index: UnitIndex) -> impl Iterator<Item = String> {
        let block = self.block_of(index);
        let when = block.source().when;
        let one = |(import, cell): (&Import, usize)| {
            let state = match import.units[cell].0 {
                UnitState::Pending => "has not ended".to_owned(),
                state => format!("is {state}"),
            };
            import.describe_wait(format!("{}, which {state}", import.unit_name(cell)))
        };
        let leader = self
            .imported_leader(index)
            .filter(|(import, cell)| !satisfies(import.units[*cell].0, when));
        let open = self.imports_of(block).filter(move |it| !it.satisfies(when));
        leader
            .map(one)
            .into_iter()
            .chain(open.map(move |import| match import.units.len() {
                1 => one((import, 0)),
                _ => import.describe_wait(format!("{} ({})", import.name, import.counts)),
            }))
    }

    /// Returns the units of other jobs whose results this unit receives.
    ///
    /// Their folders are named as those of the job's own units are. Where needs in two jobs have the same id, those of
    /// other jobs get their job's id in front, as in `j3.train.0`. Workers make no folder with a `/` in its name.
    pub(super) fn needed_imports(&self, index: UnitIndex) -> impl Iterator<Item = Needed> {
        let block = self.block_of(index);
        let leader = self.imported_leader(index);
        let imports = move || {
            self.imports_of(block)
                .chain(leader.map(|(import, _)| import))
        };
        let prefix = move |import: &Import| {
            let is_shared = imports().any(|it| it.job != import.job && it.id() == import.id())
                || self.needs_own_block(index, import.id());
            if is_shared {
                format!("{}.", import.job)
            } else {
                String::new()
            }
        };
        let followed =
            leader.map(|(it, cell)| it.needed(cell, format!("{}{}", prefix(it), it.id())));
        let others = self.imports_of(block).flat_map(move |import| {
            let prefix = prefix(import);
            (0..import.units.len())
                .map(move |cell| import.needed(cell, format!("{prefix}{}", import.unit_name(cell))))
        });
        // A plan may name both a matrix and one of its cells.
        let mut folders = BTreeSet::new();
        followed
            .into_iter()
            .chain(others)
            // A cell that a driver has skipped without running it has no results.
            .filter(|needed| needed.state != UnitState::Skipped || needed.receipt.is_some())
            .filter(move |needed| folders.insert(needed.folder.clone()))
    }

    /// Whether a unit receives the results of the job's own unit or matrix with this id.
    fn needs_own_block(&self, index: UnitIndex, id: &str) -> bool {
        let block = self.block_of(index);
        let awaited = &self.history(index).awaited_follow_ups;
        let mut needed = block.needs.iter().chain(&block.each).chain(awaited);
        needed.any(|&it| self.blocks[it as usize].source().id == id)
    }

    /// Whether a unit that may yet run receives the artifacts of `unit` of another job.
    pub(in crate::queue) fn still_needs(&self, job: JobId, unit: &str) -> bool {
        let needs_it = |position: u32, import: &Import| {
            let Some(cell) = import.position_of(unit).filter(|_| import.job == job) else {
                return false;
            };
            import.dependants.iter().any(|&dependant| {
                let block = &self.blocks[dependant as usize];
                if block.each_import == Some(position) {
                    let follower = UnitIndex(block.units.start + cell as u32);
                    !satisfies(self.unit_state(follower), When::Done)
                } else {
                    !block.satisfies(When::Done)
                }
            })
        };
        (0..).zip(&self.imports).any(|(at, it)| needs_it(at, it))
    }
}
