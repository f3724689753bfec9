//! Moves one blob between the coordinator's folder and the bucket.
//!
//! The new copy is checked and durable before the old one is removed. So a move may be cut short at any point, and
//! at worst leaves both.

use std::fs::File;

use muster_net::direct::{Direct, Uploaded};
use muster_proto::disk::if_found;
use muster_proto::wire::goes_directly;
use muster_proto::{Hash, Refusal, limits};

use crate::storage::blobs::Blobs;
use crate::storage::error::Result;

/// The uploader of the blobs that the coordinator moves itself.
const COORDINATOR: &str = "coordinator";

impl Blobs {
    /// Finds the blobs that are not where they belong, and notes them as to be moved.
    pub fn find_blobs_to_move(&self) -> Result<()> {
        let Some(bucket) = &self.bucket else {
            return Ok(());
        };
        let mut hashes = Vec::new();
        if bucket.is_being_emptied {
            hashes.extend(bucket.entries()?.into_iter().map(|(hash, _)| hash));
        } else {
            let files = self.files.list()?.into_iter();
            let large = files.filter(|(_, size)| *size > limits::LARGE_BLOB_BYTES);
            hashes.extend(large.map(|(hash, _)| hash));
        }
        bucket.to_move().extend(hashes);
        Ok(())
    }

    /// Moves a blob to where it belongs, unless it is there or is gone.
    pub fn move_blob(&self, hash: Hash, direct: &Direct) -> Result<()> {
        let Some(bucket) = &self.bucket else {
            return Ok(());
        };
        if bucket.is_being_emptied {
            if let Some(entry) = bucket.entry(hash)? {
                self.must_have_room(entry.size)?;
                self.put_stream(hash, bucket.read(hash, entry, 0, u64::MAX)?)?;
            }
            return bucket.remove(hash);
        }
        let Some(file) = if_found(File::open(self.files.path(hash)))? else {
            return Ok(());
        };
        let size = file.metadata()?.len();
        if !goes_directly(size, &file)? || size > limits::BUCKET_BLOB_BYTES {
            return Ok(());
        }
        if let Some(entry) = bucket.entry(hash)?
            && !bucket.seems_intact(hash, &entry)?
        {
            bucket.remove(hash)?;
        }
        let next_step = |upload| bucket.next_step(COORDINATOR, hash, upload);
        match direct.upload(&file, next_step, &|| false)? {
            Uploaded::Stored => Ok(self.files.remove(hash)?),
            Uploaded::UpTo(_) => Err(Refusal::unavailable(
                format!("{} does not take the file {hash:.12}", bucket.url()),
                "check that the S3 store runs and has room",
            )
            .into()),
        }
    }
}
