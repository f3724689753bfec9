//! Builds one move of a campaign: it gives inputs to the search, and collects the units and files
//! that result.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::campaign::view::Start;
use muster_proto::campaign::{Input, Record};
use muster_proto::files::{File, Tree, to_json};
use muster_proto::plan::Plan;
use muster_proto::plan::campaign::Harness;
use muster_proto::steering::{DriverPhase, DriverStatus};
use muster_proto::{Hash, Refusal, Timestamp};

use super::search::Search;
use super::{Result, units, view};
use crate::JobStorage;
use crate::driver::JobDriver;
use crate::queue::{Job, JobUpdate};

/// A campaign's move while it is being built. Nothing takes effect until the finished move is
/// committed.
pub struct MoveBuilder<'a> {
    /// A working copy of the campaign's search.
    pub search: Search,
    /// The harness of the current segment.
    pub harness: Arc<Harness>,
    /// The campaign's job. It is absent while the campaign is being started.
    pub job: Option<&'a Job>,
    /// The pool's files and receipts.
    pub storage: &'a mut dyn JobStorage,
    /// The plans that this move adds, each with its snapshot.
    pub plans: Vec<(Plan, Option<Hash>)>,
    began: Timestamp,
    inputs: Vec<Input>,
    kept: BTreeSet<Hash>,
}

/// Returns the job's search, or refuses if the job is not a campaign.
pub fn search_of(job: &Job) -> Result<&Search> {
    match &job.driver {
        Some(JobDriver::Campaign(driver)) => Ok(&driver.search),
        _ => Err(Refusal::wrong_state(
            format!("{} is not a campaign", job.id),
            "`muster campaign start` makes one",
        )),
    }
}

/// Whether the job's newest move came from [`halt`].
pub fn is_halted(job: &Job) -> bool {
    job.steering
        .as_ref()
        .is_some_and(|newest| newest.campaign.is_none())
}

/// Returns a move that only blocks the job. The search gets no input, so `retry` goes on from where
/// it was.
pub fn halt(job: &Job, storage: &mut dyn JobStorage, why: &Refusal) -> Result<JobUpdate> {
    let state = Hash::of(&to_json(&job.steering.as_ref().map(|it| it.state)));
    let steering = DriverStatus {
        director: None,
        search: None,
        course: DriverPhase::Blocked,
        state,
        counts: None,
        study: None,
        campaign: None,
        seen: u64::MAX,
        wake_at: None,
    };
    Ok(JobUpdate {
        plans: Vec::new(),
        steering,
        notes: vec![format!("blocked: {why}")],
        keeps: storage.put_list(&BTreeSet::new()),
        cancels: Vec::new(),
    })
}

impl<'a> MoveBuilder<'a> {
    /// Begins the first move of a new campaign.
    pub fn begin(
        storage: &'a mut dyn JobStorage,
        now: Timestamp,
        start: &Start,
    ) -> Result<MoveBuilder<'a>> {
        let harness: Arc<Harness> = storage.decode(start.harness, "the campaign's file")?;
        let first = Input::Begin {
            rules: Box::new(start.rules.clone()),
            rig: harness.summary(start.harness),
            code: start.code,
        };
        let search = Search::begin(&first)?;
        let mut builder = MoveBuilder {
            search,
            harness,
            job: None,
            storage,
            plans: Vec::new(),
            began: now,
            inputs: vec![first],
            kept: BTreeSet::new(),
        };
        builder.keep_harness(start.harness)?;
        builder.keep_tree(start.code).map(|_| builder)
    }

    /// Begins a move of an existing campaign. It gives the search the time and the outcome of each
    /// unit that has ended.
    pub fn open(
        job: &'a Job,
        storage: &'a mut dyn JobStorage,
        now: Timestamp,
    ) -> Result<MoveBuilder<'a>> {
        let search = search_of(job)?.clone();
        let harness = storage.decode(search.segment().harness.harness, "the campaign's file")?;
        let mut builder = MoveBuilder {
            search,
            harness,
            job: Some(job),
            storage,
            plans: Vec::new(),
            began: job.submitted,
            inputs: Vec::new(),
            kept: BTreeSet::new(),
        };
        if !builder.search.ended {
            builder.apply_input(Input::Clock {
                ms: (now.as_millisecond() - job.submitted.as_millisecond()).max(0) as u64,
            })?;
        }
        builder.count_spending(job)?;
        for work in builder.search.open_work.clone() {
            if builder.search.open_work.contains(&work)
                && let Some(input) = builder.outcome(job, work)?
            {
                builder.apply_input(input)?;
            }
        }
        Ok(builder)
    }

    /// Applies an input to the search, and records it for the ledger.
    pub fn apply_input(&mut self, input: Input) -> Result<()> {
        self.search.apply(&input).map(|()| self.inputs.push(input))
    }

    /// Stores a file, adds it to the files that the move keeps, and returns its hash.
    pub fn put(&mut self, bytes: Vec<u8>) -> Hash {
        let hash = self.storage.put(bytes);
        self.kept.insert(hash);
        hash
    }

    /// Stores a tree and returns its hash. Its files must come from stored trees or receipts, which
    /// the ledger already names.
    pub fn put_tree(&mut self, mut tree: Tree) -> Hash {
        self.put(tree.encode())
    }

    /// Keeps files that a receipt names, even if `gc` drops that receipt's artifacts.
    pub fn keep_files(&mut self, files: &[File]) {
        let stored = files.iter().filter(|file| !file.bulky);
        self.kept.extend(stored.map(|file| file.sha256));
    }

    /// Keeps a tree that a client has uploaded, and all its files.
    pub fn keep_tree(&mut self, hash: Hash) -> Result<Hash> {
        self.kept.extend(
            self.storage
                .tree(hash)?
                .files
                .iter()
                .map(|file| file.sha256)
                .chain([hash]),
        );
        Ok(hash)
    }

    /// Loads a harness, makes it the current one, and keeps it and its held-out files.
    pub fn keep_harness(&mut self, hash: Hash) -> Result<()> {
        self.harness = self.storage.decode(hash, "the campaign's file")?;
        self.kept.insert(hash);
        if let Some(tree) = self.harness.held_out_files {
            self.keep_tree(tree)?;
        }
        Ok(())
    }

    /// Returns the finished move, with units for new work and cancellations for withdrawn work.
    pub fn finish(mut self) -> Result<JobUpdate> {
        self.launch()?;
        let search = &self.search;
        let before = self.job.map(search_of).transpose()?;
        let withdrawn = before
            .into_iter()
            .flat_map(|before| before.open_work.difference(&search.open_work));
        let is_open = |unit: &String| self.job.is_some_and(|job| units::is_open(job, unit));
        let cancels: Vec<String> = withdrawn
            .flat_map(|&work| [units::name(search, work), units::score_name(work)])
            .filter(is_open)
            .collect();
        let course = if search.ended {
            DriverPhase::Ended
        } else if search.open_work.is_empty()
            && (search.blocked().is_some() || !view::awaited_commands(search, "").is_empty())
        {
            DriverPhase::Blocked
        } else {
            DriverPhase::Searching
        };
        let verdicts = search.verdicts[before.map_or(0, |before| before.verdicts.len())..].to_vec();
        let record = Record {
            inputs: self.inputs,
            verdicts,
        };
        let state = Hash::of(&to_json(&(
            self.job.and_then(|job| Some(job.steering.as_ref()?.state)),
            &record,
        )));
        let wake_at = search.wake_ms().and_then(|ms| {
            Timestamp::from_millisecond(self.began.as_millisecond() + ms as i64).ok()
        });
        let seen = self.job.map_or(0, |job| job.steered_ends) + cancels.len() as u64;
        let steering = DriverStatus {
            director: None,
            search: None,
            course,
            state,
            counts: None,
            study: None,
            campaign: Some(record),
            seen,
            wake_at,
        };
        Ok(JobUpdate {
            plans: self.plans,
            steering,
            notes: Vec::new(),
            keeps: self.storage.put_list(&self.kept),
            cancels,
        })
    }
}
