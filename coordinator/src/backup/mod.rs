//! A backup is a tar archive of what cannot be made again: the pool's keys, its ledger and its blobs.
//!
//! It holds no part of the store's own format, and a restore rebuilds the rest from the events. In
//! order: `manifest.json`, `home/NAME`, `ledger/NUMBER.jsonl`, `blobs/HASH`, and an empty `end`.

mod read;
mod restore;

use std::fs;
use std::io::{Read, Write};

use muster_proto::files::to_json;
use muster_proto::ids::PoolKey;
use muster_proto::ledger::Head;
use muster_proto::{Timestamp, disk};
use serde::{Deserialize, Serialize};

pub use read::{Contents, check};
pub use restore::{Restored, record_in_place, restore};

use crate::pool::Pool;
use crate::storage::error::Result;
use crate::storage::home;

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const END: &str = "end";

/// What a backup says of itself: which pool it is of, and how far its ledger goes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// The pool's public key.
    pub key: PoolKey,
    /// The ledger's newest event in the backup.
    pub head: Head,
    /// When the backup was taken.
    pub taken: Timestamp,
}

/// The caller keeps `gc` away. Blobs are listed after the head is fixed, so all that it names are there.
pub(crate) fn write(pool: &Pool, out: &mut dyn Write) -> Result<()> {
    let (head, pages) = pool.store.export()?;
    let taken = crate::decider::wall();
    let mut archive = tar::Builder::new(out);
    let mut add = |path: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(taken.as_second() as u64);
        archive.append_data(&mut header, path, content)
    };
    let mut add_bytes = |path: &str, bytes: Vec<u8>| add(path, bytes.len() as u64, &mut &bytes[..]);
    add_bytes(
        MANIFEST,
        to_json(&Manifest {
            format: FORMAT,
            key: pool.key,
            head,
            taken,
        }),
    )?;
    for name in home::IDENTITY {
        if let Some(bytes) = disk::if_found(fs::read(pool.home.folder.join(name)))? {
            add_bytes(&format!("home/{name}"), bytes)?;
        }
    }
    for (number, lines) in pages.enumerate() {
        add_bytes(
            &format!("ledger/{number:09}.jsonl"),
            [lines?.join(&b'\n'), vec![b'\n']].concat(),
        )?;
    }
    for (hash, _) in pool.blobs.list()? {
        if let Some((mut source, size)) = pool.blobs.find(hash)? {
            add(&format!("blobs/{hash}"), size, &mut source)?;
        }
    }
    add(END, 0, &mut std::io::empty())?;
    Ok(archive.finish()?)
}
