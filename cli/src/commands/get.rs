use std::path::PathBuf;

use muster_proto::api::{JobStatus, StoredReceipt};
use muster_proto::{Code, Refusal, text};
use serde_json::json;

use super::{Selection, answer};
use crate::client::Client;
use crate::{Global, Outcome, show};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: Selection,
    /// Files go to DIR/UNIT/… [default: the job's id]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = Client::connect(global)?;
    let JobStatus { job, reviews, .. } = client.status(&args.of.job)?;
    let folder = args.output.clone().unwrap_or_else(|| job.to_string().into());
    let receipts: Vec<StoredReceipt> =
        client.get(&format!("/jobs/{job}/receipts"), &[("unit", args.of.unit.clone())])?;
    let (dropped, kept): (Vec<_>, Vec<_>) = receipts.iter().partition(|stored| stored.dropped);
    let is_asked_for = |unit: &String| {
        args.of.unit.as_ref().is_none_or(|asked| unit == asked || unit.starts_with(&format!("{asked}.")))
    };
    let shown = reviews
        .iter()
        .filter(|open| is_asked_for(&open.unit))
        .filter_map(|open| Some((&open.unit, open.review.files?)));
    let mut trees: Vec<_> = kept
        .iter()
        .map(|it| Ok((&it.name, it.receipt.files.tree(|hash| client.tree(hash))?, Some(&it.receipt.worker))))
        .collect::<anyhow::Result<_>>()?;
    for (unit, tree) in shown {
        trees.push((unit, client.tree(tree)?, None));
    }
    if trees.is_empty() {
        let why = if dropped.is_empty() { "no attempt has ended yet" } else { "`gc` has dropped them" };
        let remedy = if dropped.is_empty() {
            format!("`muster wait {job}` waits")
        } else {
            "`muster reproduce` makes them again".to_owned()
        };
        return Err(Refusal::new(
            Code::EvidenceMissing,
            format!("there are no artifacts to get: {why}"),
            remedy,
        )
        .into());
    }
    let (mut paths, mut bytes) = (Vec::new(), 0);
    for (name, tree, holder) in trees {
        let root = folder.join(name.parse::<muster_proto::files::InnerPath>().map_err(anyhow::Error::msg)?);
        client.save(&tree, holder, &root)?;
        paths.extend(tree.files.iter().map(|file| root.join(&file.path).to_string_lossy().into_owned()));
        bytes += tree.files.iter().map(|file| file.size).sum::<u64>();
    }
    show::notes(
        &(!dropped.is_empty())
            .then(|| format!("`gc` has dropped the artifacts of {}", text::count(dropped.len(), "unit"))),
    );
    answer(global, &json!({"job": job, "files": paths, "bytes": bytes}), || {
        match paths.len() {
            0 => say!(
                "no artifacts: a unit's artifacts are what it writes to $MUSTER_OUT, and what its `outputs` name"
            )?,
            files => say!("{} ({}) in {}", text::count(files, "file"), text::bytes(bytes), folder.display())?,
        }
        Ok(())
    })
}
