//! Decides which artifacts `muster gc` may drop, and records that they were dropped.

use crate::queue::{Queue, UnitIndex};
use muster_proto::ledger::Event;
use muster_proto::{JobId, Refusal, Timestamp};

impl Queue {
    /// Returns the receipts of `units` whose artifacts may be dropped, and the number of units that
    /// are spared because their artifacts are still needed.
    pub fn droppable(&self, id: JobId, units: &[String]) -> Result<(Vec<u64>, u64), Refusal> {
        let job = self.job(id)?;
        if job.adds_own_units() && !units.is_empty() {
            return Err(Refusal::wrong_state(
                format!("{id} adds its own units, and their files are its evidence"),
                "keep large outputs on workers with `bulky`",
            ));
        }
        let mut receipts = Vec::new();
        let mut needed = 0;
        for name in units {
            let index = job.find(name)?;
            if job.is_still_needed(index) || self.is_needed_elsewhere(job, index) {
                needed += 1;
            } else {
                receipts.extend(
                    job.receipts(index)
                        .map(|(_, seq)| seq)
                        .filter(|&seq| !job.has_dropped(seq)),
                );
            }
        }
        Ok((receipts, needed))
    }

    /// Returns the units that still have a claim on their artifacts, if the job has been at rest since `before`.
    /// A job that is held has none, and neither has a study or a campaign, whose files are its evidence.
    pub fn units_at_rest_since(
        &self,
        id: JobId,
        before: Timestamp,
    ) -> Result<Vec<String>, Refusal> {
        let job = self.job(id)?;
        let status = job.status();
        let may_move = job.is_live() || !status.at_rest() || status.held.is_some();
        if may_move || job.adds_own_units() || status.updated > before {
            return Ok(Vec::new());
        }
        let has_claim =
            |&index: &UnitIndex| job.receipts(index).any(|(_, seq)| !job.has_dropped(seq));
        let units = job.unit_indexes().filter(has_claim);
        Ok(units.map(|index| job.unit_name(index)).collect())
    }

    /// Records that the artifacts of these receipts have been dropped.
    pub fn drop_artifacts(&mut self, job: JobId, receipts: &[u64]) {
        // In parts, so that each event fits a message.
        for part in receipts.chunks(10_000) {
            self.emit(Event::ArtifactsDropped {
                job,
                receipts: part.to_vec(),
            });
        }
    }
}
