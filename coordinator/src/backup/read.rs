//! Reads a backup from end to end, and checks all of it. No name in the archive becomes a path.

use std::io::{self, Read};

use muster_proto::ledger::{Fault, Verifier};
use muster_proto::{Code, Hash, Refusal, limits};
use serde::Serialize;

use super::format::{END, FORMAT, MANIFEST, Manifest};
use crate::storage::error::{Error, Result};
use crate::storage::home;

/// What a check of a backup has found.
#[derive(Serialize)]
pub struct Contents {
    /// What the backup says of itself.
    #[serde(flatten)]
    pub manifest: Manifest,
    /// How many stored files it holds.
    pub files: u64,
    /// The size of those files.
    pub bytes: u64,
    /// The files whose bytes do not have their hash.
    pub altered: u64,
}

/// One entry of a backup.
pub(super) enum Part<'a> {
    /// A file of the home, with its name.
    Identity(&'static str, Vec<u8>),
    /// Lines of the ledger. The last of all is the checkpoint.
    Lines(Vec<&'a [u8]>),
    /// A blob, with its hash and its size. Whoever takes it says whether it has that hash.
    Blob(Hash, u64, &'a mut dyn Read),
}

/// Reads a whole backup, and checks its ledger and its files.
pub fn check(archive: impl Read) -> Result<Contents, Refusal> {
    Ok(walk(archive, |part| match part {
        Part::Blob(hash, _, content) => Ok(Hash::of_reader(content).map_err(damaged)?.0 == hash),
        _ => Ok(true),
    })?)
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Refusal::new(
        Code::EvidenceAltered,
        format!("the backup is damaged: {why}"),
        "use another copy of it, or an older one",
    )
    .into()
}

fn rewritten(fault: Fault) -> Error {
    let message = format!("the backup's ledger does not verify: {fault}");
    Refusal::new(
        Code::QueueRewritten,
        message,
        "do not trust it; use another copy, or an older one",
    )
    .into()
}

fn whole(entry: &mut tar::Entry<'_, impl Read>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    entry
        .take(limits::GIB)
        .read_to_end(&mut bytes)
        .map_err(damaged)?;
    if bytes.len() as u64 == entry.size() {
        Ok(bytes)
    } else {
        Err(damaged("it is cut off"))
    }
}

fn manifest(first: Option<io::Result<tar::Entry<'_, impl Read>>>) -> Result<Manifest, Refusal> {
    let entry = first
        .and_then(Result::ok)
        .filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let remedy =
        "name a file that `muster backup` wrote; if it was compressed, pipe it in and name `-`";
    let not_one = || Refusal::bad_input("this is not a backup of a pool", remedy);
    let fields: serde_json::Value = entry
        .and_then(|it| serde_json::from_reader(it.take(limits::MIB)).ok())
        .ok_or_else(not_one)?;
    match fields["format"].as_u64() {
        Some(format) if format > FORMAT.into() => Err(Refusal::wrong_state(
            format!("the backup has format {format}, and this release reads up to {FORMAT}"),
            "upgrade muster",
        )),
        _ => serde_json::from_value(fields).map_err(|_| not_one()),
    }
}

/// Gives each part of a backup to `take`, and verifies its ledger on the way.
pub(super) fn walk(
    archive: impl Read,
    mut take: impl FnMut(Part<'_>) -> Result<bool>,
) -> Result<Contents> {
    let mut archive = tar::Archive::new(io::BufReader::with_capacity(1 << 17, archive));
    let mut entries = archive.entries().map_err(damaged)?;
    let mut contents = Contents {
        manifest: manifest(entries.next())?,
        files: 0,
        bytes: 0,
        altered: 0,
    };
    let mut verifier = Verifier::new(Some(contents.manifest.key), Some(contents.manifest.head));
    for entry in entries {
        let mut entry =
            entry.map_err(|_| damaged("it is cut off, or a part of it was overwritten"))?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let stray = || {
            damaged(format!(
                "it holds {path:.100?}, which is no part of a backup"
            ))
        };
        match path.split_once('/') {
            None if path == END => return verifier.finish().map(|_| contents).map_err(rewritten),
            Some(("home", name)) => {
                let name = home::IDENTITY
                    .into_iter()
                    .find(|known| *known == name)
                    .ok_or_else(stray)?;
                take(Part::Identity(name, whole(&mut entry)?))?;
            }
            Some(("ledger", _)) => {
                let bytes = whole(&mut entry)?;
                let lines: Vec<&[u8]> = bytes
                    .split(|byte| *byte == b'\n')
                    .filter(|it| !it.is_empty())
                    .collect();
                for (at, line) in lines.iter().enumerate() {
                    verifier
                        .line(line, lines.get(at + 1).copied())
                        .map_err(rewritten)?;
                }
                take(Part::Lines(lines))?;
            }
            Some(("blobs", hash)) => {
                let hash = hash.parse().map_err(|_| stray())?;
                let size = entry.size();
                contents.altered += u64::from(!take(Part::Blob(hash, size, &mut entry))?);
                contents.files += 1;
                contents.bytes += size;
            }
            _ => return Err(stray()),
        }
    }
    Err(damaged("it is cut off"))
}
