//! `muster verify`: checks the ledger's chain and signature, and every stored file.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use muster_client::{Client, response};
use muster_engine::campaign::CampaignVerifier;
use muster_proto::api::Audit;
use muster_proto::ids::PoolKey;
use muster_proto::ledger::{Bookmark, Entry, Event, Fault, Head, Verified, check, lines};
use muster_proto::{Code, Refusal, Timestamp, disk, text};
use serde_json::json;

use super::print_result;
use crate::{CommandResult, Global, show};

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

/// A ledger that has passed its checks.
struct Checked {
    verified: Verified,
    /// The earlier head against which it was checked: the one given, or that of the last check here.
    earlier_head: Option<Head>,
    campaigns: CampaignCheck,
    /// The check of the pool's stored files. An export has none.
    audit: Option<Audit>,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let mut checked = match &args.file {
        Some(path) => check_file(global, args, path)?,
        None => check_pool(global, args)?,
    };
    if let Some(fault) = checked.campaigns.fault.take() {
        return Err(rewritten(fault).into());
    }
    let Verified { key, head } = &checked.verified;
    let against = json!({"key": args.key.is_some(), "head": checked.earlier_head, "files": checked.audit.is_some()});
    let summary = json!({
        "ok": true, "events": head.seq, "key": key, "head": head, "checked": against,
        "files": checked.audit, "verdicts": checked.campaigns.verifier.verdicts,
    });
    print_result(global, &summary, || print(&checked, args))
}

fn print(checked: &Checked, args: &Args) -> anyhow::Result<()> {
    let Verified { key, head } = &checked.verified;
    outln!("chain      intact: {}", text::count(head.seq, "event"))?;
    outln!("signature  valid, by {key}")?;
    if args.key.is_some() {
        outln!("key        is the one given")?;
    } else {
        outln!(
            "key        not checked; --key shows that this is your pool's ledger, not a forger's"
        )?;
    }
    match checked.earlier_head {
        Some(earlier) => outln!(
            "head       holds: event {} is as it was remembered",
            earlier.seq
        )?,
        None => outln!("head       not checked; --head shows that no newer event was dropped")?,
    }
    match &checked.audit {
        Some(audit) => outln!("files      {}", describe(audit))?,
        None => {
            outln!("files      not checked; without FILE, `muster verify` checks them in the pool")?
        }
    }
    let verifier = &checked.campaigns.verifier;
    if verifier.campaigns() > 0 {
        let campaigns = text::count(verifier.campaigns(), "campaign");
        outln!(
            "verdicts   follow from the receipts: {} of {campaigns}",
            verifier.verdicts
        )?;
    }
    Ok(outln!(
        "\nto check a later ledger against this one:\n  muster verify --key {key} --head {head}"
    )?)
}

fn describe(audit: &Audit) -> String {
    let mut description = format!(
        "match their hashes: {} ({})",
        audit.files,
        text::bytes(audit.bytes)
    );
    if audit.on_workers > 0 {
        description += &format!("; bulky, on workers and not checked: {}", audit.on_workers);
    }
    if audit.dropped > 0 {
        description += &format!("; dropped by gc: {}", audit.dropped);
    }
    description
}

/// Works out campaigns' verdicts again, as the lines of the ledger go by.
#[derive(Default)]
struct CampaignCheck {
    verifier: CampaignVerifier,
    /// The first verdict that does not follow from the receipts.
    fault: Option<Fault>,
}

impl CampaignCheck {
    fn take(&mut self, line: &[u8]) {
        // Searching a line is much faster than parsing it.
        let may_matter = CampaignVerifier::MARKS
            .iter()
            .any(|mark| contains(line, mark));
        if self.fault.is_none()
            && may_matter
            && let Ok(entry) = serde_json::from_slice(line)
        {
            self.fault = self.verifier.check_entry(entry).err();
        }
    }
}

fn contains(line: &[u8], text: &str) -> bool {
    memchr::memmem::find(line, text.as_bytes()).is_some()
}

/// What one pass over a ledger has found.
struct Pass {
    chain: Result<Verified, Fault>,
    campaigns: CampaignCheck,
    /// The time of the last restore that the ledger itself records. The pool's word on that is not signed.
    restored: Option<Timestamp>,
}

fn read_ledger(ledger: impl BufRead, key: Option<PoolKey>, head: Option<Head>) -> io::Result<Pass> {
    let mut campaigns = CampaignCheck::default();
    let mut restored = None;
    let lines = lines(ledger).inspect(|line| {
        if let Ok(line) = line {
            campaigns.take(line);
            restored = time_of_restore(line).or(restored);
        }
    });
    let chain = check(lines, key, head)?;
    Ok(Pass {
        chain,
        campaigns,
        restored,
    })
}

fn time_of_restore(line: &[u8]) -> Option<Timestamp> {
    if line.len() >= 300 || !contains(line, "restored") {
        return None;
    }
    let entry: Entry = serde_json::from_slice(line).ok()?;
    matches!(entry.event, Event::Restored { .. }).then_some(entry.at)
}

fn check_pool(global: &Global, args: &Args) -> anyhow::Result<Checked> {
    let client = global.connect()?;
    let pool = client.pool_info()?;
    let bookmark_file = muster_client::home()?
        .join("heads")
        .join(pool.key.to_string());
    let bookmark = fs::read_to_string(&bookmark_file)
        .ok()
        .and_then(|text| text.parse::<Bookmark>().ok());
    let check_against = |head| {
        let ledger = response::reader(client.fetch("/ledger", &[])?);
        anyhow::Ok(read_ledger(ledger, args.key.or(Some(pool.key)), head)?)
    };
    let mut earlier_head = args.head.or(bookmark.map(|bookmark| bookmark.head));
    let mut pass = check_against(earlier_head).map_err(|error| explain(&client, error))?;
    // A restore since the last check here is a good reason for the remembered head to be gone.
    if pass.chain.is_err()
        && args.head.is_none()
        && let Some(lost) = bookmark
        && let Some(restored) = pool.restored
    {
        let without_head = check_against(None)?;
        if without_head.chain.is_ok() && lost.is_excused_by(without_head.restored) {
            errln!(
                "note: event {} as it was seen here is gone: the ledger records a restore at {}",
                lost.head.seq,
                show::time(restored)
            );
            pass = without_head;
            earlier_head = None;
        }
    }
    let verified = pass.chain.map_err(rewritten)?;
    remember(
        &bookmark_file,
        Bookmark {
            head: verified.head,
            restored: pass.restored,
        },
    );
    Ok(Checked {
        verified,
        earlier_head,
        campaigns: pass.campaigns,
        audit: Some(audit_files(&client)?),
    })
}

/// Finds out why an export broke off. It can do no more when it meets damage, but the pool's own check names the cause.
fn explain(client: &Client, error: anyhow::Error) -> anyhow::Error {
    match client.get::<serde_json::Value>("/chain", &[]) {
        Ok(_) => error,
        Err(cause) => cause.into(),
    }
}

fn remember(file: &Path, bookmark: Bookmark) {
    let written = disk::private_folder(&file.with_file_name(""))
        .and_then(|()| disk::write_durably(file, bookmark.to_string().as_bytes()));
    if let Err(error) = written {
        errln!("note: this head will not be remembered: {error}");
    }
}

/// Has the pool check every stored file, and refuses if one is missing or altered.
fn audit_files(client: &Client) -> Result<Audit, Refusal> {
    client.disable_timeout();
    let audit: Audit = client.get("/audit", &[])?;
    let Some(bad) = &audit.first_bad else {
        return Ok(audit);
    };
    let code = if bad.missing {
        Code::EvidenceMissing
    } else {
        Code::EvidenceAltered
    };
    let fault = if bad.missing {
        "is missing"
    } else {
        "was altered"
    };
    let mut message = format!("event {}: {} {fault}", bad.event, bad.what);
    if audit.bad > 1 {
        message += &format!("; {} files are bad in all", audit.bad);
    }
    let remedy = format!(
        "the ledger itself is intact; put back {} from a backup, which holds it under blobs/, or run its unit again",
        bad.sha256
    );
    Err(Refusal::new(code, message, remedy))
}

fn check_file(global: &Global, args: &Args, path: &Path) -> anyhow::Result<Checked> {
    let remedy = "`muster ledger export` writes one";
    let unreadable =
        |error| Refusal::bad_input(format!("cannot read {}: {error}", path.display()), remedy);
    let open = || fs::File::open(path).map(BufReader::new).map_err(unreadable);
    let pass = read_ledger(open()?, args.key, args.head).map_err(unreadable)?;
    let mut fault = match pass.chain {
        Ok(verified) => {
            return Ok(Checked {
                verified,
                earlier_head: args.head,
                campaigns: pass.campaigns,
                audit: None,
            });
        }
        Err(fault) => fault,
    };
    if fault.seq == 1 && is_something_else(open()?) {
        return Err(
            Refusal::bad_input(format!("{} is not a ledger", path.display()), remedy).into(),
        );
    }
    // Where a chain was recomputed, only a true copy can tell which event was changed first.
    if let Some(seq) = first_difference(global, args.key, open()?)
        && seq < fault.seq
    {
        let what = format!(
            "it is not as the pool has it, and the chain after it was recomputed ({fault})"
        );
        fault = Fault { seq, what };
    }
    Err(rewritten(fault).into())
}

/// Whether a file does not even begin like a ledger.
fn is_something_else(file: impl BufRead) -> bool {
    let first: Vec<Vec<u8>> = lines(file).map_while(Result::ok).take(5).collect();
    !first.is_empty() && first.iter().all(|line| !line.starts_with(b"{"))
}

/// Returns the first line at which an export of the pool within reach differs from that pool's own ledger.
fn first_difference(global: &Global, key: Option<PoolKey>, export: impl BufRead) -> Option<u64> {
    let has_pool = global.server.is_some() || muster_client::home().ok()?.join("pool").exists();
    if !has_pool {
        return None;
    }
    let client = global.connect().ok()?;
    let mut export = lines(export).map_while(Result::ok).peekable();
    let named = match serde_json::from_slice(export.peek()?) {
        Ok(Entry {
            event: Event::PoolCreated { key, .. },
            ..
        }) => Some(key),
        _ => None,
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
