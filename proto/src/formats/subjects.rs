//! The NATS subjects and streams of a pool. Only checked names and hashes go into them.

use std::str::FromStr;

use crate::WorkerName;
use crate::formats::ids::parse_name;

/// The NATS header in which a coordinator names its epoch, and a worker the epoch that last answered it.
pub const EPOCH_HEADER: &str = "Muster-Epoch";

/// The names that one pool uses on NATS. It is parsed from the pool's name.
#[derive(Clone, Debug)]
pub struct Subjects {
    pool: String,
}

impl FromStr for Subjects {
    type Err = String;

    fn from_str(pool: &str) -> Result<Self, String> {
        parse_name(pool).map(|pool| Subjects { pool })
    }
}

impl Subjects {
    /// The pool's name.
    pub fn pool(&self) -> &str {
        &self.pool
    }

    /// The subject on which a worker sends its requests. A message has no sender, so the subject
    /// says who it is.
    pub fn request(&self, worker: &WorkerName) -> String {
        format!("muster.{}.request.{worker}", self.pool)
    }

    /// The wildcard subject that matches the requests of every worker.
    pub fn all_requests(&self) -> String {
        format!("muster.{}.request.*", self.pool)
    }

    /// The worker that sent a request on `subject`.
    pub fn sender(subject: &str) -> Option<WorkerName> {
        subject.rsplit('.').next()?.parse().ok()
    }

    /// The prefix of the subjects on which a worker gets its answers.
    pub fn inbox(&self, worker: &WorkerName) -> String {
        format!("muster.{}.inbox.{worker}", self.pool)
    }

    /// The subject on which a worker is told to ask now.
    pub fn wake(&self, worker: &WorkerName) -> String {
        format!("muster.{}.wake.{worker}", self.pool)
    }

    /// The prefix of the subjects on which the coordinator gets the answers to its own requests.
    pub fn coordinator_inbox(&self) -> String {
        format!("muster.{}.coordinator", self.pool)
    }

    /// The subject on which a coordinator pings itself, and hears of any other.
    pub fn ping(&self) -> String {
        format!("muster.{}.ping", self.pool)
    }

    /// The subject of the offers for one type of unit and one shape of resources. Either may be
    /// `*`.
    pub fn offer(&self, kind: &str, shape: &str) -> String {
        format!("muster.{}.offer.{kind}.{shape}", self.pool)
    }

    /// The name of the JetStream stream that holds the offers.
    pub fn offer_stream(&self) -> String {
        format!("muster-{}-offers", self.pool)
    }

    /// The subject on which the ledger's events are published.
    pub fn events(&self) -> String {
        format!("muster.{}.events", self.pool)
    }

    /// The name of the JetStream stream that holds the published events.
    pub fn event_stream(&self) -> String {
        format!("muster-{}-events", self.pool)
    }

    /// The rights of the worker `name`, which may be `*`. A worker may ask, hear its answers, and
    /// read offers.
    pub fn worker_rights(&self, name: &str) -> Rights {
        let pool = &self.pool;
        let stream = self.offer_stream();
        Rights {
            publish: vec![
                format!("muster.{pool}.request.{name}"),
                format!("$JS.API.CONSUMER.CREATE.{stream}"),
                format!("$JS.API.CONSUMER.CREATE.{stream}.>"),
                format!("$JS.FC.{stream}.>"),
            ],
            subscribe: vec![
                format!("muster.{pool}.inbox.{name}.>"),
                format!("muster.{pool}.wake.{name}"),
            ],
        }
    }
}

/// The subjects that a NATS user may use.
pub struct Rights {
    /// The subjects to which it may send.
    pub publish: Vec<String>,
    /// The subjects on which it may listen.
    pub subscribe: Vec<String>,
}
