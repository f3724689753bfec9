//! Searches the ledger for the attempts that made a file, for `muster which`.

use muster_proto::Hash;
use muster_proto::api::{FileMaker, FileMakers};
use muster_proto::ledger::Event;
use muster_proto::receipt::Receipt;

use crate::pool::Pool;
use crate::storage::error::{Result, if_whole};

/// The most attempts that are described. Many may write the same bytes, such as an empty file.
const MAKERS_LISTED: usize = 20;

/// Returns the attempts whose artifacts or kept files include one with this content, oldest first. It blocks.
pub fn find_makers(pool: &Pool, sha256: Hash) -> Result<FileMakers> {
    let mut found = FileMakers {
        sha256,
        count: 0,
        makers: Vec::new(),
    };
    // Most lines need not be parsed: a receipt has either the hash itself, or the hash of a long list.
    let digits = sha256.to_string();
    let may_match = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        line.contains(&digits) || line.contains("\"bulky_size\"")
    };
    pool.store.walk_where(None, 0, may_match, |entry| {
        let Event::Receipt { receipt, .. } = entry.event else {
            return Ok(());
        };
        let Some(path) = path_in(pool, &receipt, sha256)? else {
            return Ok(());
        };
        found.count += 1;
        if found.makers.len() < MAKERS_LISTED {
            found.makers.push(FileMaker::new(*receipt, path));
        }
        Ok(())
    })?;
    Ok(found)
}

fn path_in(pool: &Pool, receipt: &Receipt, sha256: Hash) -> Result<Option<String>> {
    for list in receipt.file_lists() {
        let tree = if_whole(list.tree(|hash| pool.blobs.tree(hash)))?.unwrap_or_default();
        if let Some(file) = tree.files.iter().find(|file| file.sha256 == sha256) {
            return Ok(Some(file.path.to_string()));
        }
    }
    Ok(None)
}
