//! `muster drain` and `muster undrain`: stop and resume giving units to a worker.

use muster_proto::api::{Drain, WorkerRow};
use muster_proto::text;

use super::{answer, word};
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Name {
    /// A worker's name
    #[arg(value_parser = word)]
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

pub fn drain(global: &Global, args: &Args) -> Outcome {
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
    answer(global, &row, || {
        Ok(say!(
            "{name} takes no more units; {running}\nnext: muster undrain {name}"
        )?)
    })
}

pub fn undrain(global: &Global, Name { name }: &Name) -> Outcome {
    let row: WorkerRow = global
        .connect()?
        .post(&format!("/workers/{name}/undrain"), &())?;
    answer(global, &row, || Ok(say!("{name} is {}", row.state)?))
}
