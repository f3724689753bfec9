//! `muster restore`: rebuilds a pool in this home from a backup.

use std::io::Read;
use std::path::{Path, PathBuf};

use muster_coordinator::backup::{self, Restored};
use muster_proto::{Refusal, text};

use super::print_result;
use crate::blob_args::BlobArgs;
use crate::{CommandResult, Global, show};

#[derive(clap::Args)]
#[command(
    after_help = "It works on MUSTER_HOME, with the coordinator stopped. The restore is recorded in the ledger, so that
workers accept the older history. Units that ran when the backup was taken run again."
)]
pub struct Args {
    /// What `muster backup` wrote; `-` reads standard input
    #[arg(required_unless_present = "in_place")]
    file: Option<PathBuf>,
    /// Only record that this home's `pool` folder was put back by other means
    #[arg(long, conflicts_with = "file")]
    in_place: bool,
    /// Go on even if the backup lacks a whole copy of some files
    #[arg(long, requires = "file")]
    force: bool,
    #[command(flatten)]
    blobs: BlobArgs,
}

fn open(file: &Path) -> Result<Box<dyn Read>, Refusal> {
    if file == Path::new("-") {
        return Ok(Box::new(std::io::stdin()));
    }
    let unreadable = |error| {
        Refusal::bad_input(
            format!("cannot read {}: {error}", file.display()),
            "name a file that `muster backup` wrote",
        )
    };
    Ok(Box::new(std::fs::File::open(file).map_err(unreadable)?))
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let root = muster_client::home()?;
    let blobs = args.blobs.place()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let restored = match &args.file {
        Some(file) => runtime.block_on(backup::restore(&root, open(file)?, args.force, &blobs))?,
        None => runtime.block_on(backup::record_in_place(&root))?,
    };
    print_result(global, &restored, || print(&restored, &root))
}

fn print(restored: &Restored, root: &Path) -> anyhow::Result<()> {
    let jobs = text::count(restored.jobs, "job");
    let events = text::count(restored.head.seq, "event");
    let when = restored.taken.map_or(String::new(), |at| {
        format!(", as they were at {}", show::time(at))
    });
    outln!("{} holds {jobs} and {events}{when}", root.display())?;
    let audit = &restored.files;
    outln!(
        "files match their hashes: {} ({}); missing or altered: {}",
        audit.files,
        text::bytes(audit.bytes),
        audit.bad
    )?;
    let leases = text::count(restored.leases_voided, "lease");
    outln!("the restore is recorded, and voids {leases}")?;
    if restored.is_cluster {
        outln!(
            "next: muster coordinator, with the flags that it had, but with this restore's --blobs if any"
        )?;
    } else {
        outln!("next: muster status")?;
    }
    if restored.taken.is_some() {
        errln!(
            "note: a backup holds no secrets, so whoever has used `muster secret set` must run it again"
        );
    }
    let tokens = &restored.tokens;
    if restored.is_cluster || !tokens.is_empty() {
        let names = if tokens.is_empty() {
            String::new()
        } else {
            format!(" ({})", text::some_of(tokens, 20))
        };
        errln!(
            "note: invites and tokens{names} are as they were then, so revoke again what was revoked since"
        );
    }
    Ok(())
}
