//! `muster get`: downloads the files of a job's units.

use std::path::{Path, PathBuf};

use muster_client::{Client, Destination};
use muster_proto::api::{JobStatus, StoredReceipt};
use muster_proto::files::{InnerPath, Tree};
use muster_proto::{Code, JobId, Refusal, WorkerName, text};
use serde_json::json;

use super::{Selection, print_result};
use crate::{CommandResult, Global, show};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Files go to DIR/UNIT/… [default: the job's id]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

/// Files to save in one unit's folder.
struct Download<'a> {
    unit: &'a str,
    tree: Tree,
    /// The worker that has those which are bulky.
    holder: Option<&'a WorkerName>,
    /// Whether they were kept by default, and not asked for. If one of those cannot be had, the others still are saved.
    is_optional: bool,
}

/// The files that have been saved.
#[derive(Default)]
struct Saved {
    paths: Vec<String>,
    bytes: u64,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let status = super::job_names::find(&client, &args.selection.job)?;
    let job = status.job;
    let folder = args
        .output
        .clone()
        .unwrap_or_else(|| job.to_string().into());
    let receipts: Vec<StoredReceipt> = client.get(
        &format!("/jobs/{job}/receipts"),
        &[("unit", args.selection.unit.clone())],
    )?;
    let dropped = receipts.iter().filter(|stored| stored.dropped).count();
    let mut downloads = artifacts(&client, &receipts)?;
    downloads.extend(files_under_review(
        &client,
        &status,
        args.selection.unit.as_deref(),
    )?);
    if downloads.is_empty() {
        return Err(nothing_to_get(job, dropped > 0).into());
    }
    let Saved { paths, bytes } = save(&client, &downloads, &folder)?;
    if dropped > 0 {
        show::note(format!(
            "`gc` has dropped the artifacts of {}",
            text::count(dropped, "unit")
        ));
    }
    let summary = json!({"job": job, "files": paths, "bytes": bytes});
    print_result(global, &summary, || {
        if paths.is_empty() {
            outln!(
                "no artifacts: its units wrote no files to $MUSTER_OUT, and none that were kept of their working folders"
            )?;
        } else {
            let files = text::count(paths.len(), "file");
            outln!("{files} ({}) in {}", text::bytes(bytes), folder.display())?;
        }
        Ok(())
    })
}

/// Lists the files of those receipts whose artifacts `gc` has not dropped.
fn artifacts<'a>(
    client: &Client,
    receipts: &'a [StoredReceipt],
) -> anyhow::Result<Vec<Download<'a>>> {
    let mut lists = Vec::new();
    for stored in receipts.iter().filter(|stored| !stored.dropped) {
        lists.push((stored, &stored.receipt.files, false));
        lists.push((stored, &stored.receipt.kept.files, true));
    }
    let trees = client.trees(lists.iter().map(|(_, files, _)| *files))?;
    let mut downloads = Vec::new();
    for ((stored, _, is_optional), mut tree) in lists.into_iter().zip(trees) {
        if is_optional {
            // Bulky files come last, since their worker may be gone.
            tree.files.sort_by_key(|file| file.bulky);
        }
        downloads.push(Download {
            unit: &stored.name,
            tree,
            holder: Some(&stored.receipt.worker),
            is_optional,
        });
    }
    Ok(downloads)
}

/// Lists the files that running units have put up for review: all, or those of one unit or matrix.
fn files_under_review<'a>(
    client: &Client,
    status: &'a JobStatus,
    only: Option<&str>,
) -> anyhow::Result<Vec<Download<'a>>> {
    let mut downloads = Vec::new();
    for open in &status.reviews {
        let unit = &open.unit;
        let is_asked_for =
            only.is_none_or(|only| unit == only || unit.starts_with(&format!("{only}.")));
        if is_asked_for && let Some(tree) = open.review.files {
            downloads.push(Download {
                unit,
                tree: client.tree(tree)?,
                holder: None,
                is_optional: false,
            });
        }
    }
    Ok(downloads)
}

fn nothing_to_get(job: JobId, were_dropped: bool) -> Refusal {
    let refusal = |why: &str, remedy: &str| {
        Refusal::new(
            Code::EvidenceMissing,
            format!("there are no artifacts to get: {why}"),
            remedy,
        )
    };
    if were_dropped {
        refusal(
            "`gc` has dropped them",
            "`muster reproduce` makes them again",
        )
    } else {
        refusal(
            "no attempt has ended yet",
            &format!("`muster wait {job}` waits"),
        )
    }
}

/// Saves each unit's files in a folder of its own. If an optional file cannot be had, all others are saved first.
fn save(client: &Client, downloads: &[Download<'_>], folder: &Path) -> anyhow::Result<Saved> {
    let mut destinations = Vec::new();
    for download in downloads {
        let unit: InnerPath = download.unit.parse().map_err(anyhow::Error::msg)?;
        destinations.push(Destination {
            tree: &download.tree,
            holder: download.holder,
            root: folder.join(unit),
        });
    }
    let mut saved = Saved::default();
    let mut first_refusal = None;
    for (position, result) in client.save_all(&destinations).enumerate() {
        let download = &downloads[position];
        let root = &destinations[position].root;
        match result {
            Ok(()) => {}
            Err(error) if download.is_optional => {
                first_refusal.get_or_insert(error.downcast::<Refusal>()?);
            }
            Err(error) => return Err(error),
        }
        for file in &download.tree.files {
            saved
                .paths
                .push(root.join(&file.path).to_string_lossy().into_owned());
            saved.bytes += file.size;
        }
    }
    let Some(mut refusal) = first_refusal else {
        return Ok(saved);
    };
    refusal.message += &format!("; the files that the pool has are in {}", folder.display());
    Err(refusal.into())
}
