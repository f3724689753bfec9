use std::path::PathBuf;

use muster_proto::api::StoredReceipt;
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
    let job = client.status(&args.of.job)?.job;
    let folder = args.output.clone().unwrap_or_else(|| job.to_string().into());
    let receipts: Vec<StoredReceipt> =
        client.get(&format!("/jobs/{job}/receipts"), &[("unit", args.of.unit.clone())])?;
    let (dropped, kept): (Vec<_>, Vec<_>) = receipts.iter().partition(|stored| stored.dropped);
    if kept.is_empty() {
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
    for StoredReceipt { name, receipt, .. } in kept {
        let tree = receipt.files.tree(|hash| client.tree(hash))?;
        let root = folder.join(name.parse::<muster_proto::files::InnerPath>().map_err(anyhow::Error::msg)?);
        client.save(&tree, Some(&receipt.worker), &root)?;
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
