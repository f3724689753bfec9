//! The leases that a worker holds, each from its grant until the coordinator confirms its end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use muster_proto::files::json_size;
use muster_proto::wire::{Confirmation, LeaseRenewal, Stop, Sync, SyncReply};
use muster_proto::{Token, limits};

use super::host::{Granted, Host, Instruction, Recovered};

/// A lease that was granted ahead and has not started by then is given back for another worker.
const AHEAD_FOR: Duration = Duration::from_secs(1);

/// A lease whose attempt has started and has no receipt ready.
#[derive(Default)]
struct Running {
    /// The cpus that it uses. Zero while only its files are uploaded again.
    cpus: u32,
    /// For a unit with locks, when the request that brought the grant was sent. Each later request
    /// names the lease, and so renews it.
    locked_since: Option<Instant>,
    is_lost: bool,
    /// Whether its plan says that it has a checkpoint.
    has_checkpoint: bool,
}

/// The worker's leases by state: waiting for a slot, running, finished, or being given back.
#[derive(Default)]
pub struct Leases {
    slots: u32,
    /// In the order of their grants, each with when it came.
    waiting: VecDeque<(Granted, Instant)>,
    running: BTreeMap<Token, Running>,
    finished: BTreeSet<Token>,
    returned: BTreeSet<Token>,
    lacks_secrets: BTreeSet<String>,
}

impl Leases {
    /// Begins with the leases that an earlier worker has left.
    pub fn new(slots: u32, recovered: Recovered) -> Leases {
        let running = |(token, cpus)| {
            (
                token,
                Running {
                    cpus,
                    ..Running::default()
                },
            )
        };
        Leases {
            slots,
            finished: recovered.finished,
            running: recovered.running.into_iter().map(running).collect(),
            ..Leases::default()
        }
    }

    /// Whether the worker holds no lease.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty() && self.finished.is_empty()
    }

    /// Whether a command of any attempt may still be running.
    pub fn is_running_any(&self, host: &impl Host) -> bool {
        self.running.keys().any(|&token| host.is_at_work(token))
    }

    /// Whether the slots have work for longer than a request takes.
    pub fn has_plenty_waiting(&self) -> bool {
        self.waiting.len() >= 2 * self.slots as usize
    }

    /// Returns when the oldest waiting lease is to be given back.
    pub fn next_return(&self) -> Option<Instant> {
        self.waiting.front().map(|(_, since)| *since + AHEAD_FOR)
    }

    /// Starts the waiting attempts for which there is room.
    pub fn start_what_fits(&mut self, host: &mut impl Host) -> io::Result<()> {
        let mut used: u32 = self.running.values().map(|running| running.cpus).sum();
        while let Some((granted, _)) = self
            .waiting
            .pop_front_if(|(it, _)| !it.grant.ahead || used < self.slots)
        {
            let spec = &granted.grant.spec;
            let locked_since = (!spec.locks.is_empty()).then_some(granted.claimed);
            used += spec.ask.cpus;
            self.running.insert(
                granted.grant.token,
                Running {
                    cpus: spec.ask.cpus,
                    locked_since,
                    is_lost: false,
                    has_checkpoint: spec.declares_checkpoint(),
                },
            );
            host.start(granted)?;
        }
        Ok(())
    }

    /// Gives back the leases that have waited too long, and says whether there were any.
    pub fn return_stale(&mut self, now: Instant) -> bool {
        let before = self.returned.len();
        while let Some((granted, _)) = self
            .waiting
            .pop_front_if(|(_, since)| now >= *since + AHEAD_FOR)
        {
            self.returned.insert(granted.grant.token);
        }
        self.returned.len() > before
    }

    /// Notes that an attempt's receipt is ready. That of a lost lease is dropped.
    pub fn finish(&mut self, host: &mut impl Host, token: Token) {
        if self
            .running
            .remove(&token)
            .is_some_and(|running| running.is_lost)
        {
            host.discard(token, false);
        } else {
            self.finished.insert(token);
        }
    }

    /// Stops every attempt, and gives back the leases that have not started. Returns how many
    /// attempts were running.
    pub fn hand_back_all(&mut self, host: &mut impl Host) -> usize {
        self.return_waiting();
        for &token in self.running.keys() {
            host.tell(token, Instruction::Stop(Stop::HandBack));
        }
        self.running.len()
    }

    /// Stops the attempts that have a checkpoint, and gives back the leases that have not started.
    pub fn hand_back_resumable(&mut self, host: &mut impl Host) {
        self.return_waiting();
        for (&token, running) in &self.running {
            if running.has_checkpoint {
                host.tell(token, Instruction::Stop(Stop::HandBack));
            }
        }
    }

    /// Prepares each attempt for the next worker, and gives back the leases that have not started.
    pub fn hand_over_all(&mut self, host: &mut impl Host) {
        self.return_waiting();
        for &token in self.running.keys() {
            host.tell(token, Instruction::HandOver);
        }
    }

    fn return_waiting(&mut self) {
        for (granted, _) in self.waiting.drain(..) {
            self.returned.insert(granted.grant.token);
        }
    }

    /// Whether the next worker could finish every attempt.
    pub fn can_hand_over_all(&self, host: &impl Host) -> bool {
        self.running
            .keys()
            .all(|&token| host.can_be_handed_over(token))
    }

    /// Names every lease in `sync`. Returns the attached bytes, and whether every receipt found room.
    pub fn describe(&self, host: &impl Host, sync: &mut Sync) -> (Vec<u8>, bool) {
        sync.holds.extend(
            self.waiting
                .iter()
                .map(|(granted, _)| LeaseRenewal::new(granted.grant.token)),
        );
        sync.holds
            .extend(self.running.keys().map(|&token| host.hold(token)));
        sync.returned.extend(&self.returned);
        sync.lacks_secrets.clone_from(&self.lacks_secrets);
        let mut bytes = Vec::new();
        let mut size = 0;
        for &token in &self.finished {
            let (report, attached) = host.report(token);
            size += json_size(report) as usize
                + attached.values().map(|blob| blob.len() + 80).sum::<usize>();
            if size > limits::PART_BYTES && !sync.reports.is_empty() {
                sync.holds.push(LeaseRenewal::of_report(report));
                continue;
            }
            sync.reports.push(report.clone());
            for (hash, blob) in attached {
                sync.attached.push((*hash, blob.len() as u64));
                bytes.extend_from_slice(blob);
            }
        }
        (bytes, sync.reports.len() == self.finished.len())
    }

    /// Applies the reply to a request that was sent at `sent_at`, and that gave back `returned`.
    /// Returns whether another request should be sent at once.
    pub fn accept(
        &mut self,
        host: &mut impl Host,
        reply: SyncReply,
        sent_at: Instant,
        returned: &[Token],
        takes_grants: bool,
    ) -> bool {
        self.returned.retain(|token| !returned.contains(token));
        for (token, confirmation) in reply.confirmed {
            self.confirm(host, token, confirmation);
        }
        for (token, reason) in reply.stop {
            self.stop(host, token, reason);
        }
        self.renew_locks(host, sent_at, reply.lease_ms);
        for (token, number, answer) in reply.answers {
            self.tell_if_running(host, token, Instruction::Answer(number, answer));
        }
        for (token, meeting) in reply.meetings {
            self.tell_if_running(host, token, Instruction::Meet(meeting));
        }
        for token in reply.unsaved {
            self.tell_if_running(host, token, Instruction::CheckpointLost);
        }
        // A grant may be an old one that is repeated, so a unit with locks starts only on a renewal.
        let needs_renewal = reply
            .grants
            .iter()
            .any(|grant| !grant.spec.locks.is_empty());
        for grant in reply.grants {
            if self.has(grant.token) {
                continue;
            }
            if !takes_grants {
                self.returned.insert(grant.token);
                continue;
            }
            let shell = reply.shells.iter().find(|(job, _)| *job == grant.job);
            let shell = shell.map(|(_, shell)| shell.clone());
            self.take(
                host,
                Granted {
                    grant,
                    shell,
                    claimed: sent_at,
                },
            );
        }
        needs_renewal || !self.returned.is_empty()
    }

    /// Tells each unit with locks how long it may go on, after a request that was sent at `sent_at`.
    fn renew_locks(&self, host: &mut impl Host, sent_at: Instant, lease_ms: u64) {
        let left = Duration::from_millis(lease_ms).saturating_sub(host.now() - sent_at);
        for (&token, running) in &self.running {
            if !running.is_lost && running.locked_since.is_some_and(|since| since < sent_at) {
                host.tell(token, Instruction::Renewed { left, lease_ms });
            }
        }
    }

    fn tell_if_running(&self, host: &mut impl Host, token: Token, instruction: Instruction) {
        if self.running.contains_key(&token) {
            host.tell(token, instruction);
        }
    }

    fn has(&self, token: Token) -> bool {
        self.running.contains_key(&token)
            || self.finished.contains(&token)
            || self.returned.contains(&token)
            || self
                .waiting
                .iter()
                .any(|(granted, _)| granted.grant.token == token)
    }

    fn confirm(&mut self, host: &mut impl Host, token: Token, confirmation: Confirmation) {
        match confirmation {
            _ if !self.finished.remove(&token) => {}
            Confirmation::Missing(_) => {
                self.running.insert(token, Running::default());
                host.upload_again(token);
            }
            confirmation => host.discard(token, confirmation == Confirmation::Recorded),
        }
    }

    fn stop(&mut self, host: &mut impl Host, token: Token, reason: Stop) {
        if let Some(running) = self.running.get_mut(&token) {
            running.is_lost |= reason == Stop::ClaimLost;
            host.tell(token, Instruction::Stop(reason));
        } else if let Some(at) = self
            .waiting
            .iter()
            .position(|(granted, _)| granted.grant.token == token)
        {
            self.waiting.remove(at);
            self.returned.insert(token);
        }
    }

    fn take(&mut self, host: &impl Host, granted: Granted) {
        let grant = &granted.grant;
        let lacking = host.lacking_secrets(&granted.grant);
        if let Some(name) = lacking.first() {
            // This is no fault: it is how the coordinator learns which secrets a worker lacks.
            tracing::info!(
                "{}/{} is given back unstarted: it waits until its owner runs `muster secret set {name}`, or for a worker that has {name}",
                grant.job,
                grant.unit
            );
            self.lacks_secrets.extend(lacking);
            self.returned.insert(grant.token);
            return;
        }
        let at = self
            .waiting
            .partition_point(|(it, _)| grant.ahead || !it.grant.ahead);
        self.waiting.insert(at, (granted, host.now()));
    }
}
