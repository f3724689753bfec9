//! Makes sure that a pool on NATS has one coordinator.
//!
//! A coordinator that starts asks whether another answers, and refuses to start if one does. One that is stalled
//! or cut off cannot answer, so each start also takes a higher epoch, which it names in every ping. A coordinator
//! that hears a higher epoch has been replaced: it stops, and marks its home so that it is not started again.
//!
//! Until it hears that ping, it ignores the requests of workers that name a higher epoch. A worker's word does
//! no more than that, so no worker can stop a coordinator.

use std::fs;

use async_nats::HeaderMap;
use muster_proto::ids::PoolKey;
use muster_proto::subjects::{EPOCH_HEADER, Subjects};
use muster_proto::{Refusal, Timestamp, disk};
use serde::{Deserialize, Serialize};

use crate::storage::home::{self, Home};

/// The file in the home that holds the number of the last epoch.
const EPOCH_FILE: &str = "epoch";
/// The file that marks a home whose coordinator was replaced.
const REPLACED_MARK: &str = "replaced";

/// One start of a coordinator. A later start compares as greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    number: u64,
    /// It is random, and decides between two copies of a home that took the same number.
    tie_break: u64,
}

/// What a coordinator publishes to itself, and so to any other on the same subjects.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ping {
    pub key: PoolKey,
    pub epoch: Epoch,
    /// Counts the pings of this epoch.
    pub number: u64,
}

/// Another coordinator, to which this one must give way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rival {
    /// It has the same key, so it runs on a copy or a backup of this home, and it started later.
    Successor,
    /// It has another key, and had these subjects first.
    OtherPool,
    /// It knows no epochs, so it would not give way itself.
    OlderRelease,
}

impl Epoch {
    /// Takes a new epoch, and records it in the home.
    pub fn next(home: &Home) -> anyhow::Result<Epoch> {
        let path = home.folder.join(EPOCH_FILE);
        let stored = disk::if_found(fs::read_to_string(&path))?;
        let last: u64 = stored
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(0);
        // An old copy or a backup does not know of later starts. The clock puts it after them all the same.
        let now = u64::try_from(Timestamp::now().as_millisecond()).unwrap_or(0);
        let number = now.max(last.saturating_add(1));
        disk::write_durably(&path, format!("{number}\n").as_bytes())?;
        Ok(Epoch {
            number,
            tie_break: u64::from_le_bytes(home::random()?),
        })
    }

    /// The headers of an answer, from which a worker learns this epoch.
    pub fn headers(self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(EPOCH_HEADER, self.number.to_string());
        headers
    }

    /// Whether the worker that sent these headers follows a later coordinator.
    pub fn is_behind(self, headers: Option<&HeaderMap>) -> bool {
        let named =
            headers.and_then(|headers| headers.get(EPOCH_HEADER)?.as_str().parse::<u64>().ok());
        named.is_some_and(|named| named > self.number)
    }
}

impl Rival {
    /// The sender of the ping `payload`, if the coordinator with this `key` and `epoch` must give way to it.
    pub fn in_ping(payload: &[u8], key: PoolKey, epoch: Epoch) -> Option<Rival> {
        if serde_json::from_slice::<u64>(payload).is_ok() {
            return Some(Rival::OlderRelease);
        }
        let ping: Ping = serde_json::from_slice(payload).ok()?;
        if ping.key == key && ping.epoch > epoch {
            Some(Rival::Successor)
        } else if ping.key != key && ping.epoch < epoch {
            Some(Rival::OtherPool)
        } else {
            None
        }
    }

    /// Marks the home if it was replaced, and says why the coordinator stops.
    pub fn give_way(self, home: &Home, subjects: &Subjects) -> Refusal {
        if self != Rival::Successor {
            return taken(subjects);
        }
        if let Err(error) = disk::write_durably(&home.folder.join(REPLACED_MARK), b"") {
            tracing::warn!(
                "this home could not be marked as replaced, so do not start it again: {error}"
            );
        }
        replaced(home)
    }
}

/// Refuses a home that was replaced. A service manager would otherwise restart it, and it could take the pool back
/// with a ledger that lacks what has happened since.
pub fn refuse_replaced(home: &Home) -> Result<(), Refusal> {
    if home.folder.join(REPLACED_MARK).exists() {
        Err(replaced(home))
    } else {
        Ok(())
    }
}

fn replaced(home: &Home) -> Refusal {
    Refusal::wrong_state(
        "another coordinator, on a copy or a backup of this home, has taken over the pool",
        format!(
            "use that one; to go back to this home, stop that one and remove {}",
            home.folder.join(REPLACED_MARK).display()
        ),
    )
}

/// The refusal for a coordinator that finds another on its subjects.
pub fn taken(subjects: &Subjects) -> Refusal {
    Refusal::wrong_state(
        format!(
            "another coordinator already serves the pool `{}` on this NATS",
            subjects.pool()
        ),
        "stop it, or give this one and its workers another --pool",
    )
}

#[cfg(test)]
mod tests {
    use muster_proto::files::to_json;

    use super::*;

    #[test]
    fn of_two_coordinators_exactly_one_gives_way() {
        let ping = |key, number, tie_break| Ping {
            key: PoolKey([key; 32]),
            epoch: Epoch { number, tie_break },
            number: 0,
        };
        let hears = |own: Ping, other: Ping| Rival::in_ping(&to_json(&other), own.key, own.epoch);
        for (loser, winner, rival) in [
            (ping(1, 5, 9), ping(1, 6, 0), Rival::Successor),
            (ping(1, 5, 0), ping(1, 5, 1), Rival::Successor),
            (ping(2, 6, 0), ping(1, 5, 0), Rival::OtherPool),
        ] {
            assert_eq!(hears(loser, winner), Some(rival));
            assert_eq!(hears(winner, loser), None);
            assert_eq!(hears(winner, winner), None);
        }
        let own = ping(1, 5, 0);
        assert_eq!(
            Rival::in_ping(b"17", own.key, own.epoch),
            Some(Rival::OlderRelease)
        );
    }
}
