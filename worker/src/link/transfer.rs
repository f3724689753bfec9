//! Moves blobs to and from the coordinator, from a thread that may block.
//!
//! Each request is repeated until it is answered, so a transfer goes on where it was after any outage.
//! `large_blobs.rs` has the transfers of blobs that do not fit into one message.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ConstantBuilder, Retryable};
use bytes::Bytes;
use muster_proto::limits::{HASHES_PER_REQUEST, PART_BYTES};
use muster_proto::wire::{Pack, Request, altered, unpack};
use muster_proto::{Code, Hash, Token, log};
use serde::de::DeserializeOwned;

use super::{LinkError, retry_every};
use crate::Worker;
use crate::attempt::AttemptError;

/// How long a request waits for its answer at first. It doubles after each timeout, since the
/// network may be slow.
const FIRST_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that a request waits. A part needs this long at 35 kbit/s.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(120);

/// The pauses between the tries of a request that the coordinator cannot answer yet.
pub(super) const REQUEST_PAUSES: ConstantBuilder = retry_every(Duration::from_millis(250));

/// Uploads and downloads for one purpose, which outlast any outage until they are no longer wanted.
pub struct Transfer<'a> {
    pub worker: &'a Worker,
    /// Asked before each try. If it says yes, the transfer ends with [`AttemptError::Stopped`].
    pub should_stop: &'a dyn Fn() -> bool,
}

/// The reason why one try has no result.
pub(super) enum TryError {
    /// A later try may succeed.
    Again,
    Failed(AttemptError),
}

impl From<AttemptError> for TryError {
    fn from(error: AttemptError) -> Self {
        TryError::Failed(error)
    }
}

impl Transfer<'_> {
    /// Repeats `try_once` until it succeeds, fails for good, or is no longer wanted.
    pub(super) async fn retry<T>(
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
        // On a slow network that wait is long.
        if (self.should_stop)() {
            return Err(LinkError::unreachable("the transfer was stopped"));
        }
        let sent = Instant::now();
        let answer = link.ask(request, bytes, timeout).await;
        let moved = answer
            .as_ref()
            .map_or(0, |(_, received)| bytes.len() + received.len());
        link.window.observe(moved, sent.elapsed());
        answer
    }

    /// Sends a request until the coordinator answers or refuses it.
    pub(super) async fn request<T: DeserializeOwned>(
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
            self.upload_all(missing, &path)?;
        }
        Ok(())
    }

    /// Uploads large blobs one by one, and small ones many to a message.
    fn upload_all(
        &self,
        hashes: Vec<Hash>,
        path: impl Fn(Hash) -> PathBuf,
    ) -> Result<(), AttemptError> {
        let mut pack = Pack::new();
        let mut packed = Vec::new();
        for hash in hashes {
            let size = path(hash).metadata()?.len();
            if size > PART_BYTES as u64 {
                self.upload_large(hash, &path(hash), size)?;
                continue;
            }
            if packed.len() + size as usize > PART_BYTES {
                self.upload_pack(std::mem::take(&mut pack), &packed)?;
                packed.clear();
            }
            pack.push((hash, size));
            packed.extend(fs::read(path(hash))?);
        }
        if !pack.is_empty() {
            self.upload_pack(pack, &packed)?;
        }
        Ok(())
    }

    fn upload_pack(&self, pack: Pack, bytes: &[u8]) -> Result<(), AttemptError> {
        let request = Request::PutPack { pack };
        let sending = self.request::<()>(&request, bytes);
        self.worker.runtime.block_on(sending).map(drop)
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
}
