//! Writes a backup of a running pool.

use std::fs;
use std::io::{self, Read, Write};

use muster_proto::files::to_json;
use muster_proto::{Timestamp, disk};

use super::format::{END, FORMAT, MANIFEST, Manifest};
use crate::decider::wall_clock;
use crate::pool::Pool;
use crate::storage::error::Result;
use crate::storage::home;

/// Writes the archive to `out`. The caller keeps `gc` away.
pub(crate) fn write(pool: &Pool, out: &mut dyn Write) -> Result<()> {
    let (head, pages) = pool.store.export()?;
    let taken = wall_clock();
    let mut archive = Archive {
        builder: tar::Builder::new(out),
        taken,
    };
    let manifest = Manifest {
        format: FORMAT,
        key: pool.key,
        head,
        taken,
    };
    archive.add_bytes(MANIFEST, &to_json(&manifest))?;
    for name in home::IDENTITY {
        if let Some(bytes) = disk::if_found(fs::read(pool.home.folder.join(name)))? {
            archive.add_bytes(&format!("home/{name}"), &bytes)?;
        }
    }
    for (number, lines) in pages.enumerate() {
        let mut page = lines?.join(&b'\n');
        page.push(b'\n');
        archive.add_bytes(&format!("ledger/{number:09}.jsonl"), &page)?;
    }
    // Blobs are listed after the head is fixed, so all that it names are there.
    for (hash, _) in pool.blobs.list()? {
        // One that is lost or too short is written all the same, so that the backup's check counts it as altered.
        let path = format!("blobs/{hash}");
        match pool.blobs.find(hash)? {
            Some((reader, size)) => {
                archive.add(&path, size, reader.chain(io::repeat(0)).take(size))?
            }
            None => archive.add_bytes(&path, &[])?,
        }
    }
    archive.add_bytes(END, &[])?;
    Ok(archive.builder.finish()?)
}

struct Archive<'a> {
    builder: tar::Builder<&'a mut dyn Write>,
    taken: Timestamp,
}

impl Archive<'_> {
    fn add(&mut self, path: &str, size: u64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        header.set_mtime(self.taken.as_second() as u64);
        self.builder.append_data(&mut header, path, content)
    }

    fn add_bytes(&mut self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.add(path, bytes.len() as u64, bytes)
    }
}
