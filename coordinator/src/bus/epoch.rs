//! Stores the coordinator's last epoch in its home, and marks the home if another coordinator has replaced this
//! one. The rules for epochs are in [`muster_engine::fence`].

use std::fs;

use muster_engine::fence::{Epoch, Rival};
use muster_proto::subjects::Subjects;
use muster_proto::{Refusal, Timestamp, disk};

use crate::storage::home::{self, Home};

/// The file in the home that holds the number of the last epoch.
const EPOCH_FILE: &str = "epoch";
/// The file that marks a home whose coordinator was replaced.
const REPLACED_MARK: &str = "replaced";

/// Takes a new epoch, and records it in the home.
pub fn take_next(home: &Home) -> anyhow::Result<Epoch> {
    let path = home.folder.join(EPOCH_FILE);
    let stored = disk::if_found(fs::read_to_string(&path))?;
    let last = stored
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(0);
    let epoch = Epoch::after(last, Timestamp::now(), u64::from_le_bytes(home::random()?));
    disk::write_durably(&path, format!("{}\n", epoch.number).as_bytes())?;
    Ok(epoch)
}

/// Marks the home if `rival` has replaced it, and says why the coordinator stops.
pub fn give_way(rival: Rival, home: &Home, subjects: &Subjects) -> Refusal {
    if rival != Rival::Successor {
        return taken(subjects);
    }
    if let Err(error) = disk::write_durably(&home.folder.join(REPLACED_MARK), b"") {
        tracing::warn!(
            "this home could not be marked as replaced, so do not start it again: {error}"
        );
    }
    replaced(home)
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
