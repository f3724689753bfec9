//! `muster drain` and `muster undrain`: stop and resume giving units to a worker.

use muster_proto::api::{Drain, WorkerRow};
use muster_proto::text;

use super::{parse_id, print_result};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Name {
    /// A worker's name
    #[arg(value_parser = parse_id)]
    name: String,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    worker: Name,
    /// Hand its running units back with their checkpoints, instead of letting them finish
    #[arg(long)]
    now: bool,
}

pub fn drain(global: &Global, args: &Args) -> CommandResult {
    let name = &args.worker.name;
    let row: WorkerRow = global
        .connect()?
        .post(&format!("/workers/{name}/drain"), &Drain { now: args.now })?;
    let running = match (row.running, args.now) {
        (0, _) => "nothing runs on it".to_owned(),
        (count, true) => format!("it hands back {}", text::count(count, "unit")),
        (count, false) => format!(
            "it finishes {} (--now hands them back)",
            text::count(count, "unit")
        ),
    };
    print_result(global, &row, || {
        Ok(outln!(
            "{name} takes no more units; {running}\nnext: muster undrain {name}"
        )?)
    })
}

pub fn undrain(global: &Global, Name { name }: &Name) -> CommandResult {
    let row: WorkerRow = global
        .connect()?
        .post(&format!("/workers/{name}/undrain"), &())?;
    print_result(global, &row, || Ok(outln!("{name} is {}", row.state)?))
}
