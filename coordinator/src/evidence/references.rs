//! Walks the ledger to find every blob that it refers to, and whether that blob must be on the coordinator, is kept
//! on a worker, or has been dropped. `verify` and `gc` both work from this list.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use muster_proto::api::JobState;
use muster_proto::files::{Artifacts, Tree};
use muster_proto::ledger::{Entry, Event, Verdict};
use muster_proto::receipt::Receipt;
use muster_proto::{Hash, JobId, WorkerName};

use crate::pool::Pool;
use crate::storage::error::{Result, if_whole};

/// What the pool owes for a blob. Where events give one blob several duties, the last in this list holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retention {
    /// `gc` dropped it, or it is a checkpoint that no attempt will be handed.
    Dropped {
        artifact: bool,
        holders: Vec<WorkerName>,
    },
    /// Dropped, but kept if it is still here, because an unfinished job receives it: an input of `reproduce`, or
    /// a file of a data set that has been replaced or removed.
    Borrowed,
    /// It is a bulky file, which its worker keeps.
    OnWorker,
    /// The coordinator must have it.
    Stored,
}

/// The ledger's reference to one blob.
pub struct Reference {
    /// The first event that gave it this retention.
    pub event: u64,
    /// The job that has this claim on it through that event. A file of a data set has none.
    pub job: Option<JobId>,
    /// Whether it is only an artifact or a kept file, which `gc` can drop.
    pub is_artifact: bool,
    /// What the pool owes.
    pub retention: Retention,
}

/// The event that names a blob, and the job for which it does. They differ in their job if a receipt is reused.
#[derive(Clone, Copy)]
struct Claim {
    event: u64,
    job: Option<JobId>,
    is_artifact: bool,
}

/// The checkpoint folder and the files of one node.
#[derive(Clone)]
struct NodeUploads {
    claim: Claim,
    folder: Option<Hash>,
    lists: Vec<Artifacts>,
}

/// A bulky file that has not been dropped.
pub struct BulkyFile {
    /// Its length in bytes.
    pub size: u64,
    /// The workers that have made it.
    pub holders: BTreeSet<WorkerName>,
}

/// The references of the events that have been walked so far.
#[derive(Default)]
pub struct References {
    /// The reference to each blob.
    pub blobs: HashMap<Hash, Reference>,
    /// Those of the blobs that are bulky files, and have not been dropped.
    pub bulky: HashMap<Hash, BulkyFile>,
    /// Each job's receipts whose artifacts were dropped, each with the event that dropped them.
    dropped: HashMap<(JobId, u64), u64>,
    /// The checkpoint that each unfinished unit would be handed, and the event that saved it.
    checkpoints: HashMap<(JobId, String), (Hash, Claim)>,
    /// What each node of a running attempt has uploaded, and the attempt's receipt or checkpoint may come to name.
    of_nodes: HashMap<(JobId, String), BTreeMap<u32, NodeUploads>>,
    /// The lists of inputs that plans pin, each with its claim.
    pinned: Vec<(Hash, Claim)>,
    /// The content of each data set, with the event that added it.
    data_sets: BTreeMap<String, (Hash, u64)>,
    /// The content of data sets that each job has pinned, with the first event that did.
    pinned_data: BTreeMap<(JobId, Hash), u64>,
    /// The snapshots whose files have been claimed already.
    snapshots: HashSet<Hash>,
    /// The job whose events are walked. Without one, all are.
    only: Option<JobId>,
    /// The last event that was walked.
    walked: u64,
}

/// A list that is missing or altered is reported as a blob like any other. What it named is unknown.
fn readable<T: Default>(result: Result<T>) -> Result<T> {
    Ok(if_whole(result)?.unwrap_or_default())
}

impl References {
    /// Walks the events of one job or of all, as if the receipts in `dropping` were dropped too.
    pub fn gather(
        pool: &Pool,
        only: Option<JobId>,
        dropping: Vec<(JobId, u64)>,
    ) -> Result<References> {
        let dropped = dropping
            .into_iter()
            .map(|receipt| (receipt, u64::MAX))
            .collect();
        let mut references = References {
            only,
            dropped,
            ..References::default()
        };
        pool.store.walk(only, 0, |entry| {
            if let Event::ArtifactsDropped { job, receipts } = entry.event {
                references
                    .dropped
                    .extend(receipts.into_iter().map(|seq| ((job, seq), entry.seq)));
            }
            Ok(())
        })?;
        references.catch_up(pool)?;
        Ok(references)
    }

    /// Adds the references of the events that were committed since the last walk.
    pub fn catch_up(&mut self, pool: &Pool) -> Result<()> {
        self.walked = pool
            .store
            .walk(self.only, self.walked, |entry| self.add_event(pool, entry))?;
        for (tree, claim) in self.checkpoints.values().copied().collect::<Vec<_>>() {
            self.add_tree(pool, tree, claim)?;
        }
        let nodes = self.of_nodes.values().flat_map(BTreeMap::values);
        for NodeUploads {
            claim,
            folder,
            lists,
        } in nodes.cloned().collect::<Vec<_>>()
        {
            if let Some(tree) = folder {
                self.add_tree(pool, tree, claim)?;
            }
            for list in lists {
                self.add_artifacts(pool, &list, None, claim, false)?;
            }
        }
        let live = pool.store.read(|reader| reader.live_jobs())?;
        for (list, claim) in self
            .pinned
            .clone()
            .into_iter()
            .filter(|(_, claim)| claim.job.is_some_and(|job| live.contains(&job)))
        {
            for input in readable(pool.stored_inputs(list))? {
                let files = readable::<Tree>(input.files.tree(|hash| pool.blobs.tree(hash)))?.files;
                for file in files {
                    self.add(file.sha256, claim, Retention::Borrowed);
                }
            }
        }
        self.add_data_sets(pool, &live)
    }

    /// Adds the files of the data sets, and of the earlier content that running or blocked jobs have pinned.
    fn add_data_sets(&mut self, pool: &Pool, live: &[JobId]) -> Result<()> {
        let mut trees = BTreeMap::new();
        for (&(job, tree), &event) in &self.pinned_data {
            let status = pool.store.read(|reader| reader.status(job))?;
            let may_go_on =
                status.is_some_and(|it| matches!(it.state, JobState::Running | JobState::Blocked));
            if may_go_on || live.contains(&job) {
                trees.insert(tree, (event, Retention::Borrowed));
            }
        }
        for &(tree, event) in self.data_sets.values() {
            trees.insert(tree, (event, Retention::Stored));
        }
        for (tree, (event, retention)) in trees {
            let claim = Claim {
                event,
                job: None,
                is_artifact: false,
            };
            for hash in readable(pool.blobs.tree(tree))?
                .stored_blobs()
                .chain([tree])
            {
                self.add(hash, claim, retention.clone());
            }
        }
        Ok(())
    }

    fn note_pinned_data(&mut self, job: JobId, event: u64, pins: &BTreeMap<String, Hash>) {
        for &tree in pins.values() {
            self.pinned_data.entry((job, tree)).or_insert(event);
        }
    }

    fn add(&mut self, hash: Hash, claim: Claim, retention: Retention) {
        let claimed = |retention| Reference {
            event: claim.event,
            job: claim.job,
            is_artifact: claim.is_artifact,
            retention,
        };
        let entry = self.blobs.entry(hash);
        let reference = entry.or_insert_with(|| claimed(retention.clone()));
        match (&mut reference.retention, retention) {
            (Retention::Dropped { holders, .. }, Retention::Dropped { holders: more, .. }) => {
                holders.extend(
                    more.into_iter()
                        .filter(|it| !holders.contains(it))
                        .collect::<Vec<_>>(),
                );
            }
            (known, retention) if retention > *known => *reference = claimed(retention),
            _ => reference.is_artifact &= claim.is_artifact,
        }
    }

    fn add_tree(&mut self, pool: &Pool, tree: Hash, claim: Claim) -> Result<()> {
        self.add(tree, claim, Retention::Stored);
        let Tree { files, series, .. } = readable(pool.blobs.tree(tree))?;
        let blobs = files
            .iter()
            .map(|file| file.sha256)
            .chain(series.map(|series| series.sha256));
        for hash in blobs {
            self.add(hash, claim, Retention::Stored);
        }
        Ok(())
    }

    /// Adds the files of the receipt in `event` for `job`, which ran it or reused it in event `since`.
    fn add_files_of(
        &mut self,
        pool: &Pool,
        receipt: &Receipt,
        event: u64,
        job: JobId,
        since: u64,
    ) -> Result<()> {
        let claim = Claim {
            event,
            job: Some(job),
            is_artifact: false,
        };
        let dropped = self.dropped.contains_key(&(job, event));
        self.add_artifacts(pool, &receipt.files, Some(&receipt.worker), claim, dropped)?;
        // `reuse` does not look at kept files, so they may have been dropped before another job reused it.
        let were_gone = self
            .dropped
            .get(&(receipt.job, event))
            .is_some_and(|&dropped_in| dropped_in < since);
        let is_kept_dropped = dropped || were_gone;
        self.add_artifacts(
            pool,
            &receipt.kept.files,
            Some(&receipt.worker),
            claim,
            is_kept_dropped,
        )
    }

    fn add_artifacts(
        &mut self,
        pool: &Pool,
        files: &Artifacts,
        holder: Option<&WorkerName>,
        claim: Claim,
        dropped: bool,
    ) -> Result<()> {
        if let Artifacts::Stored { tree, .. } = files {
            self.add(*tree, claim, Retention::Stored);
        }
        for file in readable::<Tree>(files.tree(|hash| pool.blobs.tree(hash)))?.files {
            let retention = match (dropped, file.bulky) {
                (true, bulky) => Retention::Dropped {
                    artifact: true,
                    holders: holder.filter(|_| bulky).into_iter().cloned().collect(),
                },
                (false, true) => Retention::OnWorker,
                (false, false) => Retention::Stored,
            };
            if retention == Retention::OnWorker {
                let bulky = self.bulky.entry(file.sha256).or_insert(BulkyFile {
                    size: file.size,
                    holders: BTreeSet::new(),
                });
                bulky.holders.extend(holder.cloned());
            }
            let of_artifact = Claim {
                is_artifact: true,
                ..claim
            };
            self.add(file.sha256, of_artifact, retention);
        }
        Ok(())
    }

    fn add_snapshot(&mut self, pool: &Pool, snapshot: Option<Hash>, claim: Claim) -> Result<()> {
        match snapshot {
            Some(tree) if self.snapshots.insert(tree) => self.add_tree(pool, tree, claim),
            _ => Ok(()),
        }
    }

    /// Keeps what the nodes of an attempt upload until the attempt has ended, and their logs for good.
    fn follow_nodes(&mut self, job: JobId, event: &Event, claim: Claim) {
        let (unit, node, folder, lists) = match event {
            Event::NodeSaved {
                unit, node, tree, ..
            } => (unit, *node, *tree, Vec::new()),
            Event::NodeEnded {
                unit, node, end, ..
            } => {
                let Some(receipt) = end.receipt() else { return };
                for hash in receipt.records() {
                    self.add(hash, claim, Retention::Stored);
                }
                (
                    unit,
                    *node,
                    receipt.checkpoint,
                    receipt.file_lists().map(Clone::clone).into(),
                )
            }
            // The nodes' folders are joined against the list of the checkpoint that they were handed.
            Event::Leased { unit, lease, .. } if !lease.peers.is_empty() => {
                if let Some(&(tree, claim)) = self.checkpoints.get(&(job, unit.clone())) {
                    self.add(tree, claim, Retention::Stored);
                }
                return;
            }
            _ if self.of_nodes.is_empty() => return,
            Event::LeaseExpired { unit, .. } => {
                return drop(self.of_nodes.remove(&(job, unit.clone())));
            }
            Event::Receipt { receipt, .. } => {
                return drop(self.of_nodes.remove(&(job, receipt.unit.clone())));
            }
            _ => return,
        };
        let nodes = self.of_nodes.entry((job, unit.clone())).or_default();
        nodes.insert(
            node,
            NodeUploads {
                claim,
                folder,
                lists,
            },
        );
    }

    fn add_event(&mut self, pool: &Pool, Entry { seq, event, .. }: Entry) -> Result<()> {
        let Some(job) = event.job() else {
            match event {
                Event::DataSetAdded { set, .. } => {
                    self.data_sets.insert(set.name, (set.tree, seq));
                }
                Event::DataSetRemoved { name, .. } => _ = self.data_sets.remove(&name),
                _ => {}
            }
            return Ok(());
        };
        let claim = Claim {
            event: seq,
            job: Some(job),
            is_artifact: false,
        };
        self.follow_nodes(job, &event, claim);
        match event {
            Event::JobSubmitted { plan, snapshot, .. }
            | Event::UnitsAdded { plan, snapshot, .. } => {
                self.add(plan.hash, claim, Retention::Stored);
                if let Some(plan) = if_whole(pool.blobs.plan(plan.hash))? {
                    for list in plan.units.iter().filter_map(|it| it.inputs) {
                        self.add(list, claim, Retention::Stored);
                        self.pinned.push((list, claim));
                    }
                    for spec in plan.specs() {
                        self.note_pinned_data(job, seq, &spec.ask.stored_data);
                    }
                }
                self.add_snapshot(pool, snapshot, claim)
            }
            Event::Retried { snapshot, set, .. } => {
                if let Some(patch) = set {
                    self.note_pinned_data(job, seq, &patch.stored_data);
                }
                self.add_snapshot(pool, snapshot, claim)
            }
            Event::Steered { keeps, .. } => self.add_tree(pool, keeps, claim),
            Event::ReviewRequested { review, .. } => review
                .files
                .map_or(Ok(()), |tree| self.add_tree(pool, tree, claim)),
            Event::ProgressSaved { job, unit, tree } => {
                self.checkpoints.insert((job, unit), (tree, claim));
                Ok(())
            }
            Event::Receipt {
                verdict, receipt, ..
            } => {
                for hash in receipt.records() {
                    self.add(hash, claim, Retention::Stored);
                }
                let unit = (receipt.job, receipt.unit.clone());
                match (verdict, receipt.checkpoint) {
                    (Verdict::Done | Verdict::Skipped, _) => drop(self.checkpoints.remove(&unit)),
                    (_, Some(tree)) => drop(self.checkpoints.insert(unit, (tree, claim))),
                    _ => {}
                }
                self.add_files_of(pool, &receipt, seq, receipt.job, seq)
            }
            Event::Reused {
                job,
                receipt: source,
                ..
            } => {
                let receipt = pool.store.read(|reader| reader.receipt(source))?;
                self.add_files_of(pool, &receipt, source, job, seq)
            }
            _ => Ok(()),
        }
    }
}

/// What a blob is to the event that names it, such as `model.pt of j3/train.0`.
pub fn describe(pool: &Pool, seq: u64, hash: Hash) -> Result<String> {
    let path_in = |tree| {
        readable::<Tree>(tree).map(|tree| {
            tree.files
                .into_iter()
                .find(|it| it.sha256 == hash)
                .map(|it| it.path.to_string())
        })
    };
    let of_receipt = |receipt: &Receipt| -> Result<String> {
        let is_log = receipt.log.as_ref().is_some_and(|log| log.sha256 == hash);
        let [artifact, kept] = receipt
            .file_lists()
            .map(|it| path_in(it.tree(|tree| pool.blobs.tree(tree))));
        let path = artifact?.or(kept?);
        let what = path.unwrap_or_else(|| if is_log { "the log" } else { "a record" }.to_owned());
        Ok(format!("{what} of {}/{}", receipt.job, receipt.unit))
    };
    let entry = pool.store.read(|reader| reader.entry(seq))?;
    let job = entry
        .event
        .job()
        .map(|job| job.to_string())
        .unwrap_or_default();
    Ok(match &entry.event {
        Event::Receipt { receipt, .. } => of_receipt(receipt)?,
        Event::DataSetAdded { set, .. } => format!(
            "{} in the data set {}",
            path_in(pool.blobs.tree(set.tree))?.unwrap_or("the list of files".to_owned()),
            set.name
        ),
        Event::JobSubmitted { plan, .. } | Event::UnitsAdded { plan, .. } if plan.hash == hash => {
            format!("the plan of {job}")
        }
        Event::JobSubmitted {
            snapshot: Some(tree),
            ..
        }
        | Event::UnitsAdded {
            snapshot: Some(tree),
            ..
        }
        | Event::Retried {
            snapshot: Some(tree),
            ..
        } => {
            format!(
                "{} in the snapshot of {job}",
                path_in(pool.blobs.tree(*tree))?.unwrap_or("the list of files".to_owned())
            )
        }
        _ => format!("a file of {job}"),
    })
}
