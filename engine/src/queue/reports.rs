//! Records the receipts that workers report. At most one counts for each lease, and only from the
//! worker that holds the lease.

use muster_proto::ledger::{Event, Verdict};
use muster_proto::nodes::NodeEnd;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::{Confirmation, Report};
use muster_proto::{Hash, Token, WorkerName};

use super::Queue;
use super::expiry::LeaseLoss;
use super::verdict::Judgement;

impl Queue {
    pub(super) fn report(&mut self, worker: &WorkerName, mut report: Report) -> Confirmation {
        let token = report.token;
        #[cfg(feature = "sabotage")]
        let (ref worker, token) = self
            .unfenced(&report.receipt)
            .unwrap_or((worker.clone(), token));
        let Some((job, index)) = self.leased_unit(worker, token) else {
            return if self.has_recorded(token, &report.receipt) {
                Confirmation::Recorded
            } else {
                Confirmation::ClaimLost
            };
        };
        if report.is_salvage {
            self.save_salvaged_checkpoint(worker, token, report.receipt);
            return Confirmation::Recorded;
        }
        self.stamp_receipt(token, &mut report.receipt);
        if self.rank_of(token) == 0 {
            self.record_rungs(job, index, &report.rungs, false);
            if let Some(review) = &report.review {
                _ = self.record_review_request(token, review);
            }
        }
        if self.nodes_of(token).is_some() {
            self.end_node(token, NodeEnd::Reported(report.receipt));
        } else {
            self.record_report(Report { token, ..report });
        }
        Confirmation::Recorded
    }

    /// Ends an attempt with its receipt, which has been stamped.
    pub(super) fn record_report(
        &mut self,
        Report {
            token,
            mut receipt,
            next,
            step,
            ..
        }: Report,
    ) {
        let (tracked, leased) = self.leased(token);
        let (job, index) = (tracked.job, tracked.unit);
        let worker = &receipt.worker.clone();
        let gpus = leased.node(tracked.rank).gpus.clone();
        let attempt = self.gpu_attempt(self.loaded(job), index, leased, tracked.rank, &receipt);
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
            .filter(|suspect| {
                suspect != worker && receipt.nodes.iter().all(|it| it.worker != *suspect)
            });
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
            return;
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
    }

    /// Makes `tree` the checkpoint of a running attempt's unit, unless the attempt's work is no longer wanted.
    pub(super) fn save_progress(&mut self, token: Token, tree: Hash) {
        let (tracked, leased) = self.leased(token);
        let job = self.loaded(tracked.job);
        if leased.stop_cause.is_none() && job.history(tracked.unit).checkpoint != Some(tree) {
            self.emit(Event::ProgressSaved {
                job: job.id,
                unit: job.unit_name(tracked.unit),
                tree,
            });
        }
    }

    /// Fills in whose receipt this is from its lease, since the worker's word is not trusted.
    fn stamp_receipt(&self, token: Token, receipt: &mut Receipt) {
        let (tracked, leased) = self.leased(token);
        let job = tracked.job;
        let index = tracked.unit;
        receipt.job = job;
        receipt.unit = self.loaded(job).unit_name(index);
        receipt.worker = leased.node(tracked.rank).worker.clone();
        receipt.nodes.clear();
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
        receipt: Box<Receipt>,
    ) {
        let cause = format!("{worker} was restarted while it ran");
        if self.nodes_of(token).is_some() {
            let end = NodeEnd::Lost {
                cause,
                counted: true,
                salvaged: Some(receipt),
            };
            return self.end_node(token, end);
        }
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
        self.expire(token, &cause, LeaseLoss::Crash);
    }

    #[cfg(feature = "sabotage")]
    fn unfenced(&self, receipt: &Receipt) -> Option<(WorkerName, Token)> {
        let job = self.job(receipt.job).ok().filter(|_| self.is_unfenced)?;
        let lease = &job.leases.get(&job.find(&receipt.unit).ok()?)?.lease;
        let counts = lease.peers.is_empty() && !self.has_recorded(lease.token, receipt);
        counts.then(|| (lease.worker.clone(), lease.token))
    }

    /// Whether this is a repeat, after a reply that was lost. An attempt has only one lease.
    fn has_recorded(&self, token: Token, receipt: &Receipt) -> bool {
        let Some(job) = self.find_job(receipt.job) else {
            return false;
        };
        job.find(&receipt.unit).is_ok_and(|index| {
            if job.spec(index).ask.is_multi_node() {
                job.has_reported_node(index, token)
            } else {
                job.receipt(index, Some(receipt.attempt)).is_some()
            }
        })
    }
}
