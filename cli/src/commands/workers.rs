//! `muster workers`: lists the pool's workers and their GPUs.

use muster_proto::api::{WorkerRow, WorkerState};
use muster_proto::text;

use super::print_result;
use crate::show::{self, Table};
use crate::{CommandResult, Global};

pub fn run(global: &Global) -> CommandResult {
    let rows = global.connect()?.workers()?;
    print_result(global, &rows, || {
        print(&rows)?;
        print_gpus(&rows)?;
        print_gpu_remarks(&rows)
    })
}

/// Prints the table of workers.
pub fn print(rows: &[WorkerRow]) -> anyhow::Result<()> {
    if rows.is_empty() {
        return Ok(outln!("no worker yet; `muster invite` says how one joins")?);
    }
    let mut table = Table::new([
        "worker", "state", "version", "host", "types", "slots", "GPUs", "labels", "data",
        "running", "reason",
    ]);
    for WorkerRow {
        name,
        state,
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
            state.to_string(),
            machine.version.clone(),
            machine.host.clone(),
            machine.describe_types(),
            format!("{slots_used}/{}", machine.slots),
            if gpu_use.is_empty() {
                "none".to_owned()
            } else {
                format!("{busy}/{}", gpu_use.len())
            },
            show::pairs(&machine.labels),
            text::some_of(&machine.data, 6),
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
