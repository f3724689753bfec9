//! Faults of the disk and the store, as the refusals that users and workers get.

use std::io::ErrorKind::{InvalidData, UnexpectedEof};

use muster_proto::{Code, Hash, Refusal};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the coordinator's disk failed: {0}")]
    Disk(#[from] std::io::Error),
    #[error("the coordinator's store failed: {0}")]
    Store(redb::Error),
    #[error("the coordinator's store is damaged: {0}")]
    Damaged(String),
}

macro_rules! from_store {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for Error {
            fn from(error: redb::$error) -> Self {
                match redb::Error::from(error) {
                    redb::Error::Corrupted(what) => Error::Damaged(what),
                    // As for a file whose header is gone, or that was cut short.
                    redb::Error::Io(error) if matches!(error.kind(), InvalidData | UnexpectedEof) => {
                        Error::Damaged(error.to_string())
                    }
                    error => Error::Store(error),
                }
            }
        }
    )*};
}
from_store!(
    DatabaseError,
    TransactionError,
    TableError,
    StorageError,
    CommitError,
    CompactionError
);

impl From<muster_engine::queue::InconsistentLedger> for Error {
    fn from(broken: muster_engine::queue::InconsistentLedger) -> Self {
        Error::Damaged(broken.to_string())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        match error {
            Error::Refused(refusal) => refusal,
            Error::Damaged(_) => Refusal::new(
                Code::EvidenceAltered,
                error.to_string(),
                "stop the coordinator, move `pool` out of its home, and run `muster restore BACKUP`",
            ),
            _ => Refusal::unavailable(
                error.to_string(),
                "make room on its disk, or mend it, and try again",
            ),
        }
    }
}

pub fn missing(hash: Hash) -> Refusal {
    Refusal::new(
        Code::EvidenceMissing,
        format!("the pool does not have the file {hash:.12}"),
        "`gc` may have dropped it; `muster verify` says whether any file is lost",
    )
}
