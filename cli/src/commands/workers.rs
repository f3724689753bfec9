//! `muster workers`: lists the pool's workers and their GPUs.

use muster_proto::api::{WorkerRow, WorkerState};
use muster_proto::text;

use super::answer;
use crate::show::{self, Table};
use crate::{Global, Outcome};

pub fn run(global: &Global) -> Outcome {
    let rows = global.connect()?.workers()?;
    answer(global, &rows, || {
        print(&rows)?;
        print_gpus(&rows)
    })
}

pub fn print(rows: &[WorkerRow]) -> anyhow::Result<()> {
    if rows.is_empty() {
        return Ok(say!("no worker yet; `muster invite` says how one joins")?);
    }
    let mut table = Table::new([
        "worker", "state", "host", "types", "slots", "GPUs", "labels", "data", "running", "reason",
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
        say!()?;
        table.print()?;
    }
    let without = rows.iter().filter_map(|row| {
        Some(format!(
            "{} has no GPU ({})",
            row.name,
            row.machine.no_gpus.as_ref()?
        ))
    });
    for row in rows.iter().filter(|row| row.state != WorkerState::Lost) {
        for problem in gpu_problems(row) {
            say!("{}", show::plain(&problem))?;
        }
        for (gpu, card) in row.machine.gpus.iter().zip(&row.gpu_use) {
            if let (None, Some(note)) = (&card.problem, &card.note) {
                say!(
                    "{}",
                    show::plain(&format!("{} of {} {note}", gpu.uuid, row.name))
                )?;
            }
        }
    }
    show::notes(without.take(5).collect::<Vec<_>>());
    Ok(())
}

/// A sentence for each card of a worker that is given to no unit because something is wrong with it.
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
