//! Records the receipts that workers report. At most one counts for each lease, and only from the
//! worker that holds the lease.

use muster_proto::ledger::{Event, Verdict};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::{Confirmation, Report};
use muster_proto::{Token, WorkerName};

use super::Queue;
use super::expiry::LeaseLoss;
use super::verdict::Judgement;

impl Queue {
    pub(super) fn report(
        &mut self,
        worker: &WorkerName,
        Report {
            token,
            mut receipt,
            rungs,
            review,
            next,
            step,
            is_salvage,
        }: Report,
    ) -> Confirmation {
        #[cfg(feature = "sabotage")]
        let (ref worker, token) = self.unfenced(&receipt).unwrap_or((worker.clone(), token));
        let Some((job, index)) = self.leased_unit(worker, token) else {
            return if self.has_recorded(&receipt) {
                Confirmation::Recorded
            } else {
                Confirmation::ClaimLost
            };
        };
        if is_salvage {
            return self.save_salvaged_checkpoint(worker, token, &receipt);
        }
        self.stamp_receipt(token, &mut receipt);
        self.record_rungs(job, index, &rungs, false);

        if let Some(review) = &review {
            _ = self.record_review_request(token, review);
        }
        let gpus = self.lease_record(token).lease.gpus.clone();
        let attempt = self.gpu_attempt(self.loaded(job), index, self.lease_record(token), &receipt);
        let mut judgement = self.judge(token, &receipt, self.blame_card(&attempt, &receipt));
        // What the command did on its cards, even if its follow-ups then fail it.
        let outcome_on_cards = receipt.outcome;
        let is_steered = self.loaded(job).is_steered(index);
        // A director's tasks are its follow-ups. Other drivers add all units themselves.
        let may_add_units = !is_steered || self.loaded(job).plan.director.is_some();
        if let Some((name, bytes)) =
            next.filter(|_| judgement.verdict == Verdict::Done && may_add_units)
            && let Err(why) = self.add_follow_ups(job, index, &name, &bytes)
        {
            receipt.outcome = Outcome::Failed;
            receipt.error = Some(why);
            judgement = self.judge(token, &receipt, None);
        }
        let Judgement {
            verdict,
            reason,
            blames_card,
        } = judgement;
        let suspect = self
            .loaded(job)
            .history(index)
            .avoided_worker
            .clone()
            .filter(|suspect| suspect != worker);
        let hold = (verdict == Verdict::Done)
            .then(|| self.missing_metric(job, index, &receipt))
            .flatten();
        if matches!(verdict, Verdict::Done | Verdict::Skipped) {
            self.note_final_step(job, index, step);
        }
        let outcome = receipt.outcome;
        let was_a_shell = self.lease_record(token).spec.interactive && receipt.has_run();
        let times = Some(self.lease_record(token).times(self.now.wall));
        self.untrack_lease(token, outcome == Outcome::HandedBack);
        self.emit(Event::Receipt {
            verdict,
            reason,
            times,
            handled: is_steered && verdict != Verdict::Done,
            receipt,
        });
        if let Some(reason) = hold {
            self.emit(Event::Held {
                job,
                reason,
                automatic: true,
            });
        }
        // How a person leaves a shell says nothing of its worker or its cards.
        if was_a_shell {
            return Confirmation::Recorded;
        }
        if !matches!(verdict, Verdict::Void | Verdict::Skipped) {
            self.update_card_health(&attempt, outcome_on_cards, blames_card);
        }
        if verdict != Verdict::Void && !blames_card {
            self.update_streak(worker, job, index, gpus, outcome, verdict);
            if let Some(suspect) = suspect {
                self.settle_suspicion(&suspect, worker, job, index, outcome);
            }
        }
        Confirmation::Recorded
    }

    /// Fills in whose receipt this is from its lease, since the worker's word is not trusted.
    fn stamp_receipt(&self, token: Token, receipt: &mut Receipt) {
        let (tracked, leased) = self.leased(token);
        let job = tracked.job;
        let index = tracked.unit;
        receipt.job = job;
        receipt.unit = self.loaded(job).unit_name(index);
        receipt.worker = leased.lease.worker.clone();
        receipt.attempt = leased.lease.attempt;
        receipt.git = self.loaded(job).source(index).git;
        if self.loaded(job).history(index).has_checkpoint_of_other_code {
            receipt.fingerprint = None;
        }
    }

    /// Keeps the checkpoint of an attempt under which its worker died. The lease is lost all the same.
    fn save_salvaged_checkpoint(
        &mut self,
        worker: &WorkerName,
        token: Token,
        receipt: &Receipt,
    ) -> Confirmation {
        let (tracked, leased) = self.leased(token);
        let job = self.loaded(tracked.job);
        let is_wanted =
            leased.stop_cause.is_none() && receipt.snapshot == job.snapshot(tracked.unit);
        if let Some(tree) = receipt.checkpoint.filter(|_| is_wanted) {
            self.emit(Event::ProgressSaved {
                job: job.id,
                unit: job.unit_name(tracked.unit),
                tree,
            });
        }
        self.expire(
            token,
            &format!("{worker} was restarted while it ran"),
            LeaseLoss::Crash,
        );
        Confirmation::Recorded
    }

    #[cfg(feature = "sabotage")]
    fn unfenced(&self, receipt: &Receipt) -> Option<(WorkerName, Token)> {
        let job = self
            .job(receipt.job)
            .ok()
            .filter(|_| self.is_unfenced && !self.has_recorded(receipt))?;
        let lease = &job.leases.get(&job.find(&receipt.unit).ok()?)?.lease;
        Some((lease.worker.clone(), lease.token))
    }

    /// Whether this is a repeat, after a reply that was lost. An attempt has only one lease.
    fn has_recorded(&self, receipt: &Receipt) -> bool {
        let recorded =
            |job: &super::Job| job.receipt(job.find(&receipt.unit).ok()?, Some(receipt.attempt));
        self.job(receipt.job).ok().and_then(recorded).is_some()
    }
}
