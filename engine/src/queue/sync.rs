//! Handles a worker's sync request, which renews its leases, reports its receipts and claims new
//! work.

use muster_proto::ledger::Event;
use muster_proto::nodes::NodeEnd;
use muster_proto::wire::{Grant, Intent, LeaseRenewal, Stop, Sync, SyncReply};
use muster_proto::{Refusal, Token, WorkerName, text};

use super::expiry::LeaseLoss;
use super::job::StopCause;
use super::state::Restriction;
use super::{Queue, ReadBlob};

impl Queue {
    /// Handles one request of a worker: records its receipts, renews the leases that it names, and
    /// grants new ones. The caller must first check that every blob which the request names is
    /// stored.
    pub fn sync(&mut self, worker: &WorkerName, sync: Sync) -> Result<SyncReply, Refusal> {
        self.sync_with_blobs(worker, sync, &|_, _| None)
    }

    /// Does what [`Queue::sync`] does, and can `read` the lists of files that it must join for a multi-node unit.
    pub fn sync_with_blobs(
        &mut self,
        worker: &WorkerName,
        sync: Sync,
        read: ReadBlob<'_>,
    ) -> Result<SyncReply, Refusal> {
        self.admit(worker, &sync)?;
        let now = self.now.lease_clock;
        let presence = self.presence_mut(worker);
        presence.last_heard_ms = now;
        presence.seq = sync.seq;
        presence.intent = sync.intent;
        presence.time_left_ms = sync.time_left_ms;
        presence.external_mib = sync.outside_mib;
        presence.invited = None;
        let ends_because = sync.ends_because.filter(|_| sync.intent == Intent::Leave);
        presence.gone_because = ends_because.map(|why| text::clip(&why, 200));
        presence.readings = sync.readings;
        presence.lacks_secrets = sync.lacks_secrets;
        presence.data_sets = sync.data_sets;
        presence.gpu_status = sync.gpu_status;

        let mut reply = SyncReply {
            lease_ms: self.lease_ms,
            restored: self.state.pool.restored,
            ..SyncReply::default()
        };
        for report in sync.reports {
            self.reinstate_reported(worker, &report);
            reply
                .confirmed
                .push((report.token, self.report(worker, report)));
        }
        for &token in &sync.returned {
            if self.leased_unit(worker, token).is_some() {
                self.return_unstarted_lease(token);
            }
        }
        // This comes first, so that a lease which nobody uses keeps no other from being reinstated.
        self.expire_leases_of_earlier_starts(worker, &sync.holds, sync.incarnation);
        self.renew_all(worker, &sync.holds, &mut reply, read);
        reply.grants = self.settle_unnamed_leases(worker, &sync.holds, sync.intent);
        self.end_attempts_of_nodes(read);
        let granted = self.grant_leases(worker);
        reply
            .grants
            .extend(granted.into_iter().map(|token| self.grant_of(token)));
        reply.awaits_peers = self.awaits_peers(worker);
        if sync.intent == Intent::Leave {
            self.record_stop(worker);
        }
        Ok(reply)
    }

    /// Renews the leases that a request names. It adds to `reply` which attempts must stop, and the
    /// answers to the others' requests for a review.
    fn renew_all(
        &mut self,
        worker: &WorkerName,
        renewals: &[LeaseRenewal],
        reply: &mut SyncReply,
        read: ReadBlob<'_>,
    ) {
        for renewal in renewals {
            self.reinstate_held(worker, renewal);
        }
        for renewal in renewals {
            if let Some(stop) = self.renew(worker, renewal, read) {
                reply.stop.push((renewal.token, stop));
            }
        }
        for renewal in renewals {
            let token = renewal.token;
            if reply.stop.iter().any(|(stopped, _)| *stopped == token) {
                continue;
            }
            reply
                .meetings
                .extend(self.meeting(token).map(|it| (token, it)));
            // Node 0 speaks for all nodes, so the request of another is let go on at once.
            if self.rank_of(token) > 0 {
                reply
                    .answers
                    .extend(renewal.review.as_ref().map(|it| (token, it.number, None)));
                continue;
            }
            if let Some(review) = &renewal.review
                && let Some(answer) = self.record_review_request(token, review)
            {
                reply.answers.push((token, review.number, answer));
            }
            self.check_silence(token, renewal.silent_s.saturating_mul(1_000));
            self.check_idle_gpus(token);
        }
        self.presence_mut(worker).runs_lost_attempts =
            reply.stop.iter().any(|(_, stop)| *stop == Stop::ClaimLost);
    }

    /// Returns the leases of `worker` that its request does not name.
    fn unnamed_leases(&self, worker: &WorkerName, renewals: &[LeaseRenewal]) -> Vec<Token> {
        let is_unnamed = |token: &Token| renewals.iter().all(|renewal| renewal.token != *token);
        let leases = self.presence[worker].leases.iter().copied();
        leases
            .filter(|token| is_unnamed(token) && !self.has_node_ended(*token))
            .collect()
    }

    /// Ends the leases that were granted before the worker was restarted, and that it has not taken over.
    fn expire_leases_of_earlier_starts(
        &mut self,
        worker: &WorkerName,
        renewals: &[LeaseRenewal],
        incarnation: u64,
    ) {
        for token in self.unnamed_leases(worker, renewals) {
            let (tracked, leased) = self.leased(token);
            if leased.node(tracked.rank).incarnation != incarnation {
                let cause = format!("{worker} was restarted while it ran");
                self.expire(token, &cause, LeaseLoss::Crash);
            }
        }
    }

    /// Deals with the other leases of `worker` that its request does not name. Returns the grants to
    /// repeat, and ends the leases that the worker cannot or will not use.
    fn settle_unnamed_leases(
        &mut self,
        worker: &WorkerName,
        renewals: &[LeaseRenewal],
        intent: Intent,
    ) -> Vec<Grant> {
        let mut grants = Vec::new();
        for token in self.unnamed_leases(worker, renewals) {
            let (tracked, leased) = self.leased(token);
            if leased.lease.reinstated {
                // Its grant must not be repeated, since an attempt has been made under it.
                if !tracked.is_inherited {
                    self.expire(
                        token,
                        &format!("{worker} had already given it up"),
                        LeaseLoss::Revoked,
                    );
                }
            } else if intent == Intent::Claim && self.stop_order(token).is_none() {
                // A lost attempt may still be on the GPUs of a lease that was granted to a stale request,
                // or of a node, which is granted without its worker's asking.
                let may_collide = leased.nodes.is_some() || !leased.lease.gpus.is_empty();
                let must_wait = may_collide && self.presence[worker].runs_lost_attempts;
                let grant = self.repeat_grant(token);
                if !must_wait {
                    grants.push(grant);
                }
            } else if intent != Intent::Claim || !self.tracked_leases[&token].is_inherited {
                self.return_unstarted_lease(token);
            }
        }
        grants
    }

    /// Renews a lease and takes in its news. Says so if the attempt must stop.
    fn renew(
        &mut self,
        worker: &WorkerName,
        renewal: &LeaseRenewal,
        read: ReadBlob<'_>,
    ) -> Option<Stop> {
        let Some((job, index)) = self.leased_unit(worker, renewal.token) else {
            return Some(Stop::ClaimLost);
        };
        if !renewal.rungs.is_empty() && self.rank_of(renewal.token) == 0 {
            let was_stopped = self.stop_order(renewal.token).is_some();
            self.record_rungs(job, index, &renewal.rungs, true);
            if !was_stopped && self.stop_order(renewal.token).is_some() {
                self.wake_other_nodes(renewal.token);
            }
        }
        if self.nodes_of(renewal.token).is_some() {
            self.hear_node(renewal, read);
        } else if let Some(tree) = renewal.checkpoint {
            self.save_progress(renewal.token, tree);
        }
        let stop = self.stop_order(renewal.token);
        let deadline = self.deadline(job, index);
        let tracked = self.tracked_leases.get_mut(&renewal.token)?;
        self.needs_offers |= tracked.vram != renewal.vram;
        tracked.is_inherited = false;
        tracked.progress = renewal.progress;
        tracked.deadline = deadline;
        tracked.vram = renewal.vram;
        tracked.gpu_use.clone_from(&renewal.gpu_use);
        tracked.was_told_to_stop = stop.is_some();
        tracked.has_new_answer = false;
        stop
    }

    pub(super) fn stop_order(&self, token: Token) -> Option<Stop> {
        let leased = self.lease_record(token);
        match (
            &leased.stop_cause,
            &self.state.pool.workers[&leased.lease.worker].restriction,
        ) {
            (Some(StopCause::Cancelled), _) => Some(Stop::Cancelled),
            (Some(StopCause::Outranked(_)), _) => Some(Stop::Outranked),
            (None, _) if leased.preemption.is_some() => Some(Stop::HandBack),
            (None, _) if leased.nodes.is_some() => self.stop_of_nodes(token),
            (None, Some(Restriction::Drained { now: true })) => Some(Stop::HandBack),
            (None, _) => None,
        }
    }

    /// Whether there is news for a worker that no event stands for.
    pub fn has_workers_to_wake(&self) -> bool {
        !self.to_wake.is_empty()
    }

    /// Returns the workers that have not yet been told to stop an attempt or to take an answer.
    /// Each piece of news is returned only once.
    pub fn workers_to_wake(&mut self) -> Vec<WorkerName> {
        let mut workers = std::mem::take(&mut self.to_wake);
        let untold = self.tracked_leases.iter().filter(|(token, tracked)| {
            tracked.has_new_answer
                || (!tracked.was_told_to_stop && self.stop_order(**token).is_some())
        });
        for token in untold.map(|(token, _)| *token).collect::<Vec<_>>() {
            workers.push(self.lease_of(token).worker.clone());
            let is_stopped = self.stop_order(token).is_some();
            self.tracked_leases.entry(token).and_modify(|tracked| {
                tracked.was_told_to_stop = is_stopped;
                tracked.has_new_answer = false;
            });
        }
        workers.sort();
        workers.dedup();
        workers
    }

    /// Ends a lease under which nothing was started.
    fn return_unstarted_lease(&mut self, token: Token) {
        if self.nodes_of(token).is_some() {
            self.end_node(token, NodeEnd::Returned);
        } else {
            self.return_attempt(token);
        }
    }

    /// Ends an attempt of which nothing was started on any node.
    pub(super) fn return_attempt(&mut self, token: Token) {
        let tracked = &self.tracked_leases[&token];
        let event = Event::LeaseReturned {
            job: tracked.job,
            unit: self.loaded(tracked.job).unit_name(tracked.unit),
        };
        self.untrack_lease(token, true);
        self.emit(event);
    }

    /// Repeats a grant that the worker has not named yet, and extends its deadline. The extension
    /// is limited, so that a worker which never hears of the lease loses it.
    fn repeat_grant(&mut self, token: Token) -> Grant {
        let tracked = &self.tracked_leases[&token];
        let deadline = self
            .deadline(tracked.job, tracked.unit)
            .min(tracked.since + 3 * self.lease_ms);
        self.tracked_leases
            .entry(token)
            .and_modify(|tracked| tracked.deadline = deadline.max(tracked.deadline));
        self.grant_of(token)
    }

    fn grant_of(&self, token: Token) -> Grant {
        let (tracked, leased) = self.leased(token);
        let job = self.loaded(tracked.job);
        let index = tracked.unit;
        let lease = leased.node(tracked.rank);
        Grant {
            token,
            job: job.id,
            unit: job.unit_name(index),
            attempt: lease.attempt,
            ahead: lease.ahead,
            gpus: lease.gpus.clone(),
            vram_mib: lease.vram_mib,
            spec: leased.spec.clone(),
            params: job.params(index),
            snapshot: job.snapshot(index),
            folder: job.source(index).folder,
            setup: job.setup(index).cloned(),
            has_inputs: job.has_inputs(index),
            inputs: None,
            checkpoint: job.history(index).checkpoint,
            earlier_series: job.history(index).series.filter(|_| tracked.rank == 0),
            keep_bytes: job.keep_bytes(index),
            trace: job.trace,
            owner: job.owner.clone(),
            secrets: None,
            node: self.node_of_grant(token),
        }
    }
}
