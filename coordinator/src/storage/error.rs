//! The errors of work that touches the disk, and the refusals that users and workers get for them.

use std::io::ErrorKind::{InvalidData, UnexpectedEof};

use muster_proto::{Code, Hash, Refusal};

/// The result of work that touches the disk.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why work that touches the disk has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request cannot be met, and this is what its sender is told.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// One blob is missing, does not have its hash, or is not what it should be. The store itself works.
    #[error(transparent)]
    BadBlob(Refusal),
    /// The store is closed, for good or until it has been opened again.
    #[error("the coordinator's store is closed")]
    Closed,
    /// A file cannot be read or written.
    #[error("the coordinator's disk failed: {0}")]
    Disk(std::io::Error),
    /// redb cannot read or write its file.
    #[error("the coordinator's store failed: {0}")]
    Store(redb::Error),
    /// The store holds something that muster cannot have written.
    #[error("the coordinator's store is damaged: {0}")]
    Damaged(String),
}

/// A reader of an object in the bucket brings its own explanation.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.downcast::<Refusal>() {
            Ok(refusal) => Error::Refused(refusal),
            Err(error) => Error::Disk(error),
        }
    }
}

/// Once the coordinator runs, whatever is wrong with the S3 store may be mended, and no unit is to fail for it.
impl From<muster_net::s3::S3Error> for Error {
    fn from(error: muster_net::s3::S3Error) -> Self {
        Error::Refused(Refusal::unavailable(error.0.message, error.0.remedy))
    }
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
            Error::Refused(refusal) | Error::BadBlob(refusal) => refusal,
            Error::Closed => Refusal::unavailable(error.to_string(), "see its log, and try again"),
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

/// Returns the error for a blob that the pool should have, and does not.
pub fn missing(hash: Hash) -> Error {
    Error::BadBlob(Refusal::new(
        Code::EvidenceMissing,
        format!("the pool does not have the file {hash:.12}"),
        "`gc` may have dropped it; `muster verify` says whether any file is lost",
    ))
}

/// Returns the error for a blob that does not have its hash.
pub fn altered(hash: Hash) -> Error {
    Error::BadBlob(muster_proto::wire::altered(hash))
}

/// Turns a blob that is missing or altered into `None`, and leaves faults of the store as they are.
pub fn if_whole<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::BadBlob(_)) => Ok(None),
        Err(error) => Err(error),
    }
}
