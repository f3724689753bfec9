//! `muster receipt`: shows what an attempt ran, where, and what it made.

use std::io;

use muster_client::Client;
use muster_proto::api::StoredReceipt;
use muster_proto::channel::Exec;
use muster_proto::files::{Artifacts, File};
use muster_proto::receipt::{GpuUse, Input, Receipt, Revision};
use muster_proto::text;

use super::print_result;
use super::unit_choice::UnitChoice;
use crate::show::results::finite;
use crate::{CommandResult, Global, show};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    unit: UnitChoice,
    /// An earlier attempt, counted from 1
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let unit = args.unit.or_only(global)?;
    super::job_names::note_if_shared(&client, &unit.job);
    let query = [("attempt", args.attempt.map(|attempt| attempt.to_string()))];
    let mut stored: StoredReceipt = client.get(&unit.route("receipt"), &query)?;
    // A long list of files is stored apart from its receipt.
    let receipt = &mut stored.receipt;
    let files = receipt.files.tree(|hash| client.tree(hash))?.files;
    let kept = receipt.kept.files.tree(|hash| client.tree(hash))?.files;
    receipt.files = Artifacts::Listed(files.clone());
    receipt.kept.files = Artifacts::Listed(kept.clone());
    let mut value = serde_json::json!(stored);
    value["metrics"] = serde_json::json!(finite(&stored.receipt.metrics));
    print_result(global, &value, || {
        print_what_ran(&client, &stored)?;
        print_usage(&stored.receipt)?;
        Ok(print_what_it_made(&stored, &files, &kept)?)
    })
}

/// Prints one line of the receipt, unless it has nothing to say.
pub fn field(label: &str, text: impl ToString) -> io::Result<()> {
    let text = text.to_string();
    if text.is_empty() {
        return Ok(());
    }
    outln!("{label:<11} {}", show::plain(&text))
}

fn print_what_ran(client: &Client, stored: &StoredReceipt) -> anyhow::Result<()> {
    let receipt = &stored.receipt;
    let mut attempt = format!(
        "{}/{}, attempt {}",
        receipt.job, receipt.unit, receipt.attempt
    );
    if receipt.unit != stored.name {
        attempt += &format!(", reused for {}", stored.name);
    }
    field(
        "unit",
        format!("{attempt}; event {} of the ledger", stored.event),
    )?;
    field("ended", receipt.ending())?;
    if receipt.nodes.is_empty() {
        field("worker", format!("{} on {}", receipt.worker, receipt.host))?;
    }
    for (rank, node) in receipt.nodes.iter().enumerate() {
        let log = node
            .log
            .as_ref()
            .map(|log| format!("; log {} ({})", log.sha256, text::bytes(log.size)));
        let place = format!("{} on {}", node.worker, node.host);
        field(
            &format!("node {rank}"),
            format!("{place}: {}{}", node.ending, log.unwrap_or_default()),
        )?;
    }
    field("command", show::command_line(&receipt.command))?;
    for exec in &receipt.execs {
        field("exec", describe_exec(exec))?;
    }
    field("parameters", show::pairs(&receipt.params))?;
    field("snapshot", show::or_empty(receipt.snapshot))?;
    if let Some(revision) = &receipt.git {
        field("git", describe_revision(revision))?;
    }
    if let Some(hash) = receipt.inputs {
        let inputs: Vec<Input> = serde_json::from_slice(&client.blob(hash)?)?;
        let units = text::some_of(inputs.iter().map(|input| &input.unit), 5);
        field("inputs", format!("{hash} ({units})"))?;
    }
    field("image", show::or_empty(receipt.image.as_ref()))?;
    field("resumed", show::or_empty(receipt.resumed_from))?;
    Ok(field("data", show::pairs(&receipt.data))?)
}

fn print_usage(receipt: &Receipt) -> io::Result<()> {
    let time = text::duration(receipt.duration_ms);
    let cpu = text::duration(receipt.cpu_ms);
    // A container may end before it is first measured.
    let used = match receipt.peak_memory_kib {
        0 => "its CPU time and memory not measured".to_owned(),
        peak => format!(
            "{cpu} of CPU and at most {} of memory",
            text::bytes(peak << 10)
        ),
    };
    field("started", receipt.started)?;
    field("took", format!("{time}, with {used}"))?;
    for gpu in &receipt.gpus {
        field("GPU", describe_gpu(gpu))?;
    }
    Ok(())
}

fn print_what_it_made(stored: &StoredReceipt, files: &[File], kept: &[File]) -> io::Result<()> {
    let receipt = &stored.receipt;
    field("metrics", show::pairs(&receipt.metrics))?;
    if let Some(log) = receipt.log.as_ref().filter(|_| receipt.nodes.is_empty()) {
        field("log", format!("{} ({})", log.sha256, text::bytes(log.size)))?;
    }
    field("checkpoint", show::or_empty(receipt.checkpoint))?;
    for file in files {
        field("file", describe_file(file, stored.dropped))?;
    }
    for file in kept {
        field("kept", describe_file(file, stored.dropped))?;
    }
    field("uncollected", receipt.uncollected.join(", "))?;
    for warning in &receipt.warnings {
        field("warning", warning)?;
    }
    Ok(())
}

fn describe_exec(exec: &Exec) -> String {
    let command = match exec.command.as_str() {
        "" => "other commands",
        command => command,
    };
    let when = match exec.times {
        1 => "at".to_owned(),
        times => format!("{times} times from"),
    };
    format!("{command} (by {}, {when} {})", exec.by, show::time(exec.at))
}

fn describe_file(file: &File, is_dropped: bool) -> String {
    let place = if is_dropped {
        ", dropped by gc"
    } else if file.bulky {
        ", bulky"
    } else {
        ""
    };
    format!(
        "{} {} ({}{place})",
        file.sha256,
        file.path,
        text::bytes(file.size)
    )
}

pub fn describe_revision(Revision { commit, dirty }: &Revision) -> String {
    format!(
        "{commit}, {}",
        if *dirty {
            "dirty: with changes that were not committed"
        } else {
            "clean"
        }
    )
}

fn describe_gpu(gpu: &GpuUse) -> String {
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
