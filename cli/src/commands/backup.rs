//! `muster backup`: writes the pool's keys, ledger and files to one archive.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use muster_client::{Client, response};
use muster_coordinator::backup::{self, Contents, Manifest};
use muster_proto::ids::PoolKey;
use muster_proto::{Code, Refusal, disk, text};
use serde_json::json;

use super::print_result;
use crate::{CommandResult, Global};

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

pub fn run(global: &Global, Args { file }: &Args) -> CommandResult {
    if file == Path::new("-") {
        return write_to_stdout(global);
    }
    if file.exists() && !is_backup(file) {
        let message = format!("{} exists, and is not a backup", file.display());
        return Err(Refusal::bad_input(message, "name a new file").into());
    }
    let client = connect(global)?;
    let key = client.pool_info()?.key;
    if key_in(file).is_some_and(|other| other != key) {
        let message = format!("{} is a backup of another pool", file.display());
        return Err(Refusal::bad_input(message, "name a new file").into());
    }
    let Contents {
        manifest,
        files,
        bytes,
        ..
    } = write_to_file(&client, file)?;
    let summary = json!({"file": file.to_string_lossy(), "key": manifest.key, "head": manifest.head, "files": files, "bytes": bytes});
    print_result(global, &summary, || {
        let events = text::count(manifest.head.seq, "event");
        let files = text::count(files, "file");
        outln!(
            "{}: {events} and {files} ({}), read back and checked",
            file.display(),
            text::bytes(bytes)
        )?;
        errln!(
            "note: it holds the pool's private key; `muster restore FILE` on an empty home brings it back"
        );
        Ok(())
    })
}

/// Connects to the pool, but does not make a new local pool only to back it up.
fn connect(global: &Global) -> Result<Client, Refusal> {
    if global.server().is_none() {
        let root = muster_client::home()?;
        if !root.join("pool").is_dir() {
            return Err(Refusal::bad_input(
                format!("{} holds no pool to back up", root.display()),
                "set MUSTER_HOME to the coordinator's home, or give --server",
            ));
        }
    }
    global.connect()
}

fn write_to_stdout(global: &Global) -> CommandResult {
    if global.json || io::stdout().is_terminal() {
        let remedy = "name a file, or pipe it without --json";
        return Err(Refusal::bad_input("a backup is neither text nor JSON", remedy).into());
    }
    let mut archive = response::reader(connect(global)?.fetch("/backup", &[])?);
    io::copy(&mut archive, &mut io::stdout().lock()).map_err(broken_off)?;
    Ok(ExitCode::SUCCESS)
}

/// Downloads a backup, reads it back, and only then gives it the name `file`.
fn write_to_file(client: &Client, file: &Path) -> anyhow::Result<Contents> {
    let mut archive = response::reader(client.fetch("/backup", &[])?);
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
    Ok(contents)
}

/// Whether a file is a backup. An empty one, as `mktemp` makes, may be replaced too.
fn is_backup(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(file).and_then(|file| file.take(14).read_to_end(&mut start));
    file.is_file() && read.is_ok() && (start.is_empty() || start == b"manifest.json\0")
}

/// Reads which pool a backup is of. The manifest is an archive's first file, behind a header of 512 bytes.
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
        "the pool's copy of {} is missing or altered; {outcome}",
        text::count(contents.altered, "file")
    );
    Refusal::new(
        Code::EvidenceAltered,
        message,
        "`muster verify` names the first",
    )
}
