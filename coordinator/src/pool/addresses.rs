//! Chooses the signed address at which a large blob is put or got.
//!
//! That is the bucket's, if the pool has one and it answers. Otherwise a worker gets one of the coordinator's listener
//! for transfers. A user gets none then, since the API is as quick.

use muster_proto::wire::{Download, Piece, Upload, UploadStep};
use muster_proto::{Hash, WorkerName, limits};

use super::shared::Pool;
use crate::network::tickets::Ticket;
use crate::storage::blobs::Blob;
use crate::storage::error::{Error, Result};

impl Pool {
    /// Says what a user does next to upload a blob. It blocks.
    pub fn step_of_user(&self, user: &str, hash: Hash, upload: Upload) -> Result<UploadStep> {
        self.uploads.begin(None, [hash]);
        let step = self.step_into_bucket(&format!("user {user}"), hash, upload)?;
        if matches!(step, UploadStep::NoAddress | UploadStep::BucketIsAway) {
            self.blobs.must_have_room(upload.size)?;
        }
        Ok(step)
    }

    /// Says what a worker does next to upload a blob. It blocks.
    pub fn step_of_worker(
        &self,
        worker: WorkerName,
        hash: Hash,
        upload: Upload,
    ) -> Result<UploadStep> {
        self.uploads.begin(Some(&worker), [hash]);
        if self.blobs.is_sealing(&worker, hash)? {
            return Ok(UploadStep::Checking);
        }
        let offset = self.blobs.arrived(&worker, hash);
        if offset > 0 && offset >= upload.size {
            self.blobs.seal(&worker, hash)?;
            return Ok(UploadStep::Checking);
        }
        let step = self.step_into_bucket(&format!("worker {worker}"), hash, upload)?;
        let length = upload.size - offset;
        match (step, self.tickets.get()) {
            (UploadStep::Stored, _) => {
                self.blobs.remove_draft(&worker, hash)?;
                Ok(UploadStep::Stored)
            }
            (UploadStep::NoAddress | UploadStep::BucketIsAway, Some(tickets))
                if length <= self.blobs.room()? =>
            {
                let url = tickets.sign(&Ticket::Put {
                    worker,
                    hash,
                    offset,
                    end: upload.size,
                });
                let rest = Piece {
                    offset,
                    length,
                    url,
                    headers: Vec::new(),
                };
                Ok(UploadStep::Send {
                    route: tickets.route.clone(),
                    pieces: vec![rest],
                })
            }
            (step, _) => Ok(step),
        }
    }

    fn step_into_bucket(&self, uploader: &str, hash: Hash, upload: Upload) -> Result<UploadStep> {
        if self.blobs.has(hash)? {
            return Ok(UploadStep::Stored);
        }
        let Some(bucket) = self.blobs.bucket_for_uploads() else {
            return Ok(UploadStep::NoAddress);
        };
        match bucket.next_step(uploader, hash, upload) {
            // The blob waits in the coordinator's folder until the store is back.
            Err(Error::Refused(_)) => Ok(UploadStep::BucketIsAway),
            step => step,
        }
    }

    /// How many bytes a worker that reaches the signed addresses can still upload.
    pub fn direct_room(&self) -> Result<u64> {
        match self.blobs.bucket_for_uploads() {
            Some(bucket) if bucket.trouble().is_none() => Ok(u64::MAX),
            _ => self.blobs.room(),
        }
    }

    /// Returns the address of a large blob.
    pub fn locate_for_worker(&self, hash: Hash) -> Result<Option<Download>> {
        Ok(match (self.blobs.open_blob(hash)?, self.tickets.get()) {
            (Some(Blob::Object(bucket, entry)), _) => Some(bucket.sign_download(&entry)),
            (Some(Blob::File(file)), Some(tickets)) => {
                let size = file.metadata()?.len();
                (size > limits::LARGE_BLOB_BYTES).then(|| Download {
                    route: tickets.route.clone(),
                    url: tickets.sign(&Ticket::Get(hash)),
                    size,
                })
            }
            _ => None,
        })
    }
}
