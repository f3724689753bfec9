//! `muster receipt`: shows what an attempt ran, where, and what it made.

use muster_proto::api::StoredReceipt;
use muster_proto::files::{Artifacts, File};
use muster_proto::receipt::{GpuUse, Input, Revision};
use muster_proto::text;

use super::{Unit, answer};
use crate::show::results::finite;
use crate::{Global, Outcome, show};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    unit: Unit,
    /// An earlier attempt, counted from 1
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = global.connect()?;
    let mut stored: StoredReceipt = client.get(
        &args.unit.route("receipt"),
        &[("attempt", args.attempt.map(|it| it.to_string()))],
    )?;
    let files = stored.receipt.files.tree(|hash| client.tree(hash))?.files;
    stored.receipt.files = Artifacts::Listed(files.clone());
    let kept = stored
        .receipt
        .kept
        .files
        .tree(|hash| client.tree(hash))?
        .files;
    stored.receipt.kept.files = Artifacts::Listed(kept.clone());
    let mut value = serde_json::json!(stored);
    value["metrics"] = serde_json::json!(finite(&stored.receipt.metrics));
    answer(global, &value, || {
        let inputs = stored
            .receipt
            .inputs
            .map(|hash| anyhow::Ok(serde_json::from_slice(&client.blob(hash)?)?))
            .transpose()?;
        for (label, text) in lines(&stored, &files, &kept, inputs.unwrap_or_default())
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
        {
            say!("{label:<11} {}", show::plain(&text))?;
        }
        Ok(())
    })
}

fn lines(
    stored: &StoredReceipt,
    files: &[File],
    kept: &[File],
    inputs: Vec<Input>,
) -> Vec<(&'static str, String)> {
    let receipt = &stored.receipt;
    let hash =
        |hash: Option<muster_proto::Hash>| hash.map(|hash| hash.to_string()).unwrap_or_default();
    let reused = if receipt.unit == stored.name {
        String::new()
    } else {
        format!(", reused for {}", stored.name)
    };
    let time = text::duration(receipt.duration_ms);
    let cpu = text::duration(receipt.cpu_ms);
    let mut lines = vec![
        (
            "unit",
            format!(
                "{}/{}, attempt {}{reused}; event {} of the ledger",
                receipt.job, receipt.unit, receipt.attempt, stored.event
            ),
        ),
        ("ended", receipt.ending()),
        ("worker", format!("{} on {}", receipt.worker, receipt.host)),
        (
            "command",
            receipt
                .command
                .iter()
                .map(|word| text::shell_word(word))
                .collect::<Vec<_>>()
                .join(" "),
        ),
        ("parameters", show::pairs(&receipt.params)),
        ("snapshot", hash(receipt.snapshot)),
        (
            "git",
            receipt
                .git
                .as_ref()
                .map(describe_revision)
                .unwrap_or_default(),
        ),
        (
            "inputs",
            receipt
                .inputs
                .map(|hash| {
                    format!(
                        "{hash} ({})",
                        text::some_of(inputs.iter().map(|it| &it.unit), 5)
                    )
                })
                .unwrap_or_default(),
        ),
        ("resumed", hash(receipt.resumed_from)),
        ("data", show::pairs(&receipt.data)),
        ("started", receipt.started.to_string()),
        (
            "took",
            format!(
                "{time}, with {cpu} of CPU and at most {} of memory",
                text::bytes(receipt.peak_memory_kib << 10)
            ),
        ),
    ];
    lines.extend(receipt.gpus.iter().map(|gpu| ("GPU", describe(gpu))));
    lines.push(("metrics", show::pairs(&receipt.metrics)));
    lines.extend(
        receipt
            .log
            .iter()
            .map(|log| ("log", format!("{} ({})", log.sha256, text::bytes(log.size)))),
    );
    lines.push(("checkpoint", hash(receipt.checkpoint)));
    for (label, file) in files
        .iter()
        .map(|file| ("file", file))
        .chain(kept.iter().map(|file| ("kept", file)))
    {
        let place = if stored.dropped {
            ", dropped by gc"
        } else if file.bulky {
            ", bulky"
        } else {
            ""
        };
        lines.push((
            label,
            format!(
                "{} {} ({}{place})",
                file.sha256,
                file.path,
                text::bytes(file.size)
            ),
        ));
    }
    lines.push(("uncollected", receipt.uncollected.join(", ")));
    lines.extend(
        receipt
            .warnings
            .iter()
            .map(|warning| ("warning", warning.clone())),
    );
    lines
}

fn describe_revision(Revision { commit, dirty }: &Revision) -> String {
    format!(
        "{commit}, {}",
        if *dirty {
            "dirty: with changes that were not committed"
        } else {
            "clean"
        }
    )
}

fn describe(gpu: &GpuUse) -> String {
    let parts = [
        Some(format!("{} {}", gpu.model, gpu.uuid)),
        gpu.driver.as_ref().map(|driver| format!("driver {driver}")),
        gpu.peak_vram_mib
            .map(|peak| format!("at most {}", text::mib(peak))),
        gpu.utilisation.map(|percent| format!("{percent:.0}% load")),
        gpu.energy_joules.map(|joules| format!("{joules:.0} J")),
        Some(if gpu.shared { "shared" } else { "not shared" }.to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
