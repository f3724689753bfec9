//! Files to and from the pool, each checked against its hash.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use muster_proto::files::Tree;
use muster_proto::ids::Hashing;
use muster_proto::wire::{self, Pack, altered};
use muster_proto::{Hash, Refusal, WorkerName, limits};

use super::{Client, reader};

/// Files up to this size share a request, and so a commit.
const PACK_BYTES: usize = 4 << 20;

pub enum Source {
    Bytes(Vec<u8>),
    File(PathBuf),
}

impl Client {
    /// Uploads those of `blobs` that the pool lacks.
    pub fn upload(&self, blobs: &BTreeMap<Hash, Source>) -> anyhow::Result<()> {
        let missing: Vec<Hash> = self.post("/blobs/missing", &blobs.keys().collect::<Vec<_>>())?;
        let mut pack = Pack::new();
        let mut packed = Vec::new();
        for (hash, source) in missing.iter().filter_map(|hash| blobs.get_key_value(hash)) {
            let before = packed.len();
            match source {
                Source::Bytes(bytes) if bytes.len() <= PACK_BYTES => {
                    packed.extend_from_slice(bytes)
                }
                Source::File(path) if path.metadata()?.len() <= PACK_BYTES as u64 => {
                    packed.extend(fs::read(path)?)
                }
                large => {
                    self.put(*hash, large)?;
                    continue;
                }
            }
            pack.push((*hash, (packed.len() - before) as u64));
            if packed.len() > PACK_BYTES || pack.len() >= limits::HASHES_PER_REQUEST {
                self.post_bytes::<()>(
                    "/blobs",
                    &wire::encode(&std::mem::take(&mut pack), &std::mem::take(&mut packed)),
                )?;
            }
        }
        if !pack.is_empty() {
            self.post_bytes::<()>("/blobs", &wire::encode(&pack, &packed))?;
        }
        Ok(())
    }

    pub fn upload_bytes(&self, bytes: Vec<u8>) -> anyhow::Result<Hash> {
        let hash = Hash::of(&bytes);
        self.upload(&BTreeMap::from([(hash, Source::Bytes(bytes))]))
            .map(|()| hash)
    }

    fn put(&self, hash: Hash, source: &Source) -> Result<(), Refusal> {
        let send = |url| match source {
            Source::Bytes(bytes) => self.prepare(self.agent.put(url)).send(bytes),
            Source::File(path) => self
                .prepare(self.agent.put(url))
                .send(fs::File::open(path)?),
        };
        self.call(&format!("/blobs/{hash}"), send).map(drop)
    }

    /// `holder` is the worker that has the blob, if it is bulky.
    fn download(
        &self,
        hash: Hash,
        holder: Option<&WorkerName>,
        out: impl Write,
    ) -> anyhow::Result<()> {
        let response = loop {
            match self.fetch(
                &format!("/blobs/{hash}"),
                &[("holder", holder.map(ToString::to_string))],
            )? {
                waiting if waiting.status() == 202 => {
                    std::thread::sleep(Duration::from_millis(100))
                }
                response => break response,
            }
        };
        let mut out = Hashing::new(out);
        io::copy(&mut reader(response), &mut out)?;
        if out.finish().0 == hash {
            Ok(())
        } else {
            Err(altered(hash).into())
        }
    }

    pub fn blob(&self, hash: Hash) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.download(hash, None, &mut bytes)?;
        Ok(bytes)
    }

    pub fn tree(&self, hash: Hash) -> anyhow::Result<Tree> {
        Tree::decode(&self.blob(hash)?).map_err(anyhow::Error::msg)
    }

    /// Writes a tree into `root`. A file gets its name only once it is whole and checked.
    pub fn save(
        &self,
        tree: &Tree,
        holder: Option<&WorkerName>,
        root: &Path,
    ) -> anyhow::Result<()> {
        let saved = tree.lay_out(root, |file, place| {
            let draft = tempfile::NamedTempFile::new_in(place.parent().unwrap_or(root))?;
            self.download(file.sha256, holder.filter(|_| file.bulky), draft.as_file())
                .map_err(|error| match error.downcast() {
                    Ok(Refusal {
                        code,
                        message,
                        remedy,
                    }) => Refusal::new(code, format!("{}: {message}", file.path), remedy).into(),
                    Err(error) => error,
                })?;
            draft
                .as_file()
                .set_permissions(Permissions::from_mode(if file.executable {
                    0o755
                } else {
                    0o644
                }))?;
            anyhow::Ok(draft.persist(place).map(drop)?)
        });
        saved.with_context(|| format!("cannot write to {}", root.display()))
    }
}
