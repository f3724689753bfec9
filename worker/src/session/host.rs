//! The interface between a session and the machine that runs its attempts. The worker and the
//! simulation each implement it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_proto::attention::Response;
use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::ledger::Bookmark;
use muster_proto::machine::Machine;
use muster_proto::nodes::Meeting;
use muster_proto::wire::{Grant, LeaseRenewal, Report, ShellEnv, Stop, Sync, SyncReply};
use muster_proto::{Hash, Token};

/// A lease that the coordinator has granted, with what is needed to start its attempt.
pub struct Granted {
    /// The lease and its unit.
    pub grant: Grant,
    /// The environment of the shell that submitted the job, if the coordinator sent one.
    pub shell: Option<Arc<ShellEnv>>,
    /// When the worker sent the request whose reply brought the grant.
    pub claimed: Instant,
}

/// The leases that a worker finds on its home when it starts.
#[derive(Default)]
pub struct Recovered {
    /// The leases whose receipts an earlier worker could not deliver.
    pub finished: BTreeSet<Token>,
    /// The leases whose attempts this worker has taken over, each with the cpus that it uses.
    pub running: BTreeMap<Token, u32>,
    /// The period of a lease, as an earlier worker has learnt it. The first requests must fit into it.
    pub lease_ms: Option<u64>,
}

/// A message from the session to an attempt that has been started.
pub enum Instruction {
    /// The attempt must stop, for this reason.
    Stop(Stop),
    /// The lease of a unit with locks was renewed. The unit may start after the first renewal, and
    /// must be gone within `left` of the last.
    Renewed {
        /// The time until the lease ends.
        left: Duration,
        /// The full period of a lease, in milliseconds.
        lease_ms: u64,
    },
    /// The answer to the attempt's request for a review with this number.
    Answer(u32, Option<Response>),
    /// The coordinator lacks the checkpoint that the attempt last reported, so it must be saved
    /// again.
    CheckpointLost,
    /// All nodes of a multi-node attempt are prepared, and have come this far since.
    Meet(Meeting),
    /// The worker is about to restart. An attempt that the next one could not take over is handed back.
    HandOver,
}

/// The machine on which a [`Session`] runs attempts, with its clock and its disk. The handling of
/// leases does not depend on the methods that have a default.
pub trait Host {
    /// What the host's attempts send to the session.
    type Event;

    /// Returns the current time.
    fn now(&self) -> Instant;
    /// Returns a random number from 0 to 1.
    fn random(&mut self) -> f64;
    /// Returns the id of the worker's home, and how often a worker has been started there.
    fn identity(&self) -> (HomeId, u64);
    /// Returns the description of the machine for the coordinator.
    fn machine(&self) -> Machine;

    /// Starts an attempt under a granted lease, without waiting for it.
    fn start(&mut self, granted: Granted) -> io::Result<()>;
    /// Passes an instruction to the started attempt with this lease.
    fn tell(&mut self, token: Token, instruction: Instruction);
    /// Handles an event. Returns a lease if the event says that its receipt is now ready.
    fn handle_event(&mut self, event: Self::Event) -> Option<Token>;
    /// Returns a receipt that is ready, and the small blobs that are sent with it.
    fn report(&self, token: Token) -> (&Report, &BTreeMap<Hash, Vec<u8>>);
    /// Uploads a receipt's files again, because the pool lacks some. The receipt is not ready until
    /// an event says so again.
    fn upload_again(&mut self, token: Token);
    /// Drops a finished attempt. `is_recorded` says whether the coordinator has recorded its
    /// receipt.
    fn discard(&mut self, token: Token, is_recorded: bool);

    /// A number that changes whenever [`Host::machine`] does.
    fn machine_revision(&self) -> u64 {
        0
    }

    /// Returns what a started attempt has to report in the next request.
    fn hold(&self, token: Token) -> LeaseRenewal {
        LeaseRenewal::new(token)
    }

    /// Whether the attempt has more left to do than its upload, which a later start of the worker
    /// could finish.
    fn is_at_work(&self, _: Token) -> bool {
        true
    }

    /// Whether a worker that starts on this home now could finish the attempt.
    fn can_be_handed_over(&self, _: Token) -> bool {
        false
    }

    /// Returns the names of the secrets that the unit needs and this machine lacks.
    fn lacking_secrets(&self, _: &Grant) -> Vec<String> {
        Vec::new()
    }

    /// Writes the undelivered receipts to disk. It is called when a request has failed.
    fn save_receipts(&mut self) {}

    /// Returns the newest head of this pool's ledger that the host has saved.
    fn bookmark(&self, _: PoolKey) -> Option<Bookmark> {
        None
    }

    /// Fills in what a request says of GPUs and bulky files.
    fn describe(&mut self, _: &mut Sync) {}

    /// Lets the host act on a reply before the leases are updated. `_is_first` is true for the
    /// reply with which the worker joins.
    fn observe_reply(&mut self, _: PoolKey, _: &mut SyncReply, _is_first: bool) {}
}
