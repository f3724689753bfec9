//! `muster get`: downloads the files of a job's units.

use std::path::{Path, PathBuf};

use muster_client::Client;
use muster_proto::api::{JobStatus, StoredReceipt};
use muster_proto::files::{InnerPath, Tree};
use muster_proto::{Code, JobId, Refusal, WorkerName, text};
use serde_json::json;

use super::{Selection, answer};
use crate::{Global, Outcome, show};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: Selection,
    /// Files go to DIR/UNIT/… [default: the job's id]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

/// Files to save in one unit's folder.
struct Bundle<'a> {
    unit: &'a str,
    tree: Tree,
    /// The worker that has those which are bulky.
    holder: Option<&'a WorkerName>,
    /// They were kept by default. One that cannot be had does not hold up the others.
    is_kept: bool,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = global.connect()?;
    let JobStatus { job, reviews, .. } = client.status(&args.of.job)?;
    let folder = args
        .output
        .clone()
        .unwrap_or_else(|| job.to_string().into());
    let receipts: Vec<StoredReceipt> = client.get(
        &format!("/jobs/{job}/receipts"),
        &[("unit", args.of.unit.clone())],
    )?;
    let (dropped, present): (Vec<_>, Vec<_>) = receipts.iter().partition(|stored| stored.dropped);
    let mut bundles = Vec::new();
    for StoredReceipt { name, receipt, .. } in present {
        for (files, is_kept) in [(&receipt.files, false), (&receipt.kept.files, true)] {
            let tree = files.tree(|hash| client.tree(hash))?;
            bundles.push(Bundle {
                unit: name,
                tree,
                holder: Some(&receipt.worker),
                is_kept,
            });
        }
    }
    let is_asked_for = |unit: &String| {
        args.of
            .unit
            .as_ref()
            .is_none_or(|asked| unit == asked || unit.starts_with(&format!("{asked}.")))
    };
    for open in reviews.iter().filter(|open| is_asked_for(&open.unit)) {
        if let Some(tree) = open.review.files {
            bundles.push(Bundle {
                unit: &open.unit,
                tree: client.tree(tree)?,
                holder: None,
                is_kept: false,
            });
        }
    }
    if bundles.is_empty() {
        return Err(nothing_to_get(job, !dropped.is_empty()).into());
    }
    let (paths, bytes) = save(&client, bundles, &folder)?;
    if !dropped.is_empty() {
        show::notes([&format!(
            "`gc` has dropped the artifacts of {}",
            text::count(dropped.len(), "unit")
        )]);
    }
    answer(
        global,
        &json!({"job": job, "files": paths, "bytes": bytes}),
        || {
            match paths.len() {
                0 => say!(
                    "no artifacts: its units wrote no files to $MUSTER_OUT, and none that were kept of their working folders"
                )?,
                files => say!(
                    "{} ({}) in {}",
                    text::count(files, "file"),
                    text::bytes(bytes),
                    folder.display()
                )?,
            }
            Ok(())
        },
    )
}

fn nothing_to_get(job: JobId, were_dropped: bool) -> Refusal {
    let (why, remedy) = match were_dropped {
        true => (
            "`gc` has dropped them",
            "`muster reproduce` makes them again".to_owned(),
        ),
        false => (
            "no attempt has ended yet",
            format!("`muster wait {job}` waits"),
        ),
    };
    Refusal::new(
        Code::EvidenceMissing,
        format!("there are no artifacts to get: {why}"),
        remedy,
    )
}

/// Returns the paths of the files, and their bytes. If a kept file cannot be had, all others are saved first.
fn save(
    client: &Client,
    bundles: Vec<Bundle<'_>>,
    folder: &Path,
) -> anyhow::Result<(Vec<String>, u64)> {
    let mut paths = Vec::new();
    let mut bytes = 0;
    let mut first_refusal = None;
    for Bundle {
        unit,
        mut tree,
        holder,
        is_kept,
    } in bundles
    {
        let root = folder.join(unit.parse::<InnerPath>().map_err(anyhow::Error::msg)?);
        tree.files.sort_by_key(|file| is_kept && file.bulky);
        match client.save(&tree, holder, &root) {
            Err(error) if is_kept && error.is::<Refusal>() => {
                _ = first_refusal.get_or_insert(error.downcast::<Refusal>()?)
            }
            saved => saved?,
        }
        paths.extend(
            tree.files
                .iter()
                .map(|file| root.join(&file.path).to_string_lossy().into_owned()),
        );
        bytes += tree.files.iter().map(|file| file.size).sum::<u64>();
    }
    let Some(refusal) = first_refusal else {
        return Ok((paths, bytes));
    };
    let message = format!(
        "{}; the files that the pool has are in {}",
        refusal.message,
        folder.display()
    );
    Err(Refusal { message, ..refusal }.into())
}
