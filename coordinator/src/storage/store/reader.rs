//! Reads from one consistent view of the store.

use muster_engine::queue::PoolRecord;
use muster_proto::api::JobStatus;
use muster_proto::ledger::{Entry, Event, Head, LeaseTimes};
use muster_proto::nodes::NodeEnd;
use muster_proto::receipt::Receipt;
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, JobId};
use redb::{ReadTransaction, ReadableDatabase, ReadableTable};

use super::database::Store;
use super::tables::{
    BLOBS, EVENTS, FINGERPRINTS, JOB_EVENTS, JOBS, LIVE, META, REPLIES, TO_NOTIFY, job_key, parse,
};
use super::{pool_record, shells};
use crate::storage::error::{Error, Result};

/// The events that a walk over the ledger reads in one transaction.
const PAGE: usize = 2_000;

/// The store as one commit has left it.
pub struct Reader(ReadTransaction);

impl Reader {
    fn meta(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self
            .0
            .open_table(META)?
            .get(key)?
            .map(|value| value.value().to_vec()))
    }

    /// The newest signed checkpoint, and the head that it signs.
    pub fn checkpoint(&self) -> Result<(Head, Vec<u8>)> {
        let Some(line) = self.meta("checkpoint")? else {
            return Ok((Head::EMPTY, Vec::new()));
        };
        let entry: Entry = parse(&line, "the checkpoint")?;
        Ok((
            Head {
                seq: entry.seq.saturating_sub(1),
                hash: entry.prev,
            },
            line,
        ))
    }

    /// The pool's workers, tokens and groups.
    pub fn pool(&self) -> Result<PoolRecord> {
        pool_record::read(&self.0)
    }

    /// Whether `head` is an event of this ledger.
    pub fn contains(&self, head: Head) -> Result<bool> {
        Ok(self
            .0
            .open_table(EVENTS)?
            .get(head.seq)?
            .is_some_and(|line| Hash::of(line.value()) == head.hash))
    }

    /// The line of event `seq`.
    pub fn line(&self, seq: u64) -> Result<Vec<u8>> {
        let events = self.0.open_table(EVENTS)?;
        let line = events
            .get(seq)?
            .ok_or_else(|| Error::Damaged(format!("event {seq} is gone")))?;
        Ok(line.value().to_vec())
    }

    /// Event `seq`.
    pub fn entry(&self, seq: u64) -> Result<Entry> {
        parse(&self.line(seq)?, format_args!("event {seq}"))
    }

    /// Up to `most` lines after event `after`: of one job, or of all.
    pub fn lines(
        &self,
        job: Option<JobId>,
        after: u64,
        most: usize,
    ) -> Result<Vec<(u64, Vec<u8>)>> {
        let events = self.0.open_table(EVENTS)?;
        let mut lines = Vec::new();
        let Some(job) = job else {
            for entry in events.range(after.saturating_add(1)..)?.take(most) {
                let (seq, line) = entry?;
                lines.push((seq.value(), line.value().to_vec()));
            }
            return Ok(lines);
        };
        let index = self.0.open_table(JOB_EVENTS)?;
        let first = job_key(job, after.saturating_add(1));
        let last = job_key(job, u64::MAX);
        for entry in index.range(first..=last)? {
            let numbers = entry?.1;
            for seq in numbers
                .value()
                .as_chunks()
                .0
                .iter()
                .map(|seq| u64::from_be_bytes(*seq))
                .filter(|&seq| seq > after)
            {
                if lines.len() == most {
                    return Ok(lines);
                }
                let line = events
                    .get(seq)?
                    .ok_or_else(|| Error::Damaged(format!("event {seq} is gone")))?;
                lines.push((seq, line.value().to_vec()));
            }
        }
        Ok(lines)
    }

    /// The receipt in event `seq`.
    pub fn receipt(&self, seq: u64) -> Result<Receipt> {
        Ok(self.timed_receipt(seq)?.0)
    }

    /// The receipt in event `seq`, with how long its unit waited and was leased.
    pub fn timed_receipt(&self, seq: u64) -> Result<(Receipt, Option<LeaseTimes>)> {
        match self.entry(seq)?.event {
            Event::Receipt { receipt, times, .. } => Ok((*receipt, times)),
            Event::NodeEnded {
                end: NodeEnd::Reported(receipt),
                ..
            } => Ok((*receipt, None)),
            _ => Err(Error::Damaged(format!("event {seq} is not a receipt"))),
        }
    }

    /// The jobs that can still move.
    pub fn live_jobs(&self) -> Result<Vec<JobId>> {
        self.0
            .open_table(LIVE)?
            .iter()?
            .map(|entry| Ok(JobId(entry?.0.value())))
            .collect()
    }

    /// The status of a job when it last began or ceased to be live.
    pub fn status(&self, job: JobId) -> Result<Option<JobStatus>> {
        self.0
            .open_table(JOBS)?
            .get(job.0)?
            .map(|status| parse(status.value(), format_args!("job {job}")))
            .transpose()
    }

    /// The stored statuses of up to `most` of the jobs after `after`, oldest first.
    pub fn statuses(&self, after: JobId, most: usize) -> Result<Vec<JobStatus>> {
        let mut statuses = Vec::new();
        for row in self.0.open_table(JOBS)?.range(after.0 + 1..)?.take(most) {
            let (job, status) = row?;
            statuses.push(parse(status.value(), JobId(job.value()))?);
        }
        Ok(statuses)
    }

    /// The environment of the shell that submitted a job, without its secrets.
    pub fn shell(&self, job: JobId) -> Result<Option<ShellEnv>> {
        shells::read(&self.0, job)
    }

    /// The variables that are kept out of stored shells.
    pub fn secret_names(&self) -> Result<std::collections::BTreeSet<String>> {
        self.meta("secret_names")?
            .map_or(Ok(Default::default()), |bytes| {
                parse(&bytes, "the names of secrets")
            })
    }

    /// Up to `most` of the events after `after` that wait for a `notify`.
    pub fn to_notify(&self, after: u64, most: usize) -> Result<Vec<Entry>> {
        let table = self.0.open_table(TO_NOTIFY)?;
        let waiting = table.range(after + 1..)?.take(most);
        waiting.map(|row| self.entry(row?.0.value())).collect()
    }

    /// The reply to the change that had this idempotency key.
    pub fn reply(&self, key: Hash) -> Result<Option<Vec<u8>>> {
        Ok(self
            .0
            .open_table(REPLIES)?
            .get(&key.0[..])?
            .map(|reply| reply.value().to_vec()))
    }

    /// The bytes of a small blob.
    pub fn blob(&self, hash: Hash) -> Result<Option<Vec<u8>>> {
        Ok(self
            .0
            .open_table(BLOBS)?
            .get(&hash.0[..])?
            .map(|bytes| bytes.value().to_vec()))
    }

    /// The hash and the size of each small blob.
    pub fn blobs(&self) -> Result<Vec<(Hash, u64)>> {
        let mut blobs = Vec::new();
        for entry in self.0.open_table(BLOBS)?.iter()? {
            let (hash, bytes) = entry?;
            blobs.extend(
                hash.value()
                    .try_into()
                    .ok()
                    .map(|hash| (Hash(hash), bytes.value().len() as u64)),
            );
        }
        Ok(blobs)
    }

    /// The event up to which the ledger has been searched for fingerprints.
    pub fn fingerprinted(&self) -> Result<u64> {
        self.meta("fingerprinted")?
            .map_or(Ok(0), |bytes| parse(&bytes, "the index of fingerprints"))
    }

    /// The newest event that made a unit with this fingerprint done.
    pub fn fingerprint(&self, fingerprint: Hash) -> Result<Option<u64>> {
        Ok(self
            .0
            .open_table(FINGERPRINTS)?
            .get(&fingerprint.0[..])?
            .map(|seq| seq.value()))
    }
}

impl Store {
    /// Reads from one consistent view. Keep `work` short: the file grows for as long as a reader is open.
    pub fn read<T>(&self, work: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
        self.with(|database| work(&Reader(database.begin_read()?)))
    }

    /// The lines of an export, a page at a time, and the head at which it ends. The last line is the
    /// checkpoint that was signed when that head was committed. Signing now would vouch for whatever
    /// had been done to the store since.
    pub fn export(&self) -> Result<(Head, impl Iterator<Item = Result<Vec<Vec<u8>>>>)> {
        let (head, checkpoint) = self.read(|reader| reader.checkpoint())?;
        let page = move |after: u64| {
            let lines = self.read(|reader| reader.lines(None, after, PAGE))?;
            let last = head.seq.min(after + PAGE as u64);
            Ok(lines
                .into_iter()
                .filter(|(seq, _)| *seq <= last)
                .map(|(_, line)| line)
                .collect())
        };
        Ok((
            head,
            (0..head.seq)
                .step_by(PAGE)
                .map(page)
                .chain([Ok(vec![checkpoint])]),
        ))
    }

    /// Visits the events after `after`, of one job or of all, and returns the number of the last.
    pub fn walk(
        &self,
        job: Option<JobId>,
        after: u64,
        visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<u64> {
        self.walk_where(job, after, |_| true, visit)
    }

    /// Does the same, but parses and visits only the lines that `is_wanted` accepts.
    pub fn walk_where(
        &self,
        job: Option<JobId>,
        mut after: u64,
        is_wanted: impl Fn(&[u8]) -> bool,
        mut visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<u64> {
        loop {
            let lines = self.read(|reader| reader.lines(job, after, PAGE))?;
            for (seq, line) in &lines {
                if is_wanted(line) {
                    visit(parse(line, format_args!("event {seq}"))?)?;
                }
                after = *seq;
            }
            if lines.len() < PAGE {
                return Ok(after);
            }
        }
    }
}
