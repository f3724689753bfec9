//! `muster verify`: checks the ledger's chain and signature, and every stored file.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use muster_client::response;
use muster_engine::campaign::CampaignVerifier;
use muster_proto::api::{Audit, PoolInfo};
use muster_proto::ids::PoolKey;
use muster_proto::ledger::{Bookmark, Entry, Event, Fault, Head, Verified, check, lines};
use muster_proto::{Code, Refusal, Timestamp, disk, text};
use serde_json::json;

use super::answer;
use crate::{Global, Outcome, show};

#[derive(clap::Args)]
#[command(
    after_help = "A ledger that was changed exits with 7, and a stored file that is missing or altered with 4."
)]
pub struct Args {
    /// An export to check, in place of the pool's ledger and stored files
    file: Option<PathBuf>,
    /// The pool's public key, from a source that you trust
    #[arg(long, value_name = "HEX")]
    key: Option<PoolKey>,
    /// A head that the ledger once had, as an earlier `verify` printed it
    #[arg(long, value_name = "SEQ:HASH")]
    head: Option<Head>,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let mut campaigns = Campaigns::default();
    let (verified, head, audit) = match &args.file {
        Some(path) => (
            check_file(global, args, path, &mut campaigns)?,
            args.head,
            None,
        ),
        None => check_pool(global, args, &mut campaigns)?,
    };
    let Campaigns { recheck, fault } = campaigns;
    fault.map_or(Ok(()), |fault| Err(rewritten(fault)))?;
    let Verified { key, head: newest } = verified;
    let checked = json!({"key": args.key.is_some(), "head": head, "files": audit.is_some()});
    answer(
        global,
        &json!({"ok": true, "events": newest.seq, "key": key, "head": newest, "checked": checked, "files": audit, "verdicts": recheck.verdicts}),
        || {
            say!("chain      intact: {}", text::count(newest.seq, "event"))?;
            say!("signature  valid, by {key}")?;
            match args.key {
                Some(_) => say!("key        is the one given")?,
                None => say!(
                    "key        not checked; --key shows that this is your pool's ledger, not a forger's"
                )?,
            }
            match head {
                Some(head) => say!(
                    "head       holds: event {} is as it was remembered",
                    head.seq
                )?,
                None => {
                    say!("head       not checked; --head shows that no newer event was dropped")?
                }
            }
            match &audit {
                Some(audit) => say!("files      {}", describe(audit))?,
                None => say!(
                    "files      not checked; without FILE, `muster verify` checks them in the pool"
                )?,
            }
            if recheck.campaigns() > 0 {
                say!(
                    "verdicts   follow from the receipts: {} of {}",
                    recheck.verdicts,
                    text::count(recheck.campaigns(), "campaign")
                )?;
            }
            Ok(say!(
                "\nto check a later ledger against this one:\n  muster verify --key {key} --head {newest}"
            )?)
        },
    )
}

/// Campaigns' verdicts, worked out again as the lines of the ledger go by.
#[derive(Default)]
struct Campaigns {
    recheck: CampaignVerifier,
    fault: Option<Fault>,
}

impl Campaigns {
    fn take(&mut self, line: &std::io::Result<Vec<u8>>) {
        let may_matter = |line: &&[u8]| {
            [&b"\"steered\""[..], b"\"trial-"]
                .iter()
                .any(|word| memchr::memmem::find(line, word).is_some())
        };
        let entry = line
            .as_deref()
            .ok()
            .filter(may_matter)
            .and_then(|line| serde_json::from_slice(line).ok());
        self.fault = self
            .fault
            .take()
            .or_else(|| self.recheck.take(entry?).err());
    }
}

fn describe(audit: &Audit) -> String {
    let parts = [
        Some(format!(
            "match their hashes: {} ({})",
            audit.files,
            text::bytes(audit.bytes)
        )),
        (audit.on_workers > 0)
            .then(|| format!("bulky, on workers and not checked: {}", audit.on_workers)),
        (audit.dropped > 0).then(|| format!("dropped by gc: {}", audit.dropped)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// Also returns the head against which it was checked: the one given, or that of the last check here.
fn check_pool(
    global: &Global,
    args: &Args,
    campaigns: &mut Campaigns,
) -> anyhow::Result<(Verified, Option<Head>, Option<Audit>)> {
    let client = global.connect()?;
    let PoolInfo { key, restored, .. } = client.get("/pool", &[])?;
    let memory = muster_client::home()?.join("heads").join(key.to_string());
    let bookmark = fs::read_to_string(&memory)
        .ok()
        .and_then(|text| text.parse::<Bookmark>().ok());
    let mut against = |head| {
        *campaigns = Campaigns::default();
        // Only the signed ledger's own word counts for a restore.
        let mut recorded = None;
        let export = lines(response::reader(client.fetch("/ledger", &[])?))
            .inspect(|line| campaigns.take(line));
        let export = export
            .inspect(|line| recorded = line.as_deref().ok().and_then(restore_in).or(recorded));
        anyhow::Ok((check(export, args.key.or(Some(key)), head)?, recorded))
    };
    let mut head = args.head.or(bookmark.map(|it| it.head));
    // An export that meets damage can only break off. The pool's own check names the cause.
    let explain = |error| {
        client
            .get::<serde_json::Value>("/chain", &[])
            .err()
            .map_or(error, anyhow::Error::from)
    };
    let (mut checked, mut recorded) = against(head).map_err(explain)?;
    if let Some((lost, at)) = bookmark
        .zip(restored)
        .filter(|_| checked.is_err() && args.head.is_none())
        && let (Ok(verified), signed) = against(None)?
        && lost.is_excused_by(signed)
    {
        tell!(
            "note: event {} as it was seen here is gone: the ledger records a restore at {}",
            lost.head.seq,
            show::time(at)
        );
        checked = Ok(verified);
        recorded = signed;
        head = None;
    }
    let verified = checked.map_err(rewritten)?;
    let bookmark = Bookmark {
        head: verified.head,
        restored: recorded,
    };
    if let Err(error) = disk::private_folder(&memory.with_file_name(""))
        .and_then(|()| disk::write_durably(&memory, bookmark.to_string().as_bytes()))
    {
        tell!("note: this head will not be remembered: {error}");
    }
    client.disable_timeout();
    let audit: Audit = client.get("/audit", &[])?;
    if let Some(bad) = &audit.first_bad {
        let (code, fault) = if bad.missing {
            (Code::EvidenceMissing, "is missing")
        } else {
            (Code::EvidenceAltered, "was altered")
        };
        let more = if audit.bad > 1 {
            format!("; {} files are bad in all", audit.bad)
        } else {
            String::new()
        };
        let remedy = format!(
            "the ledger itself is intact; put back {} from a backup, which holds it under blobs/",
            bad.sha256
        );
        return Err(Refusal::new(
            code,
            format!("event {}: {} {fault}{more}", bad.event, bad.what),
            remedy,
        )
        .into());
    }
    Ok((verified, head, Some(audit)))
}

fn restore_in(line: &[u8]) -> Option<Timestamp> {
    let entry: Entry = serde_json::from_slice(
        Some(line).filter(|it| it.len() < 300 && it.windows(8).any(|it| it == b"restored"))?,
    )
    .ok()?;
    matches!(entry.event, Event::Restored { .. }).then_some(entry.at)
}

fn check_file(
    global: &Global,
    args: &Args,
    path: &Path,
    campaigns: &mut Campaigns,
) -> anyhow::Result<Verified> {
    let unreadable = |error| {
        Refusal::bad_input(
            format!("cannot read {}: {error}", path.display()),
            "`muster ledger export` writes one",
        )
    };
    let open = || fs::File::open(path).map(BufReader::new).map_err(unreadable);
    match check(lines(open()?).inspect(|line| campaigns.take(line)), args.key, args.head)
        .map_err(unreadable)?
    {
        Ok(verified) => Ok(verified),
        Err(Fault { seq: 1, .. }) if is_something_else(open()?) => Err(Refusal::bad_input(
            format!("{} is not a ledger", path.display()),
            "`muster ledger export` writes one",
        )
        .into()),
        // Where a chain was recomputed, only a true copy can tell which event was changed first.
        Err(fault) => {
            Err(rewritten(match first_difference(global, args.key, open()?).filter(|&seq| seq < fault.seq) {
                Some(seq) => Fault {
                    seq,
                    what: format!(
                        "it is not as the pool has it, and the chain after it was recomputed ({fault})"
                    ),
                },
                None => fault,
            })
            .into())
        }
    }
}

fn is_something_else(file: impl BufRead) -> bool {
    let first: Vec<Vec<u8>> = lines(file).map_while(Result::ok).take(5).collect();
    !first.is_empty() && first.iter().all(|line| !line.starts_with(b"{"))
}

/// The first line at which an export of the pool within reach differs from that pool's own ledger.
fn first_difference(global: &Global, key: Option<PoolKey>, export: impl BufRead) -> Option<u64> {
    let has_pool = global.server.is_some() || muster_client::home().ok()?.join("pool").exists();
    let client = has_pool.then(|| global.connect().ok())??;
    let mut export = lines(export).map_while(Result::ok).peekable();
    let named = serde_json::from_slice::<Entry>(export.peek()?)
        .ok()
        .map(|entry| entry.event);
    let named = if let Some(Event::PoolCreated { key, .. }) = named {
        Some(key)
    } else {
        None
    };
    if key.or(named)? != client.pool_info().ok()?.key {
        return None;
    }
    let own = lines(response::reader(client.fetch("/ledger", &[]).ok()?)).map_while(Result::ok);
    export
        .zip(own)
        .position(|(given, own)| given != own)
        .map(|at| at as u64 + 1)
}

fn rewritten(fault: Fault) -> Refusal {
    Refusal::new(
        Code::QueueRewritten,
        format!("the ledger does not verify: {fault}"),
        "do not trust it; get another copy, or an older one",
    )
}
