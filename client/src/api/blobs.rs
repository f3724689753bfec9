//! Uploads files to the pool and downloads them from it. Each is named by its hash, and checked against it.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use muster_net::direct::{DownloadWriter, Uploaded};
use muster_proto::api::ADDRESS_HEADER;
use muster_proto::files::Tree;
use muster_proto::wire::{self, Pack, UploadStep, altered, goes_directly};
use muster_proto::{Code, Hash, Refusal, WorkerName, limits};

use super::{Client, response};

/// Files up to this size share a request, and so a commit.
const PACK_BYTES: usize = 4 << 20;

/// How often the pool is asked for a bulky file that it is still fetching from a worker.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Where the content of a blob to upload is.
pub enum Source {
    /// In memory.
    Bytes(Vec<u8>),
    /// In the file at this path.
    File(PathBuf),
}

impl Source {
    /// Opens the file, if a pool with a bucket keeps it there.
    fn open_if_direct(&self) -> io::Result<Option<fs::File>> {
        let Source::File(path) = self else {
            return Ok(None);
        };
        let file = fs::File::open(path)?;
        Ok(goes_directly(file.metadata()?.len(), &file)?.then_some(file))
    }

    /// Returns the content, if it is small enough to share a request with others.
    fn read_if_small(&self) -> io::Result<Option<Cow<'_, [u8]>>> {
        Ok(match self {
            Source::Bytes(bytes) if bytes.len() <= PACK_BYTES => Some(bytes.into()),
            Source::File(path) if path.metadata()?.len() <= PACK_BYTES as u64 => {
                Some(fs::read(path)?.into())
            }
            _ => None,
        })
    }
}

impl Client {
    /// Uploads those of `blobs` that the pool lacks.
    pub fn upload(&self, blobs: &BTreeMap<Hash, Source>) -> anyhow::Result<()> {
        self.upload_missing(blobs).map(drop)
    }

    /// Uploads those of `blobs` that the pool lacks, and returns their hashes.
    pub fn upload_missing(&self, blobs: &BTreeMap<Hash, Source>) -> anyhow::Result<Vec<Hash>> {
        let missing: Vec<Hash> = self.post("/blobs/missing", &blobs.keys().collect::<Vec<_>>())?;
        let mut pack = Pack::new();
        let mut contents = Vec::new();
        for (&hash, source) in missing.iter().filter_map(|hash| blobs.get_key_value(hash)) {
            if let Some(file) = source.open_if_direct()?
                && self.upload_to_bucket(hash, &file)?
            {
                continue;
            }
            let Some(content) = source.read_if_small()? else {
                self.upload_alone(hash, source)?;
                continue;
            };
            pack.push((hash, content.len() as u64));
            contents.extend_from_slice(&content);
            if contents.len() > PACK_BYTES || pack.len() >= limits::HASHES_PER_REQUEST {
                self.post_bytes::<()>("/blobs", &wire::encode(&pack, &contents))?;
                pack.clear();
                contents.clear();
            }
        }
        if !pack.is_empty() {
            self.post_bytes::<()>("/blobs", &wire::encode(&pack, &contents))?;
        }
        Ok(missing)
    }

    /// Uploads one blob unless the pool has it, and returns its hash.
    pub fn upload_bytes(&self, bytes: Vec<u8>) -> anyhow::Result<Hash> {
        let hash = Hash::of(&bytes);
        self.upload(&BTreeMap::from([(hash, Source::Bytes(bytes))]))?;
        Ok(hash)
    }

    /// Uploads a file straight to the pool's bucket. Returns false if there is none, or it cannot be reached.
    fn upload_to_bucket(&self, hash: Hash, file: &fs::File) -> anyhow::Result<bool> {
        let next_step = |upload| match self.post(&format!("/blobs/{hash}/upload"), &upload) {
            // An older coordinator has no such route.
            Err(refusal) if refusal.code == Code::NotFound => Ok(UploadStep::NoAddress),
            step => anyhow::Ok(step?),
        };
        let uploaded = self.direct.upload(file, next_step, &|| false)?;
        Ok(matches!(uploaded, Uploaded::Stored))
    }

    fn upload_alone(&self, hash: Hash, source: &Source) -> Result<(), Refusal> {
        let send = |url| match source {
            Source::Bytes(bytes) => self.prepare(self.agent.put(url)).send(bytes),
            Source::File(path) => self
                .prepare(self.agent.put(url))
                .send(fs::File::open(path)?),
        };
        self.call(&format!("/blobs/{hash}"), send).map(drop)
    }

    /// Streams a blob to `out`, and checks its hash. `holder` is the worker that has the blob, if it is bulky.
    pub(super) fn download(
        &self,
        hash: Hash,
        holder: Option<&WorkerName>,
        out: impl Write,
    ) -> anyhow::Result<()> {
        let mut out = DownloadWriter::new(out);
        let with_bytes = Cell::new(None);
        let locate = || {
            let answer = self.fetch_blob(hash, holder, true)?;
            if answer.headers().contains_key(ADDRESS_HEADER) {
                return anyhow::Ok(Some(response::json(answer)?));
            }
            with_bytes.set(Some(answer));
            Ok(None)
        };
        if !self.direct.download(&mut out, locate, &|| false)? {
            let mut bytes = response::reader(match with_bytes.take() {
                Some(answer) => answer,
                None => self.fetch_blob(hash, holder, false)?,
            });
            // The bucket has given the first of them.
            io::copy(&mut bytes.by_ref().take(out.size()), &mut io::sink())?;
            io::copy(&mut bytes, &mut out)?;
        }
        if out.has_hash(hash) {
            Ok(())
        } else {
            Err(altered(hash).into())
        }
    }

    /// Asks for a blob until the pool has it. With `direct`, the answer may be its address in the bucket.
    fn fetch_blob(
        &self,
        hash: Hash,
        holder: Option<&WorkerName>,
        direct: bool,
    ) -> Result<response::Response, Refusal> {
        let query = [
            ("holder", holder.map(ToString::to_string)),
            ("direct", direct.then(|| "true".to_owned())),
        ];
        loop {
            let answer = self.fetch(&format!("/blobs/{hash}"), &query)?;
            if answer.status() != ureq::http::StatusCode::ACCEPTED {
                return Ok(answer);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Downloads a blob into memory.
    pub fn blob(&self, hash: Hash) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.download(hash, None, &mut bytes)?;
        Ok(bytes)
    }

    /// Downloads a list of files, such as that of a snapshot.
    pub fn tree(&self, hash: Hash) -> anyhow::Result<Tree> {
        Tree::decode(&self.blob(hash)?).map_err(anyhow::Error::msg)
    }
}
