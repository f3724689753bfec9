//! Handles a worker's sync request, which renews its leases, reports its receipts and claims new
//! work.

use muster_proto::ledger::Event;
use muster_proto::wire::{Grant, Intent, LeaseRenewal, Stop, Sync, SyncReply};
use muster_proto::{Code, Refusal, Token, WorkerName};

use super::Queue;
use super::expiry::Loss;
use super::job::Ending;
use super::state::{Bar, Worker};

impl Queue {
    /// Handles one request of a worker: records its receipts, renews the leases that it names, and
    /// grants new ones. The caller must first check that every blob which the request names is
    /// stored.
    pub fn sync(&mut self, worker: &WorkerName, sync: Sync) -> Result<SyncReply, Refusal> {
        self.admit(worker, &sync)?;
        let now = self.now.lease_clock;
        let presence = self.presence_mut(worker);
        presence.heard = now;
        presence.seq = sync.seq;
        presence.intent = sync.intent;
        presence.outside_mib = sync.outside_mib;
        presence.invited = None;
        presence.gone_because = None;
        presence.readings = sync.readings;
        presence.lacks_secrets = sync.lacks_secrets;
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
            if self.holder(worker, token).is_some() {
                self.take_back(token);
            }
        }
        sync.holds
            .iter()
            .for_each(|hold| self.reinstate_held(worker, hold));
        reply.stop = sync
            .holds
            .iter()
            .filter_map(|hold| Some((hold.token, self.renew(worker, hold)?)))
            .collect();
        for hold in sync
            .holds
            .iter()
            .filter(|hold| reply.stop.iter().all(|(token, _)| *token != hold.token))
        {
            let answer = hold.review.as_ref().and_then(|review| {
                Some((
                    hold.token,
                    review.number,
                    self.record_review_request(hold.token, review)?,
                ))
            });
            reply.answers.extend(answer);
            self.check_silence(hold.token, hold.silent_s.saturating_mul(1_000));
        }
        self.presence_mut(worker).has_strays =
            reply.stop.iter().any(|(_, stop)| *stop == Stop::ClaimLost);

        let mut unnamed = self.presence[worker].leases.clone();
        unnamed.retain(|token| sync.holds.iter().all(|hold| hold.token != *token));
        for token in unnamed {
            let (watch, leased) = self.leased(token);
            if leased.lease.incarnation != sync.incarnation {
                self.expire(
                    token,
                    &format!("{worker} was restarted while it ran"),
                    Loss::Crash,
                );
            } else if leased.lease.reinstated {
                // Its grant must not be repeated, since an attempt has been made under it.
                if !watch.is_inherited {
                    self.expire(
                        token,
                        &format!("{worker} had already given it up"),
                        Loss::Revoked,
                    );
                }
            } else if sync.intent == Intent::Claim && self.stop_for(token).is_none() {
                reply.grants.push(self.repeat_grant(token));
            } else if sync.intent != Intent::Claim || !self.watches[&token].is_inherited {
                self.take_back(token);
            }
        }
        let granted = self.fill(worker);
        reply
            .grants
            .extend(granted.into_iter().map(|token| self.grant_of(token)));
        Ok(reply)
    }

    /// Refuses a request that was overtaken, or whose name is taken, and records a new incarnation
    /// or a change of its machine.
    fn admit(&mut self, worker: &WorkerName, sync: &Sync) -> Result<(), Refusal> {
        let overtaken = || {
            Err(Refusal::unavailable(
                "this request was overtaken by a later one",
                "send a new one",
            ))
        };
        let known = self
            .state
            .pool
            .workers
            .get(worker)
            .filter(|known| !known.is_from_backup);
        match known {
            Some(known) if known.home != sync.home && self.is_present(worker) => {
                let message = format!(
                    "another worker is called {worker}, on {}",
                    known.machine.host
                );
                return Err(Refusal::wrong_state(
                    message,
                    "give this one another --name, or wait until that one is lost",
                ));
            }
            Some(known)
                if known.home == sync.home
                    && is_from_a_copy(known, sync)
                    && self.is_present(worker) =>
            {
                let message = format!(
                    "another worker called {worker} runs on a copy of this home, on {}",
                    known.machine.host
                );
                let remedy = "on this machine, remove worker/identity.json from MUSTER_HOME, and give it another --name";
                return Err(Refusal::wrong_state(message, remedy));
            }
            // The worker that had this name is lost, so its copy may take its place.
            Some(known) if known.home == sync.home && is_from_a_copy(known, sync) => {}
            Some(known) if known.home == sync.home && known.incarnation > sync.incarnation => {
                let message = format!(
                    "a later start of {worker}, on a copy of this home, has taken its place"
                );
                return Err(Refusal::wrong_state(
                    message,
                    "give each worker a MUSTER_HOME of its own",
                ));
            }
            Some(known) if (known.home, known.incarnation) == (sync.home, sync.incarnation) => {
                if sync.seq <= self.presence[worker].seq {
                    return overtaken();
                }
                if sync
                    .machine
                    .as_ref()
                    .is_none_or(|machine| *machine == known.machine)
                {
                    return Ok(());
                }
            }
            _ => {}
        }
        let Some(machine) = sync.machine.clone() else {
            return Err(Refusal::new(
                Code::NotFound,
                format!("{worker} has not joined"),
                "describe its machine",
            ));
        };
        // Incarnations of two homes cannot be compared, so the leases of the other home end here.
        if known.is_some_and(|known| known.home != sync.home || is_from_a_copy(known, sync)) {
            for token in self.presence[worker].leases.clone() {
                self.expire(
                    token,
                    &format!("{worker} was replaced while it ran"),
                    Loss::Crash,
                );
            }
        }
        let home = sync.home;
        let incarnation = sync.incarnation;
        self.emit(Event::WorkerJoined {
            worker: worker.clone(),
            home,
            incarnation,
            machine: Box::new(machine),
            start: sync.starts.first().copied(),
        });
        let presence = self.presence_mut(worker);
        presence.is_full = false;
        presence.rests_until = 0;
        // Mending a card takes a reset or a reboot, and so a new start of its worker.
        presence.card_health.clear();
        Ok(())
    }

    /// Renews a lease and takes in its news. Says so if the attempt must stop.
    fn renew(&mut self, worker: &WorkerName, hold: &LeaseRenewal) -> Option<Stop> {
        let Some((job, index)) = self.holder(worker, hold.token) else {
            return Some(Stop::ClaimLost);
        };
        self.reach_rungs(job, index, &hold.rungs, true);
        let is_wanted = self.leased(hold.token).1.ending.is_none();
        if let Some(tree) = hold
            .checkpoint
            .filter(|&it| is_wanted && self.loaded(job).extra(index).checkpoint != Some(it))
        {
            self.emit(Event::ProgressSaved {
                job,
                unit: self.loaded(job).unit_name(index),
                tree,
            });
        }
        let stop = self.stop_for(hold.token);
        let deadline = self.deadline(job, index);
        let watch = self.watches.get_mut(&hold.token)?;
        self.needs_offers |= watch.vram != hold.vram;
        watch.is_inherited = false;
        watch.progress = hold.progress;
        watch.deadline = deadline;
        watch.vram = hold.vram;
        watch.told = stop.is_some();
        watch.has_news = false;
        stop
    }

    pub(super) fn stop_for(&self, token: Token) -> Option<Stop> {
        let leased = self.leased(token).1;
        match (
            &leased.ending,
            &self.state.pool.workers[&leased.lease.worker].bar,
        ) {
            (Some(Ending::Cancelled), _) => Some(Stop::Cancelled),
            (Some(Ending::Outranked(_)), _) => Some(Stop::Outranked),
            (None, Some(Bar::Drained { now: true })) => Some(Stop::HandBack),
            (None, _) => None,
        }
    }

    /// Returns the workers that have not yet been told to stop an attempt or to take an answer.
    /// Each piece of news is returned only once.
    pub fn workers_to_wake(&mut self) -> Vec<WorkerName> {
        let untold = self.watches.iter().filter(|(token, watch)| {
            watch.has_news || (!watch.told && self.stop_for(**token).is_some())
        });
        let mut workers = self.displaced_on.clone();
        for token in untold.map(|(token, _)| *token).collect::<Vec<_>>() {
            workers.push(self.leased(token).1.lease.worker.clone());
            let is_stopped = self.stop_for(token).is_some();
            self.watches
                .entry(token)
                .and_modify(|watch| (watch.told, watch.has_news) = (is_stopped, false));
        }
        self.displaced_on.clear();
        workers.sort();
        workers.dedup();
        workers
    }

    /// Ends a lease under which nothing was started.
    fn take_back(&mut self, token: Token) {
        let watch = self.leased(token).0;
        let event = Event::LeaseReturned {
            job: watch.job,
            unit: self.loaded(watch.job).unit_name(watch.unit),
        };
        self.unwatch(token);
        self.emit(event);
    }

    /// Repeats a grant that the worker has not named yet, and extends its deadline. The extension
    /// is limited, so that a worker which never hears of the lease loses it.
    fn repeat_grant(&mut self, token: Token) -> Grant {
        let watch = self.leased(token).0;
        let deadline = self
            .deadline(watch.job, watch.unit)
            .min(watch.since + 3 * self.lease_ms);
        self.watches
            .entry(token)
            .and_modify(|watch| watch.deadline = deadline.max(watch.deadline));
        self.grant_of(token)
    }

    fn grant_of(&self, token: Token) -> Grant {
        let (watch, leased) = self.leased(token);
        let job = self.loaded(watch.job);
        let index = watch.unit;
        let lease = &leased.lease;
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
            checkpoint: job.extra(index).checkpoint,
            earlier_series: job.extra(index).series,
            keep_bytes: job.keep_bytes(index),
            trace: job.trace,
        }
    }
}

/// Whether a request comes from a copy of the home of `known`. The home itself remembers the start that joined.
/// A request of an earlier start on the home itself is only late, and is told apart by its incarnation.
fn is_from_a_copy(known: &Worker, sync: &Sync) -> bool {
    let is_unknown = |start: u64| !sync.starts.is_empty() && !sync.starts.contains(&start);
    sync.incarnation >= known.incarnation && known.start.is_some_and(is_unknown)
}
