//! Reads the ledger for a report of what was used.
//!
//! A lease may have been granted long before the window begins, so the first report reads the whole ledger. It leaves
//! bookmarks in memory, and a later report starts from the last bookmark before its window.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use muster_engine::decider::commands::GetLiveUse;
use muster_engine::usage::{JobLabel, Tally};
use muster_proto::api::{UsageGrouping, UsageReport};
use muster_proto::{JobId, Refusal, Timestamp};

use super::shared::Pool;
use crate::storage::error::Result;

/// The events between two bookmarks. A bookmark holds only the GPUs and the leases of its moment.
const BOOKMARK_EVERY: u64 = 20_000;

/// Tallies that have counted nothing, each by the number of the last event that it was given.
///
/// A report holds the lock while it reads, so that any number of them take one CPU at most.
#[derive(Default)]
pub struct UsageBookmarks(Mutex<BTreeMap<u64, Tally>>);

impl Pool {
    /// Reports what has been used from `since` until now.
    pub async fn usage(
        self: &Arc<Self>,
        since: Timestamp,
        by: UsageGrouping,
    ) -> std::result::Result<UsageReport, Refusal> {
        let (last_event, live) = self.decider.ask(GetLiveUse).await?;
        let until = Timestamp::now();
        let report = move |pool: &Pool| {
            let totals = pool.tally(since, last_event)?.finish(until, &live);
            pool.search_jobs(|jobs| {
                let label_of = |job: JobId| match jobs.binary_search_by_key(&job, |it| it.job) {
                    Ok(position) => JobLabel {
                        name: jobs[position].name.clone(),
                        owner: jobs[position].owner.clone(),
                    },
                    // A forced restore may have left out a job whose plan was lost.
                    Err(_) => JobLabel::default(),
                };
                totals.report(since, until, by, label_of)
            })
        };
        self.blocking(report).await
    }

    /// Returns a tally that has been given the events up to `last_event`. It blocks.
    fn tally(&self, since: Timestamp, last_event: u64) -> Result<Tally> {
        let lock = self.usage_bookmarks.0.lock();
        let mut bookmarks = lock.unwrap_or_else(PoisonError::into_inner);
        let nearest = bookmarks
            .range(..=last_event)
            .rfind(|(_, tally)| tally.is_before(since));
        let (after, mut tally) = match nearest {
            Some((&seq, tally)) => (seq, tally.for_window(since)),
            None => (0, Tally::new(since)),
        };
        self.store.walk(None, after, |entry| {
            if entry.seq <= last_event {
                tally.apply(entry.at, &entry.event);
                if entry.seq % BOOKMARK_EVERY == 0 {
                    bookmarks.insert(entry.seq, tally.for_window(since));
                }
            }
            Ok(())
        })?;
        Ok(tally)
    }
}
