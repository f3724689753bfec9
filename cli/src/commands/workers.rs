//! `muster workers`: lists the pool's workers and their GPUs, and forgets a worker that is gone.

use muster_client::Client;
use muster_proto::api::{Forget, Forgotten, PoolInfo, WorkerRow, WorkerState};
use muster_proto::{features, text};

use super::{parse_id, print_result};
use crate::show::{self, Table};
use crate::{CommandResult, Global, submission};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Remove a worker that is stopped or lost from the list. If it starts again, it joins like a new one
    Forget {
        /// A worker's name
        #[arg(value_parser = parse_id)]
        name: String,
        /// Do so even if it has the only copy of a bulky file
        #[arg(long)]
        force: bool,
    },
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let client = global.connect()?;
    if let Some(Command::Forget { name, force }) = args.command {
        return forget(global, &client, &name, force);
    }
    let rows = client.workers()?;
    print_result(global, &rows, || {
        print(&rows)?;
        print_gpus(&rows)?;
        print_gpu_remarks(&rows)?;
        note_older_workers(&rows, &client.pool_info()?);
        Ok(())
    })
}

fn forget(global: &Global, client: &Client, name: &str, force: bool) -> CommandResult {
    super::hosts::refuse_to_forget(global, name)?;
    submission::check_features(client, [features::FORGET_WORKERS])?;
    client.disable_timeout();
    let forgotten: Forgotten =
        client.post(&format!("/workers/{name}/forget"), &Forget { force })?;
    let outcome = print_result(global, &forgotten, || {
        if forgotten.bulky_files == 0 {
            return Ok(outln!("{name} is forgotten")?);
        }
        let files = text::count(forgotten.bulky_files, "bulky file");
        Ok(outln!(
            "{name} is forgotten, with the only copy of {files}"
        )?)
    });
    show::notes(&forgotten.notes);
    outcome
}

/// Names the workers that are behind their coordinator. Two builds may have one version, so features count too.
fn note_older_workers(rows: &[WorkerRow], pool: &PoolInfo) {
    let expected = &features::of_worker() & &pool.features;
    let present = rows.iter().filter(|row| row.state != WorkerState::Lost);
    let notes = present.filter_map(|WorkerRow { name, machine, .. }| {
        if !machine.features.is_superset(&expected) {
            let lacking = text::some_of(expected.difference(&machine.features), 3);
            return Some(format!(
                "{name} runs an older muster, and is given no unit that needs {lacking}"
            ));
        }
        let versions = format!(
            "{name} runs muster {}, and the coordinator {}",
            machine.version, pool.version
        );
        (machine.version != pool.version).then_some(versions)
    });
    show::notes(notes.take(5));
}

/// Prints the table of workers.
pub fn print(rows: &[WorkerRow]) -> anyhow::Result<()> {
    if rows.is_empty() {
        return Ok(outln!("no worker yet; `muster invite` says how one joins")?);
    }
    let mut table = Table::new([
        "worker", "state", "version", "host", "address", "types", "slots", "GPUs", "labels",
        "data", "isolated", "running", "reason",
    ]);
    for WorkerRow {
        name,
        state,
        stopped,
        units,
        reason,
        slots_used,
        gpu_use,
        machine,
        ..
    } in rows
    {
        let busy = gpu_use.iter().filter(|card| card.units > 0).count();
        table.row([
            name.to_string(),
            if *stopped {
                "stopped".to_owned()
            } else {
                state.to_string()
            },
            machine.version.clone(),
            machine.host.clone(),
            machine.address.clone().unwrap_or_default(),
            machine.describe_types(),
            format!("{slots_used}/{}", machine.slots),
            if gpu_use.is_empty() {
                "none".to_owned()
            } else {
                format!("{busy}/{}", gpu_use.len())
            },
            show::pairs(&machine.labels),
            text::some_of(&machine.data, 6),
            if machine.isolated { "yes" } else { "no" }.to_owned(),
            text::some_of(units, 3),
            reason.clone().unwrap_or_default(),
        ]);
    }
    Ok(table.print()?)
}

fn print_gpus(rows: &[WorkerRow]) -> anyhow::Result<()> {
    let mut table = Table::new([
        "worker",
        "GPU",
        "model",
        "units",
        "memory",
        "promised",
        "used outside",
    ]);
    for row in rows {
        for (gpu, card) in row.machine.gpus.iter().zip(&row.gpu_use) {
            let sizes = [gpu.memory_mib, card.promised_mib, card.outside_mib].map(text::mib);
            table.row(
                [
                    row.name.to_string(),
                    gpu.uuid.clone(),
                    gpu.name.clone(),
                    card.units.to_string(),
                ]
                .into_iter()
                .chain(sizes),
            );
        }
    }
    if rows.iter().any(|row| !row.gpu_use.is_empty()) {
        outln!()?;
        table.print()?;
    }
    Ok(())
}

/// Prints what is wrong with any GPU, and why a worker has none.
fn print_gpu_remarks(rows: &[WorkerRow]) -> anyhow::Result<()> {
    for row in rows.iter().filter(|row| row.state != WorkerState::Lost) {
        for problem in gpu_problems(row) {
            outln!("{}", show::plain(&problem))?;
        }
        for (gpu, card) in row.machine.gpus.iter().zip(&row.gpu_use) {
            if card.problem.is_none()
                && let Some(note) = &card.note
            {
                let remark = format!("{} of {} {note}", gpu.uuid, row.name);
                outln!("{}", show::plain(&remark))?;
            }
        }
    }
    let without_gpus = rows.iter().filter_map(|row| {
        let why = row.machine.no_gpus.as_ref()?;
        Some(format!("{} has no GPU ({why})", row.name))
    });
    show::notes(without_gpus.take(5));
    Ok(())
}

/// Returns a sentence for each card of a worker that is given to no unit because something is wrong with it.
pub fn gpu_problems(row: &WorkerRow) -> Vec<String> {
    let mut problems = Vec::new();
    for (gpu, card) in row.machine.gpus.iter().zip(&row.gpu_use) {
        if let Some(problem) = &card.problem {
            problems.push(format!("{} of {} {problem}", gpu.uuid, row.name));
        }
    }
    // A worker that has no GPU at all gives its own reason.
    if row.machine.no_gpus.is_none() {
        for (index, card) in row.machine.host_cards.iter().enumerate() {
            if let Some(problem) = &card.problem {
                problems.push(format!("GPU {index} of {} {problem}", row.name));
            }
        }
    }
    problems
}
