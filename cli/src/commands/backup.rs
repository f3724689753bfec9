//! `muster backup`: writes the pool's keys, ledger and files to one archive.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::path::{Path, PathBuf};

use muster_client::response;
use muster_coordinator::backup::{self, Contents, Manifest};
use muster_proto::ids::PoolKey;
use muster_proto::{Code, Refusal, disk, text};
use serde_json::json;

use super::answer;
use crate::{Global, Outcome, Verdict};

#[derive(clap::Args)]
#[command(
    after_help = "It holds the pool's private key and passwords, so keep it as you would keep those.
Bulky files stay on their workers, and are not in it."
)]
pub struct Args {
    /// A tar archive to write. An earlier backup is replaced only once the new one is whole; `-` is standard output
    file: PathBuf,
}

fn broken_off(error: io::Error) -> Refusal {
    Refusal::unavailable(
        format!("the backup broke off: {error}"),
        "check the room on the disk and the coordinator's log, and try again",
    )
}

pub fn run(global: &Global, Args { file }: &Args) -> Outcome {
    let is_piped = file == Path::new("-");
    if is_piped && (global.json || io::stdout().is_terminal()) {
        return Err(Refusal::bad_input(
            "a backup is neither text nor JSON",
            "name a file, or pipe it without --json",
        )
        .into());
    }
    if !is_piped && file.exists() && !is_backup(file) {
        return Err(Refusal::bad_input(
            format!("{} exists, and is not a backup", file.display()),
            "name a new file",
        )
        .into());
    }
    if global.server.as_deref().is_none_or(str::is_empty)
        && !muster_client::home()?.join("pool").is_dir()
    {
        let message = format!(
            "{} holds no pool to back up",
            muster_client::home()?.display()
        );
        return Err(Refusal::bad_input(
            message,
            "set MUSTER_HOME to the coordinator's home, or give --server",
        )
        .into());
    }
    let client = global.connect()?;
    let key = client.pool_info()?.key;
    if !is_piped && key_in(file).is_some_and(|other| other != key) {
        return Err(Refusal::bad_input(
            format!("{} is a backup of another pool", file.display()),
            "name a new file",
        )
        .into());
    }
    let mut archive = response::reader(client.fetch("/backup", &[])?);
    if is_piped {
        io::copy(&mut archive, &mut io::stdout().lock()).map_err(broken_off)?;
        return Ok(Verdict::Good);
    }
    let place = std::path::absolute(file)?;
    let mut draft =
        tempfile::NamedTempFile::new_in(place.parent().unwrap_or(&place)).map_err(|error| {
            Refusal::bad_input(
                format!("cannot write {}: {}", file.display(), error.kind()),
                "name a file in a folder that you can write to",
            )
        })?;
    io::copy(&mut archive, &mut draft)
        .and_then(|_| draft.as_file().sync_all())
        .map_err(broken_off)?;
    draft.rewind()?;
    let contents = backup::check(draft.as_file())?;
    if contents.altered > 0 && file.exists() {
        return Err(altered(&contents, "the earlier backup was kept").into());
    }
    draft.persist(&place)?;
    disk::sync_parent(&place)?;
    if contents.altered > 0 {
        return Err(altered(&contents, "the backup was written all the same").into());
    }
    let Contents {
        manifest,
        files,
        bytes,
        ..
    } = &contents;
    let summary = json!({"file": file.to_string_lossy(), "key": manifest.key, "head": manifest.head, "files": files, "bytes": bytes});
    answer(global, &summary, || {
        let events = text::count(manifest.head.seq, "event");
        let files = text::count(*files, "file");
        say!(
            "{}: {events} and {files} ({}), read back and checked",
            file.display(),
            text::bytes(*bytes)
        )?;
        tell!(
            "note: it holds the pool's private key; `muster restore FILE` on an empty home brings it back"
        );
        Ok(())
    })
}

/// An empty file, as `mktemp` makes, may be replaced too.
fn is_backup(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(file)
        .and_then(|file| io::Read::read_to_end(&mut io::Read::take(file, 14), &mut start));
    file.is_file() && read.is_ok() && (start.is_empty() || start == b"manifest.json\0")
}

/// The manifest is an archive's first file, behind a header of 512 bytes.
fn key_in(file: &Path) -> Option<PoolKey> {
    let mut archive = File::open(file).ok()?;
    archive.seek(io::SeekFrom::Start(512)).ok()?;
    Some(
        serde_json::Deserializer::from_reader(archive)
            .into_iter::<Manifest>()
            .next()?
            .ok()?
            .key,
    )
}

fn altered(contents: &Contents, outcome: &str) -> Refusal {
    let message = format!(
        "the pool's copy of {} is altered; {outcome}",
        text::count(contents.altered, "file")
    );
    Refusal::new(
        Code::EvidenceAltered,
        message,
        "`muster verify` names the first",
    )
}
