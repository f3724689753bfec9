//! The NATS subjects and streams of a pool. Only checked names and hashes go into them.

use std::str::FromStr;

use crate::WorkerName;
use crate::ids::parse_name;

/// The NATS header in which a coordinator names its epoch, and a worker the epoch that last answered it.
pub const EPOCH_HEADER: &str = "Muster-Epoch";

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
    pub fn pool(&self) -> &str {
        &self.pool
    }

    /// Where a worker asks. A message has no sender, so the subject says who it is.
    pub fn request(&self, worker: &WorkerName) -> String {
        format!("muster.{}.request.{worker}", self.pool)
    }

    pub fn all_requests(&self) -> String {
        format!("muster.{}.request.*", self.pool)
    }

    /// The worker that sent a request on `subject`.
    pub fn sender(subject: &str) -> Option<WorkerName> {
        subject.rsplit('.').next()?.parse().ok()
    }

    /// Where the answers to a worker go.
    pub fn inbox(&self, worker: &WorkerName) -> String {
        format!("muster.{}.inbox.{worker}", self.pool)
    }

    /// Tells a worker to ask now.
    pub fn wake(&self, worker: &WorkerName) -> String {
        format!("muster.{}.wake.{worker}", self.pool)
    }

    /// Where the answers to the coordinator's own requests go.
    pub fn coordinator_inbox(&self) -> String {
        format!("muster.{}.coordinator", self.pool)
    }

    /// Where a coordinator pings itself, and hears of any other.
    pub fn ping(&self) -> String {
        format!("muster.{}.ping", self.pool)
    }

    /// Either part may be `*`.
    pub fn offer(&self, kind: &str, shape: &str) -> String {
        format!("muster.{}.offer.{kind}.{shape}", self.pool)
    }

    pub fn offer_stream(&self) -> String {
        format!("muster-{}-offers", self.pool)
    }

    pub fn events(&self) -> String {
        format!("muster.{}.events", self.pool)
    }

    pub fn event_stream(&self) -> String {
        format!("muster-{}-events", self.pool)
    }

    /// A worker may ask, hear its answers, and read offers. `name` may be `*`.
    pub fn worker_rights(&self, name: &str) -> Rights {
        let (pool, stream) = (&self.pool, self.offer_stream());
        Rights {
            publish: vec![
                format!("muster.{pool}.request.{name}"),
                format!("$JS.API.CONSUMER.CREATE.{stream}"),
                format!("$JS.API.CONSUMER.CREATE.{stream}.>"),
                format!("$JS.FC.{stream}.>"),
            ],
            subscribe: vec![format!("muster.{pool}.inbox.{name}.>"), format!("muster.{pool}.wake.{name}")],
        }
    }
}

/// The subjects that a NATS user may use.
pub struct Rights {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
}
