//! Moves blobs to and from the coordinator, from a thread that may block.
//!
//! A large blob travels in parts, and each part is repeated until it is answered, so a transfer
//! goes on where it was after any outage. Memory use does not depend on a blob's size.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use muster_proto::ids::Hashing;
use muster_proto::limits::{HASHES_PER_REQUEST, PART_BYTES};
use muster_proto::wire::{Pack, Request, altered, unpack};
use muster_proto::{Code, Hash, Refusal, WorkerName};
use serde::de::DeserializeOwned;

use crate::Worker;
use crate::attempt::AttemptError;

/// The parts of one blob that are on their way at once.
const WINDOW: usize = 4;
/// How long a request waits for its answer at first. It doubles after each timeout, since the network may be slow.
const PATIENCE: Duration = Duration::from_secs(30);
/// The longest that a request waits. A part needs this long at 35 kbit/s.
const MOST_PATIENCE: Duration = Duration::from_secs(120);
/// How long the worker that holds a bulky file may be away before a unit that needs it fails.
const HOLDER_RESTART: Duration = Duration::from_secs(120);

pub struct Transfer<'a> {
    pub worker: &'a Worker,
    /// Says when the transfer is no longer wanted.
    pub should_stop: &'a dyn Fn() -> bool,
}

impl Transfer<'_> {
    async fn pause(&self, millis: u64) -> Result<(), AttemptError> {
        tokio::time::sleep(Duration::from_millis(millis)).await;
        if (self.should_stop)() {
            Err(AttemptError::Stopped)
        } else {
            Ok(())
        }
    }

    /// A request that carries a file's bytes, either way, first waits for room on the connection.
    async fn ask_once<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: &[u8],
        timeout: Duration,
    ) -> Result<(T, Bytes), Refusal> {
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

    async fn insist<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: &[u8],
    ) -> Result<(T, Bytes), AttemptError> {
        let mut timeout = PATIENCE;
        while !(self.should_stop)() {
            match self.ask_once(request, bytes, timeout).await {
                Err(Refusal {
                    code: Code::TimedOut,
                    ..
                }) => timeout = (timeout * 2).min(MOST_PATIENCE),
                Err(Refusal {
                    code: Code::Unavailable,
                    ..
                }) => {}
                answer => return Ok(answer?),
            }
            self.pause(250).await?;
        }
        Err(AttemptError::Stopped)
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, Bytes), AttemptError> {
        self.worker.runtime.block_on(self.insist(request, &[]))
    }

    /// Uploads those of `hashes` that the pool lacks, each from the file that `path` names.
    pub fn upload(
        &self,
        hashes: &[Hash],
        path: impl Fn(Hash) -> PathBuf,
    ) -> Result<(), AttemptError> {
        self.worker.runtime.block_on(async {
            for hashes in hashes.chunks(HASHES_PER_REQUEST) {
                let (missing, _) = self
                    .insist::<Vec<Hash>>(
                        &Request::Missing {
                            hashes: hashes.to_vec(),
                        },
                        &[],
                    )
                    .await?;
                let mut pack = Pack::new();
                let mut packed = Vec::new();
                for hash in missing {
                    let size = path(hash).metadata()?.len();
                    if size > PART_BYTES as u64 {
                        self.upload_parts(hash, &path(hash), size).await?;
                        continue;
                    }
                    if packed.len() + size as usize > PART_BYTES {
                        let full = Request::PutPack {
                            pack: std::mem::take(&mut pack),
                        };
                        self.insist::<()>(&full, &std::mem::take(&mut packed))
                            .await?;
                    }
                    pack.push((hash, size));
                    packed.extend(fs::read(path(hash))?);
                }
                if !pack.is_empty() {
                    self.insist::<()>(&Request::PutPack { pack }, &packed)
                        .await?;
                }
            }
            Ok(())
        })
    }

    async fn upload_parts(&self, hash: Hash, path: &Path, size: u64) -> Result<(), AttemptError> {
        let file = &File::open(path)?;
        let part = |offset: u64| async move {
            let mut bytes = vec![0; PART_BYTES.min((size - offset) as usize)];
            file.read_exact_at(&mut bytes, offset)?;
            self.insist::<()>(&Request::PutPart { hash, offset }, &bytes)
                .await
                .map(drop)
        };
        let send = async || {
            stream::iter((0..size).step_by(PART_BYTES))
                .map(part)
                .buffer_unordered(WINDOW)
                .try_collect::<()>()
                .await?;
            for wait in 1.. {
                if self.insist::<bool>(&Request::Seal { hash }, &[]).await?.0 {
                    break;
                }
                self.pause((5 * wait).min(250)).await?;
            }
            Ok(())
        };
        // Parts are not synced, so a power loss at the coordinator can spoil a first try.
        match send().await {
            Err(AttemptError::Refused(refusal)) if refusal.code == Code::EvidenceAltered => {
                send().await
            }
            sent => sent,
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
            // The list that called it small was wrong about it.
            hashes = hashes
                .get(pack.len()..)
                .filter(|_| !pack.is_empty())
                .ok_or_else(|| altered(first))?;
            unpack(&pack, &bytes)?
                .into_iter()
                .try_for_each(|(hash, bytes)| keep(hash, bytes))?;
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
        let part = |offset, holder| async move {
            let mut may_return = Option::is_some(&holder).then(Instant::now);
            let request = Request::GetPart {
                hash,
                offset,
                holder,
            };
            loop {
                match self.insist::<Option<u64>>(&request, &[]).await {
                    Ok((Some(size), bytes)) => return Ok((size, bytes)),
                    Ok((None, _)) => may_return = may_return.map(|_| Instant::now()),
                    Err(AttemptError::Refused(Refusal {
                        code: Code::WrongState,
                        ..
                    })) if may_return.is_some_and(|since| since.elapsed() < HOLDER_RESTART) => {}
                    Err(trouble) => return Err(trouble),
                }
                self.pause(200).await?;
            }
        };
        let mut out = Hashing::new(out);
        self.worker.runtime.block_on(async {
            let (size, first) = part(0, holder.cloned()).await?;
            out.write_all(&first)?;
            let mut rest = stream::iter((0..size).step_by(PART_BYTES).skip(1))
                .map(|offset| part(offset, None))
                .buffered(WINDOW);
            while let Some((_, bytes)) = rest.try_next().await? {
                out.write_all(&bytes)?;
            }
            Ok::<_, AttemptError>(())
        })?;
        if out.finish().0 == hash {
            Ok(())
        } else {
            Err(altered(hash).into())
        }
    }
}
