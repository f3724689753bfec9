//! The settings with which a coordinator is started.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::trace::Collector;

use crate::network::{broker, tls};
use crate::storage::bucket::BlobPlace;

/// What a coordinator is started with.
pub struct Settings {
    /// The address of the HTTP API.
    pub listen: SocketAddr,
    /// The address at which workers put and get large blobs. Without one, those go over the bus.
    pub transfer_listen: Option<SocketAddr>,
    /// Where large blobs are kept.
    pub blobs: BlobPlace,
    /// The name by which other machines reach this one.
    pub host: String,
    /// The API's certificate. Without one, it serves plain HTTP.
    pub tls: Option<tls::Files>,
    /// How long a lease lasts without a heartbeat.
    pub lease_ms: u64,
    /// The coordinator's own nats-server, if it runs one.
    pub broker: Option<Arc<broker::Broker>>,
    /// It opens `/metrics` and nothing else.
    pub metrics_token: Option<String>,
    /// Where spans are sent, if traces are exported.
    pub collector: Option<Arc<dyn Collector>>,
    /// A disk with less room than this is nearly full. Without it, that depends on the disk's size.
    pub low_disk_bytes: Option<u64>,
    /// When and where it takes backups by itself, if it does.
    pub backups: Option<BackupSchedule>,
}

/// When and where a coordinator takes backups by itself.
#[derive(Clone)]
pub struct BackupSchedule {
    /// The folder that they go into.
    pub folder: PathBuf,
    /// The time from one to the next.
    pub every: Duration,
    /// How many of the newest are kept. It is at least 1.
    pub keep: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            transfer_listen: None,
            blobs: BlobPlace::Unstated,
            host: Ipv4Addr::LOCALHOST.to_string(),
            tls: None,
            lease_ms: muster_proto::limits::LEASE_MS,
            broker: None,
            metrics_token: None,
            collector: None,
            low_disk_bytes: None,
            backups: None,
        }
    }
}
