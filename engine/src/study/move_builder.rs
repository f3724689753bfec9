//! Builds one move of a study: it changes a copy of the state, and collects the units, notes and
//! files that result.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::files::{File, Tree, to_json};
use muster_proto::plan::roles::Roles;
use muster_proto::plan::{Block, Cells, Params, Plan, Spec, globs};
use muster_proto::role::Task;
use muster_proto::steering::{DriverPhase, DriverStatus};
use muster_proto::study::{Status, StepKind, documents};
use muster_proto::{Code, Hash, Refusal, Timestamp, limits, text};

use super::Result;
use super::state::{FORMAT, Study};
use crate::queue::{Job, JobUpdate};
use crate::storage::{JobStorage, file};

/// The start of a note that says why the study needs a person.
const BLOCKED: &str = "blocked: ";

/// A study's move while it is being built. Nothing takes effect until the finished move is
/// committed.
pub struct MoveBuilder<'a> {
    pub study: Study,
    pub roles: Option<Arc<Roles>>,
    /// The study's job. It is absent while the study is being started.
    pub job: Option<&'a Job>,
    pub storage: &'a mut dyn JobStorage,
    pub now: Timestamp,
    plans: Vec<(Plan, Option<Hash>)>,
    notes: Vec<String>,
    kept: BTreeSet<Hash>,
}

/// Reads the stored state of the job's study.
pub fn load(job: &Job, storage: &dyn JobStorage) -> Result<Study> {
    let no_study = || {
        Refusal::wrong_state(
            format!("{} is not a study", job.id),
            "`muster study start` makes one",
        )
    };
    let newest = job.steering.as_ref().filter(|it| it.study.is_some());
    read_state(storage, newest.ok_or_else(no_study)?.state)
}

/// Reads the stored state of a study that has this hash.
pub fn read_state(storage: &dyn JobStorage, state: Hash) -> Result<Study> {
    let study: Study = storage.decode(state, "the study")?;
    if study.format > FORMAT {
        Err(Refusal::wrong_state(
            "a later release has worked on this study",
            "upgrade muster",
        ))
    } else {
        Ok(study)
    }
}

impl<'a> MoveBuilder<'a> {
    /// Begins a move from `study`, without loading its roles.
    pub fn new(
        study: Study,
        job: Option<&'a Job>,
        storage: &'a mut dyn JobStorage,
        now: Timestamp,
    ) -> MoveBuilder<'a> {
        MoveBuilder {
            study,
            roles: None,
            job,
            storage,
            now,
            plans: Vec::new(),
            notes: Vec::new(),
            kept: BTreeSet::new(),
        }
    }

    /// Begins a move from the job's stored state and roles, with its spending brought up to date.
    pub fn open(
        job: &'a Job,
        storage: &'a mut dyn JobStorage,
        now: Timestamp,
    ) -> Result<MoveBuilder<'a>> {
        let study = load(job, storage)?;
        let roles = study
            .roles
            .map(|roles| storage.decode(roles, "its roles"))
            .transpose()?;
        let mut builder = MoveBuilder::new(study, Some(job), storage, now);
        builder.roles = roles;
        builder.count_spending()?;
        Ok(builder)
    }

    /// Adds a note to the move.
    pub fn note(&mut self, note: String) {
        self.notes.push(text::clip(&note, 2_000));
    }

    /// Adds a note about the step at `step_index`.
    pub fn note_on(&mut self, step_index: usize, note: impl std::fmt::Display) {
        self.note(format!("{}: {note}", self.study.steps[step_index].step.id));
    }

    /// Adds a stored file to those that the move keeps, and returns its hash.
    pub fn keep(&mut self, hash: Hash) -> Hash {
        self.kept.insert(hash);
        hash
    }

    /// Stores and keeps a file, and returns its hash.
    pub fn put(&mut self, bytes: impl Into<Vec<u8>>) -> Hash {
        let hash = self.storage.put(bytes.into());
        self.keep(hash)
    }

    /// Stores and keeps a file, and returns a tree entry for it at `path`.
    pub fn put_file(&mut self, path: &str, bytes: impl Into<Vec<u8>>) -> File {
        let bytes = bytes.into();
        let size = bytes.len() as u64;
        file(path, self.put(bytes), size)
    }

    /// Stores a tree of `files`, keeps it and its files, and returns its hash.
    pub fn put_tree(&mut self, files: Vec<File>) -> Hash {
        self.kept.extend(files.iter().map(|file| file.sha256));
        self.put(
            Tree {
                files,
                ..Tree::default()
            }
            .encode(),
        )
    }

    /// Reads a stored tree.
    pub fn tree(&self, hash: Hash) -> Result<Tree> {
        self.storage.tree(hash)
    }

    /// Keeps a tree that a client has uploaded, and all its files.
    pub fn keep_tree(&mut self, hash: Hash) -> Result<Hash> {
        self.kept
            .extend(self.tree(hash)?.files.iter().map(|file| file.sha256));
        Ok(self.keep(hash))
    }

    /// Sets the study's idea, and reads its hard constraints.
    pub fn bind_idea(&mut self, idea: Hash) -> Result<()> {
        self.study.constraints = documents::constraints(&self.storage.get(idea)?)?;
        self.study.idea = Some(self.keep(idea));
        Ok(())
    }

    /// Loads a roles file and makes it the study's.
    pub fn set_roles(&mut self, hash: Hash) -> Result<()> {
        let roles: Roles = self.storage.decode(hash, "the roles file")?;
        if !self.study.by_hand {
            roles
                .check_for_study()
                .map_err(|error| error.in_file("the roles file"))?;
        }
        if self.study.roles != Some(hash) {
            if let Some(tree) = roles.support {
                self.keep_tree(tree)?;
            }
            self.study.roles = Some(self.keep(hash));
            self.set_budget(roles.budget)?;
        }
        self.roles = Some(Arc::new(roles));
        Ok(())
    }

    /// Whether the study's roles file has somebody for this task.
    pub fn has_players(&self, task: Task) -> bool {
        self.roles
            .as_ref()
            .is_some_and(|roles| !roles.players(task).is_empty())
    }

    /// Whether `judge` is the way to a verdict on this task, and not a report of the agent's own.
    pub fn has_judges(&self, task: Task) -> bool {
        !self.study.trusts_reports || self.has_players(task)
    }

    /// Adds a unit to the step at `step_index`, and gives its id: `wanted`, or that with a number.
    pub fn add_unit(
        &mut self,
        step_index: usize,
        wanted: &str,
        spec: Spec,
        cells: Option<Cells>,
        mut tree: Tree,
    ) -> Result<String> {
        let stem = &wanted[..wanted.len().min(limits::NAME_BYTES - 6)];
        let is_taken = |id: &String| {
            self.job.is_some_and(|job| job.select(id).is_ok())
                || self.plans.iter().any(|(plan, _)| plan.units[0].id == *id)
        };
        let mut ids =
            std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}-{number}")));
        let id = ids.find(|id| !is_taken(id)).unwrap_or_default();
        tree.check().map_err(|why| {
            Refusal::new(
                Code::WrongState,
                format!("the files of {id} clash: {why}"),
                "rename that file",
            )
        })?;
        // An environment is made for a unit only once the files on which it depends are there.
        let is_there = |pattern: &String| {
            globs(std::slice::from_ref(pattern), &Params::new())
                .is_ok_and(|glob| tree.files.iter().any(|it| glob.is_match(&it.path)))
        };
        let is_endpoint = spec
            .role
            .as_ref()
            .is_some_and(|role| matches!(role.agent, muster_proto::role::Agent::Endpoint(_)));
        let setup = self
            .roles
            .as_ref()
            .and_then(|roles| roles.plan.setup.clone());
        let setup = setup.filter(|setup| {
            !is_endpoint && (spec.role.is_none() || setup.files.iter().all(is_there))
        });
        let block = Block {
            cells: cells.map(Arc::new),
            ..Block::new(id.clone(), Arc::new(spec))
        };
        let snapshot = self.put(tree.encode());
        self.plans.push((
            Plan {
                setup,
                ..Plan::new("study".to_owned(), vec![block])
            },
            Some(snapshot),
        ));
        self.study.steps[step_index].step.units.push(id.clone());
        Ok(id)
    }

    /// Stops the study for a person, at a step or between two.
    pub fn block(&mut self, step_index: Option<usize>, reason: String) {
        let reason = text::clip(&reason, 1_500);
        if let Some(step_index) = step_index {
            self.study.steps[step_index].set(Status::Blocked, Some(reason.clone()));
        }
        let reason = step_index.map_or(reason.clone(), |step_index| {
            format!("{}: {reason}", self.study.steps[step_index].step.id)
        });
        self.note(format!("{BLOCKED}{reason}"));
        self.study.blocked = Some(reason);
    }

    fn phase(&self) -> DriverPhase {
        let study = &self.study;
        let mut running = (0..study.steps.len())
            .filter(|&step_index| !self.is_stopped_by_budget(step_index))
            .map(|step_index| &study.steps[step_index])
            .filter(|it| it.step.status == Status::Running);
        if study.closed {
            DriverPhase::Ended
        } else if study.by_hand && (running.next().is_some() || study.ready().next().is_some()) {
            DriverPhase::ByHand
        } else if study.blocked.is_some() || (study.is_over_budget() && running.next().is_none()) {
            DriverPhase::Blocked
        } else if study.by_hand {
            DriverPhase::ByHand
        } else if running.any(|it| it.kind() == StepKind::Close) {
            DriverPhase::Closing
        } else {
            DriverPhase::Going
        }
    }

    /// Makes a move of a blocked study say why it is blocked. Such a move calls a person if it has
    /// any note, and the move that blocks the study must do so.
    fn note_obstacle(&mut self) {
        let was_blocked = self.job.and_then(Job::driver_phase) == Some(DriverPhase::Blocked);
        let is_news = !was_blocked || !self.notes.is_empty();
        let is_said = self.notes.iter().any(|note| note.starts_with(BLOCKED));
        if is_news
            && !is_said
            && let Some(why) = self.study.obstacle()
        {
            self.note(format!("{BLOCKED}{why}"));
        }
    }

    /// Stores the new state, and returns the finished move.
    pub fn finish(mut self) -> JobUpdate {
        let course = self.phase();
        if course == DriverPhase::Blocked {
            self.note_obstacle();
        }
        let state = self.put(to_json(&self.study));
        let counts = self.study.by_hand.then(|| self.study.counts());
        let keeps = self.storage.put_list(&self.kept);
        let steering = DriverStatus {
            director: None,
            search: None,
            course,
            state,
            counts,
            study: Some(self.study.summary()),
            campaign: None,
            seen: 0,
            wake_at: None,
        };
        JobUpdate {
            plans: self.plans,
            steering,
            notes: self.notes,
            keeps,
            cancels: Vec::new(),
        }
    }
}
