//! Moves blobs to and from the coordinator, from a thread that may block.
//!
//! A large blob travels in parts, and each part is repeated until it is answered, so a transfer
//! goes on where it was after any outage. Memory use does not depend on a blob's size.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ConstantBuilder, ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_proto::ids::Hashing;
use muster_proto::limits::{HASHES_PER_REQUEST, PART_BYTES};
use muster_proto::wire::{Pack, Request, altered, unpack};
use muster_proto::{Code, Hash, Token, WorkerName, log};
use serde::de::DeserializeOwned;

use super::{LinkError, retry_every};
use crate::Worker;
use crate::attempt::AttemptError;

/// The most parts of one blob that are on their way at once.
const PARTS_AT_ONCE: usize = 4;
/// How long a request waits for its answer at first. It doubles after each timeout, since the
/// network may be slow.
const FIRST_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that a request waits. A part needs this long at 35 kbit/s.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the worker that holds a bulky file may be away before a unit that needs it fails.
const HOLDER_RESTART: Duration = Duration::from_secs(120);

/// The pauses between the tries of a request that the coordinator cannot answer yet.
const REQUEST_PAUSES: ConstantBuilder = retry_every(Duration::from_millis(250));
/// The pauses while the coordinator checks an uploaded blob. They grow slowly, since a receipt waits.
const SEAL_PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_factor(1.2)
    .with_max_delay(Duration::from_millis(250))
    .without_max_times();

/// Uploads and downloads for one purpose, which outlast any outage until they are no longer wanted.
pub struct Transfer<'a> {
    pub worker: &'a Worker,
    /// Asked before each try. If it says yes, the transfer ends with [`AttemptError::Stopped`].
    pub should_stop: &'a dyn Fn() -> bool,
}

/// The reason why one try has no result.
enum TryError {
    /// A later try may succeed.
    Again,
    Failed(AttemptError),
}

impl From<AttemptError> for TryError {
    fn from(error: AttemptError) -> Self {
        TryError::Failed(error)
    }
}

/// A part of a blob that has been downloaded.
struct Part {
    blob_size: u64,
    bytes: Bytes,
}

impl Transfer<'_> {
    /// Repeats `try_once` until it succeeds, fails for good, or is no longer wanted.
    async fn retry<T>(
        &self,
        pauses: impl BackoffBuilder,
        try_once: impl AsyncFn() -> Result<T, TryError>,
    ) -> Result<T, AttemptError> {
        let unless_stopped = || async {
            if (self.should_stop)() {
                return Err(TryError::Failed(AttemptError::Stopped));
            }
            try_once().await
        };
        let result = unless_stopped
            .retry(pauses)
            .when(|error| matches!(error, TryError::Again))
            .await;
        result.map_err(|error| match error {
            TryError::Failed(error) => error,
            // The pauses have run out.
            TryError::Again => AttemptError::Stopped,
        })
    }

    /// Sends a request once. One that carries a file's bytes, either way, first waits for room on
    /// the connection.
    async fn request_once<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: &[u8],
        timeout: Duration,
    ) -> Result<(T, Bytes), LinkError> {
        let link = &self.worker.link;
        let is_download = matches!(request, Request::GetPack { .. } | Request::GetPart { .. });
        if bytes.is_empty() && !is_download {
            return link.ask(request, bytes, timeout).await;
        }
        let _room = link.window.enter().await;
        let sent = Instant::now();
        let answer = link.ask(request, bytes, timeout).await;
        let moved = answer
            .as_ref()
            .map_or(0, |(_, received)| bytes.len() + received.len());
        link.window.observe(moved, sent.elapsed());
        answer
    }

    /// Sends a request until the coordinator answers or refuses it.
    async fn request<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: &[u8],
    ) -> Result<(T, Bytes), AttemptError> {
        let timeout = Cell::new(FIRST_TIMEOUT);
        let try_once = async || match self.request_once(request, bytes, timeout.get()).await {
            Ok(answer) => Ok(answer),
            Err(LinkError::TimedOut) => {
                timeout.set(LONGEST_TIMEOUT.min(timeout.get() * 2));
                Err(TryError::Again)
            }
            Err(LinkError::Unreachable(_) | LinkError::WrongKey(_)) => Err(TryError::Again),
            Err(LinkError::Refused(refusal)) => match refusal.code {
                Code::Unavailable | Code::TimedOut => Err(TryError::Again),
                _ => Err(TryError::Failed(refusal.into())),
            },
        };
        self.retry(REQUEST_PAUSES, try_once).await
    }

    /// Sends a request until it is answered, and returns the answer with the attached bytes.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, Bytes), AttemptError> {
        self.worker.runtime.block_on(self.request(request, &[]))
    }

    /// Uploads those of `hashes` that the pool lacks, each from the file that `path` names.
    pub fn upload(
        &self,
        hashes: &[Hash],
        path: impl Fn(Hash) -> PathBuf,
    ) -> Result<(), AttemptError> {
        for hashes in hashes.chunks(HASHES_PER_REQUEST) {
            let hashes = hashes.to_vec();
            let (missing, _) = self.ask::<Vec<Hash>>(&Request::Missing { hashes })?;
            self.worker
                .runtime
                .block_on(self.upload_all(missing, &path))?;
        }
        Ok(())
    }

    /// Uploads large blobs in parts, and small ones many to a message.
    async fn upload_all(
        &self,
        hashes: Vec<Hash>,
        path: impl Fn(Hash) -> PathBuf,
    ) -> Result<(), AttemptError> {
        let mut pack = Pack::new();
        let mut packed = Vec::new();
        for hash in hashes {
            let size = path(hash).metadata()?.len();
            if size > PART_BYTES as u64 {
                self.upload_large(hash, &path(hash), size).await?;
                continue;
            }
            if packed.len() + size as usize > PART_BYTES {
                self.request::<()>(&Request::PutPack { pack }, &packed)
                    .await?;
                pack = Pack::new();
                packed.clear();
            }
            pack.push((hash, size));
            packed.extend(fs::read(path(hash))?);
        }
        if !pack.is_empty() {
            self.request::<()>(&Request::PutPack { pack }, &packed)
                .await?;
        }
        Ok(())
    }

    async fn upload_large(&self, hash: Hash, path: &Path, size: u64) -> Result<(), AttemptError> {
        let file = File::open(path)?;
        match self.upload_parts(hash, &file, size).await {
            // Parts are not synced, so a power loss at the coordinator can spoil a first try.
            Err(AttemptError::Refused(refusal)) if refusal.code == Code::EvidenceAltered => {
                self.upload_parts(hash, &file, size).await
            }
            uploaded => uploaded,
        }
    }

    /// Sends every part of a blob, and waits until the coordinator has checked and stored it.
    async fn upload_parts(&self, hash: Hash, file: &File, size: u64) -> Result<(), AttemptError> {
        let upload_part = |offset: u64| async move {
            let mut bytes = vec![0; PART_BYTES.min((size - offset) as usize)];
            file.read_exact_at(&mut bytes, offset)?;
            self.request::<()>(&Request::PutPart { hash, offset }, &bytes)
                .await
                .map(drop)
        };
        stream::iter((0..size).step_by(PART_BYTES))
            .map(upload_part)
            .buffer_unordered(PARTS_AT_ONCE)
            .try_collect::<()>()
            .await?;
        let seal = async || {
            let (is_sealed, _) = self.request::<bool>(&Request::Seal { hash }, &[]).await?;
            if is_sealed {
                Ok(())
            } else {
                Err(TryError::Again)
            }
        };
        self.retry(SEAL_PAUSES, seal).await
    }

    /// Sends the whole log in `folder` as the live log of the attempt under this lease. The
    /// coordinator skips what it has.
    pub fn upload_live_log(&self, token: Token, folder: &Path) -> Result<(), AttemptError> {
        let mut sent = 0;
        loop {
            let (offset, bytes) = log::read(folder, sent, PART_BYTES)?;
            if bytes.is_empty() {
                return Ok(());
            }
            let request = Request::Log {
                token,
                setup: false,
                offset,
            };
            let try_once = async || match self.request::<()>(&request, &bytes).await {
                // The lease has expired. The session's next request has it reinstated, or learns
                // that it is lost, which stops the transfer.
                Err(AttemptError::Stopped) => Err(TryError::Again),
                answer => Ok(answer?),
            };
            self.worker
                .runtime
                .block_on(self.retry(REQUEST_PAUSES, try_once))?;
            sent = offset + bytes.len() as u64;
        }
    }

    /// Fetches small blobs, many to a message, and hands each to `keep`.
    pub fn download_small(
        &self,
        mut hashes: &[Hash],
        keep: impl Fn(Hash, &[u8]) -> std::io::Result<()>,
    ) -> Result<(), AttemptError> {
        while let Some(&first) = hashes.first() {
            let asked = hashes[..hashes.len().min(HASHES_PER_REQUEST)].to_vec();
            let (pack, bytes) = self.ask::<Pack>(&Request::GetPack { hashes: asked })?;
            // An empty pack means that the list which called the blob small was wrong about it.
            if pack.is_empty() || pack.len() > hashes.len() {
                return Err(altered(first).into());
            }
            hashes = &hashes[pack.len()..];
            for (hash, blob) in unpack(&pack, &bytes)? {
                keep(hash, blob)?;
            }
        }
        Ok(())
    }

    /// Writes a blob of any size to `out`, and checks it. `holder` has it if it is bulky.
    pub fn download(
        &self,
        hash: Hash,
        holder: Option<&WorkerName>,
        out: impl Write,
    ) -> Result<(), AttemptError> {
        let mut out = Hashing::new(out);
        self.worker.runtime.block_on(async {
            let first = self.download_part(hash, 0, holder).await?;
            out.write_all(&first.bytes)?;
            let mut rest = stream::iter((0..first.blob_size).step_by(PART_BYTES).skip(1))
                .map(|offset| self.download_part(hash, offset, None))
                .buffered(PARTS_AT_ONCE);
            while let Some(part) = rest.try_next().await? {
                out.write_all(&part.bytes)?;
            }
            Ok::<_, AttemptError>(())
        })?;
        if out.finish().0 != hash {
            return Err(altered(hash).into());
        }
        Ok(())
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
