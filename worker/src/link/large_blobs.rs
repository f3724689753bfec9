//! Moves the blobs that do not fit into one message.
//!
//! Such a blob goes over HTTP, at a signed address that the coordinator gives. While that cannot be reached, it goes
//! in parts over the bus. A transfer may change between the two, and memory use does not depend on the blob's size.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use backon::ExponentialBuilder;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_net::direct::{DownloadWriter, Uploaded};
use muster_proto::limits::PART_BYTES;
use muster_proto::wire::{Request, UploadStep, altered, goes_directly};
use muster_proto::{Code, Hash, WorkerName};
use serde::de::DeserializeOwned;

use super::transfer::{REQUEST_PAUSES, Transfer, TryError};
use super::window;
use crate::attempt::AttemptError;

/// The most parts of one blob that are on their way at once. The window may allow fewer.
const PARTS_AT_ONCE: usize = window::WIDEST as usize;
/// How long the worker that holds a bulky file may be away before a unit that needs it fails.
const HOLDER_RESTART: Duration = Duration::from_secs(120);
/// The pauses while the coordinator checks an uploaded blob. They grow slowly, since a receipt waits.
const SEAL_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_factor(1.2)
    .with_max_delay(Duration::from_millis(250))
    .without_max_times();

/// A part of a blob that has been downloaded.
struct Part {
    blob_size: u64,
    bytes: Bytes,
}

impl Transfer<'_> {
    /// Uploads a file, and waits until the pool has checked and stored it.
    pub(super) fn upload_large(
        &self,
        hash: Hash,
        path: &Path,
        size: u64,
    ) -> Result<(), AttemptError> {
        let file = File::open(path)?;
        let is_direct = goes_directly(size, &file)?;
        let upload = || {
            if is_direct {
                return self.upload_either_way(hash, &file, size);
            }
            self.upload_parts(hash, &file, size, &mut 0)?;
            self.seal(hash)
        };
        match upload() {
            // Parts are not synced, so a power loss at the coordinator can spoil a first try.
            Err(AttemptError::Refused(refusal)) if refusal.code == Code::EvidenceAltered => {
                upload()
            }
            uploaded => uploaded,
        }
    }

    fn upload_either_way(&self, hash: Hash, file: &File, size: u64) -> Result<(), AttemptError> {
        let next_step = |upload| {
            let step = self.ask_if_known(&Request::Upload { hash, upload })?;
            Ok::<_, AttemptError>(step.unwrap_or(UploadStep::NoAddress))
        };
        let mut sent = 0;
        loop {
            match self
                .worker
                .direct
                .upload(file, next_step, self.should_stop)?
            {
                Uploaded::Stored => return Ok(()),
                Uploaded::UpTo(offset) => sent = offset.max(sent),
            }
            if self.until_direct_is_due(|it| it.upload_parts(hash, file, size, &mut sent))? {
                return self.seal(hash);
            }
        }
    }

    /// Sends a request that an older coordinator cannot read, and returns nothing if this is such a one.
    fn ask_if_known<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<Option<T>, AttemptError> {
        match self.ask(request) {
            Ok((answer, _)) => Ok(Some(answer)),
            Err(AttemptError::Refused(refusal)) if refusal.code == Code::BadInput => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Runs `over_the_bus`, but stops it when a signed address is worth another try. Returns whether it has finished.
    fn until_direct_is_due(
        &self,
        over_the_bus: impl FnOnce(&Transfer<'_>) -> Result<(), AttemptError>,
    ) -> Result<bool, AttemptError> {
        let until_due = Transfer {
            worker: self.worker,
            should_stop: &|| (self.should_stop)() || self.worker.direct.is_due_again(),
        };
        match over_the_bus(&until_due) {
            Err(AttemptError::Stopped) if !(self.should_stop)() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Sends the parts of a blob from `sent` on, and advances `sent` as they are answered.
    fn upload_parts(
        &self,
        hash: Hash,
        file: &File,
        size: u64,
        sent: &mut u64,
    ) -> Result<(), AttemptError> {
        let upload_part = |offset: u64| async move {
            let mut bytes = vec![0; PART_BYTES.min((size - offset) as usize)];
            file.read_exact_at(&mut bytes, offset)?;
            self.request::<()>(&Request::PutPart { hash, offset }, &bytes)
                .await?;
            Ok::<_, AttemptError>(offset + bytes.len() as u64)
        };
        self.worker.runtime.block_on(async {
            let mut ends = stream::iter((*sent..size).step_by(PART_BYTES))
                .map(upload_part)
                .buffered(PARTS_AT_ONCE);
            while let Some(end) = ends.try_next().await? {
                *sent = end;
            }
            Ok(())
        })
    }

    /// Waits until the coordinator has checked and stored the parts that it was sent.
    fn seal(&self, hash: Hash) -> Result<(), AttemptError> {
        let seal = async || {
            let (is_sealed, _) = self.request::<bool>(&Request::Seal { hash }, &[]).await?;
            if is_sealed {
                Ok(())
            } else {
                Err(TryError::Again)
            }
        };
        self.worker.runtime.block_on(self.retry(SEAL_PAUSES, seal))
    }

    /// Writes a blob of any size to `out`, and checks it. `holder` has it if it is bulky.
    pub fn download(
        &self,
        hash: Hash,
        holder: Option<&WorkerName>,
        out: impl Write,
    ) -> Result<(), AttemptError> {
        let mut out = DownloadWriter::new(out);
        if holder.is_some() {
            // This waits until the pool has the blob.
            let first = self.download_part(hash, 0, holder);
            out.write_all(&self.worker.runtime.block_on(first)?.bytes)?;
        }
        let direct = &self.worker.direct;
        let locate = || {
            self.ask_if_known(&Request::Locate { hash })
                .map(Option::flatten)
        };
        let mut is_whole = false;
        while !is_whole {
            is_whole = direct.download(&mut out, locate, self.should_stop)?
                || self.until_direct_is_due(|it| it.download_parts(hash, &mut out))?;
        }
        if !out.has_hash(hash) {
            return Err(altered(hash).into());
        }
        Ok(())
    }

    /// Appends to `out` the parts of a blob that it lacks.
    fn download_parts(
        &self,
        hash: Hash,
        out: &mut DownloadWriter<impl Write>,
    ) -> Result<(), AttemptError> {
        self.worker.runtime.block_on(async {
            let start = out.size();
            let first = self.download_part(hash, start, None).await?;
            out.write_all(&first.bytes)?;
            let mut rest = stream::iter((start..first.blob_size).step_by(PART_BYTES).skip(1))
                .map(|offset| self.download_part(hash, offset, None))
                .buffered(PARTS_AT_ONCE);
            while let Some(part) = rest.try_next().await? {
                out.write_all(&part.bytes)?;
            }
            Ok(())
        })
    }

    /// Fetches one part. Given a `holder`, it waits until that worker has uploaded the blob, and
    /// for [`HOLDER_RESTART`] if the worker is away.
    async fn download_part(
        &self,
        hash: Hash,
        offset: u64,
        holder: Option<&WorkerName>,
    ) -> Result<Part, AttemptError> {
        let request = Request::GetPart {
            hash,
            offset,
            holder: holder.cloned(),
        };
        let holder_seen = Cell::new(Instant::now());
        let holder_may_return = || holder.is_some() && holder_seen.get().elapsed() < HOLDER_RESTART;
        let try_once = async || match self.request::<Option<u64>>(&request, &[]).await {
            Ok((Some(blob_size), bytes)) => Ok(Part { blob_size, bytes }),
            Ok((None, _)) => {
                holder_seen.set(Instant::now());
                Err(TryError::Again)
            }
            Err(AttemptError::Refused(refusal))
                if refusal.code == Code::WrongState && holder_may_return() =>
            {
                Err(TryError::Again)
            }
            Err(error) => Err(error.into()),
        };
        self.retry(REQUEST_PAUSES, try_once).await
    }
}
