//! What a session needs of the machine on which it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_proto::attention::Response;
use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::ledger::Bookmark;
use muster_proto::machine::Machine;
use muster_proto::wire::{Grant, Hold, Report, Shell, Stop, Sync, SyncReply};
use muster_proto::{Hash, Token};

pub struct Granted {
    pub grant: Grant,
    pub shell: Option<Arc<Shell>>,
    /// When the request that was granted it was sent.
    pub claimed: Instant,
}

/// The leases that a worker finds on its home when it starts.
#[derive(Default)]
pub struct Recovered {
    /// Those whose receipts an earlier worker could not deliver.
    pub finished: BTreeSet<Token>,
    /// Those whose attempts it has taken over, each with the cpus that it uses.
    pub running: BTreeMap<Token, u32>,
}

/// For an attempt that has been started.
pub enum Instruction {
    Stop(Stop),
    /// It has locks. It may start once it has had this instruction, and must be gone within `left` of the last.
    Renewed {
        left: Duration,
        lease_ms: u64,
    },
    /// To its request for a review with this number.
    Answer(u32, Option<Response>),
    CheckpointLost,
    /// The worker is about to restart. An attempt that the next one could not take over is handed back.
    HandOver,
}

/// The methods that have a default are those that the leases do not depend on.
pub trait Host {
    /// What its attempts tell the session.
    type Event;

    fn now(&self) -> Instant;
    /// From 0 to 1.
    fn random(&mut self) -> f64;
    /// Its home, and how often a worker has been started there.
    fn identity(&self) -> (HomeId, u64);
    fn machine(&self) -> Machine;

    fn start(&mut self, granted: Granted) -> io::Result<()>;
    fn tell(&mut self, token: Token, instruction: Instruction);
    /// Gives the lease whose receipt is now ready, if the event says so.
    fn handle_event(&mut self, event: Self::Event) -> Option<Token>;
    /// A receipt that is ready, and the small blobs that ride with it.
    fn report(&self, token: Token) -> (&Report, &BTreeMap<Hash, Vec<u8>>);
    /// The pool lacks files of this receipt. It is not ready until an event says so again.
    fn upload_again(&mut self, token: Token);
    fn discard(&mut self, token: Token, is_recorded: bool);

    /// A number that changes whenever [`Host::machine`] does.
    fn machine_revision(&self) -> u64 {
        0
    }

    /// What a started attempt has to report.
    fn hold(&self, token: Token) -> Hold {
        Hold::new(token)
    }

    /// False once only its upload is left, which a later start of the worker could finish.
    fn is_at_work(&self, _: Token) -> bool {
        true
    }

    /// Whether a worker that starts on this home now could finish the attempt.
    fn can_be_handed_over(&self, _: Token) -> bool {
        false
    }

    /// The secrets for want of which it cannot run this.
    fn lacking_secrets(&self, _: &Grant) -> Vec<String> {
        Vec::new()
    }

    /// For when receipts will have to wait.
    fn save_receipts(&mut self) {}

    fn bookmark(&self, _: PoolKey) -> Option<Bookmark> {
        None
    }

    /// Fills in what a request says of GPUs and bulky files.
    fn describe(&mut self, _: &mut Sync) {}

    /// It sees each reply before the leases do.
    fn observe_reply(&mut self, _: PoolKey, _: &mut SyncReply, _is_first: bool) {}
}
