//! The data sets that the pool stores: who may change one, and which content a job gets.
//!
//! A unit names a data set, and the plan that the ledger records holds the hash of its content. So
//! replay needs no rule, and replacing or removing a data set changes no job. Units that join a
//! job later get the content that the job already uses.
//!
//! A name that any worker declares with `--data` is not pinned. It means that worker's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_proto::access::{Caller, Role};
use muster_proto::data::{DataSet, DataSetChange, DataSetRow, MOST_IN_POOL};
use muster_proto::ids::parse_name;
use muster_proto::ledger::Event;
use muster_proto::plan::{Plan, Spec};
use muster_proto::{Code, Hash, JobId, Refusal, WorkerName, text};

use super::{Job, Queue};

impl Queue {
    /// Stores a new data set, or gives one new content. An existing one keeps its owner.
    pub fn add_data_set(
        &mut self,
        caller: &Caller,
        mut set: DataSet,
    ) -> Result<DataSetChange, Refusal> {
        parse_name(&set.name).map_err(|why| Refusal::bad_input(why, "choose another name"))?;
        let stored = &self.state.pool.data_sets;
        let existing = stored.get(&set.name).map(|(existing, _)| existing);
        let previous = existing.map(|existing| existing.tree);
        if let Some(existing) = existing {
            if existing.tree != set.tree {
                must_own(caller, existing)?;
            }
            set.owner.clone_from(&existing.owner);
        } else if stored.len() >= MOST_IN_POOL {
            return Err(Refusal::wrong_state(
                format!("the pool has {MOST_IN_POOL} data sets, which is the limit"),
                "remove one with `muster data remove`",
            ));
        }
        if previous != Some(set.tree) {
            self.emit(Event::DataSetAdded {
                set: set.clone(),
                by: caller.name.clone(),
            });
        }
        let notes = self.notes_on_adding(&set).into_iter().collect();
        Ok(DataSetChange {
            set,
            previous,
            notes,
        })
    }

    /// Says which units will not get a data set that has just been added.
    fn notes_on_adding(&self, set: &DataSet) -> Option<String> {
        let name = &set.name;
        let workers: Vec<String> = self.declaring(name).map(ToString::to_string).collect();
        if !workers.is_empty() {
            return Some(format!(
                "`{name}` is declared with --data on {}, so new jobs go there and read that folder. \
                 To use the stored files, choose another name, or start those workers without the flag",
                text::some_of(&workers, 5)
            ));
        }
        let jobs = self.jobs_waiting_with(|spec| {
            spec.ask.data.contains(name) && spec.ask.stored_data.get(name) != Some(&set.tree)
        });
        (!jobs.is_empty()).then(|| {
            format!(
                "the waiting units of {} were submitted earlier, and do not get this content; \
                 `muster retry JOB UNIT --set data={name}` gives it to them",
                text::some_of(&jobs, 5)
            )
        })
    }

    /// Removes a data set's name. Jobs that have pinned its content keep that.
    pub fn remove_data_set(
        &mut self,
        caller: &Caller,
        name: &str,
    ) -> Result<DataSetChange, Refusal> {
        let Some((set, _)) = self.state.pool.data_sets.get(name).cloned() else {
            return Err(Refusal::not_found(
                format!("the pool has no data set `{}`", text::plain(name)),
                "`muster data list` shows those that it has",
            ));
        };
        must_own(caller, &set)?;
        self.emit(Event::DataSetRemoved {
            name: set.name.clone(),
            by: caller.name.clone(),
        });
        let jobs = self.jobs_waiting_with(|spec| spec.ask.stored_data.contains_key(name));
        let mut notes = Vec::new();
        if !jobs.is_empty() {
            notes.push(format!(
                "its files stay until {} has ended",
                text::some_of(&jobs, 5)
            ));
        }
        Ok(DataSetChange {
            previous: Some(set.tree),
            set,
            notes,
        })
    }

    /// Says so if units of `spec` wait for a data set that no worker declares, and that their job has not pinned.
    pub(super) fn missing_data_note(&self, job: JobId, spec: &Spec) -> Option<String> {
        let mut names = spec.ask.declared_data();
        let name = names.find(|name| self.declaring(name).next().is_none())?;
        let retry = format!("`muster retry {job} UNIT --set data={name}`");
        Some(if self.state.pool.data_sets.contains_key(name) {
            format!(
                "its job was submitted without the pool's data set `{name}`, and no worker declares that name; {retry} gives it the pool's"
            )
        } else {
            format!(
                "neither the pool nor any worker has the data set `{name}`; `muster data list` shows the pool's. \
                 Store it with `muster data add {name} DIR` and then run {retry}, or start a worker with `--data {name}=DIR`"
            )
        })
    }

    /// Lists the data sets by name.
    pub fn data_sets(&self) -> Vec<DataSetRow> {
        let mut rows = Vec::new();
        for (set, added) in self.state.pool.data_sets.values() {
            let holders = self
                .presence
                .iter()
                .filter(|(_, presence)| presence.data_sets.contains(&set.tree));
            rows.push(DataSetRow {
                set: set.clone(),
                added: *added,
                workers: holders.map(|(worker, _)| worker.clone()).collect(),
                declared_by: self.declaring(&set.name).cloned().collect(),
            });
        }
        rows
    }

    /// Returns the workers that declare `name` with `--data`, also those that are away.
    fn declaring(&self, name: &str) -> impl Iterator<Item = &WorkerName> {
        let workers = self.state.pool.workers.iter();
        workers
            .filter(move |(_, record)| record.machine.data.contains(name))
            .map(|(worker, _)| worker)
    }

    /// Returns the ids of the jobs that have a pending unit which passes `test`.
    fn jobs_waiting_with(&self, test: impl Fn(&Spec) -> bool) -> Vec<String> {
        let has_one = |job: &&Job| {
            let mut shapes = job.shapes.iter();
            shapes.any(|shape| shape.pending > 0 && test(&shape.spec))
        };
        let jobs = self.state.jobs.values().filter(has_one);
        jobs.map(|job| job.id.to_string()).collect()
    }

    /// Writes the hashes of stored data sets into an event that brings units or changes their `data`.
    pub(super) fn pin_data_sets(&mut self, event: &mut Event) {
        let job = event.job();
        if let Event::Retried {
            set: Some(patch), ..
        } = event
        {
            let names = patch.data.clone().unwrap_or_default();
            patch.stored_data = self.pins_for(&names, &BTreeMap::new(), None);
        } else if let Some(reference) = event.plan_mut()
            && let Some(plan) = &reference.body
            && let Some(pinned) = self.with_pins(plan, job.and_then(|id| self.find_job(id)))
        {
            *reference = self.store(pinned);
        }
    }

    /// Returns the plan with its data sets pinned, unless that would change nothing.
    fn with_pins(&self, plan: &Plan, job: Option<&Job>) -> Option<Plan> {
        let pins = |spec: &Spec| self.pins_for(&spec.ask.data, &spec.ask.stored_data, job);
        if plan.specs().all(|spec| pins(spec) == spec.ask.stored_data) {
            return None;
        }
        let mut plan = plan.clone();
        for block in &mut plan.units {
            let spec = Arc::make_mut(&mut block.spec);
            spec.ask.stored_data = pins(spec);
        }
        if let Some(director) = &mut plan.director {
            director.turn.ask.stored_data = pins(&director.turn);
            director.task.ask.stored_data = pins(&director.task);
        }
        Some(plan)
    }

    /// Returns the content for each of `names` that means a stored data set. A pin that is `given`
    /// comes first, as from `reproduce`, then the job's own, and then what the pool has now.
    fn pins_for(
        &self,
        names: &BTreeSet<String>,
        given: &BTreeMap<String, Hash>,
        job: Option<&Job>,
    ) -> BTreeMap<String, Hash> {
        let mut pins = BTreeMap::new();
        for name in names {
            let tree = (given.get(name).copied())
                .or_else(|| pin_of_job(job?, name))
                .or_else(|| self.current_content(name));
            if let Some(tree) = tree {
                pins.insert(name.clone(), tree);
            }
        }
        pins
    }

    fn current_content(&self, name: &str) -> Option<Hash> {
        let (set, _) = self.state.pool.data_sets.get(name)?;
        self.declaring(name).next().is_none().then_some(set.tree)
    }

    /// Counts the stored data sets of `spec` that `worker` need not fetch.
    pub(super) fn data_sets_held(&self, worker: &WorkerName, spec: &Spec) -> usize {
        let Some(presence) = self.presence.get(worker) else {
            return 0;
        };
        let trees = spec.ask.stored_data.values();
        trees.filter(|it| presence.data_sets.contains(*it)).count()
    }
}

/// Returns the content that a job has most recently pinned for `name`.
fn pin_of_job(job: &Job, name: &str) -> Option<Hash> {
    let of_units = job.shapes.iter().rev().map(|shape| &*shape.spec);
    of_units
        .chain(job.plan.specs())
        .find_map(|spec| spec.ask.stored_data.get(name).copied())
}

fn must_own(caller: &Caller, set: &DataSet) -> Result<(), Refusal> {
    if caller.role == Role::Admin || caller.name == set.owner {
        return Ok(());
    }
    let DataSet { name, owner, .. } = set;
    Err(Refusal::new(
        Code::NotAllowed,
        format!(
            "the data set `{name}` belongs to {owner}, and this is the token of {}",
            caller.name
        ),
        format!("ask {owner} or an admin, or add yours under another name"),
    ))
}
