//! `muster slurm`: adds, lists and removes the allocators that get workers from Slurm.

use muster_proto::ids::parse_name;
use muster_proto::invite::parse_host;
use muster_proto::slurm::{AllocatorRow, Settings};
use muster_proto::{features, text};

use super::print_result;
use crate::show::{self, Table};
use crate::{CommandResult, Global, submission};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit allocations that run workers while units wait. Adding a name again changes it, and ends its pause
    #[command(
        after_help = "The coordinator calls sbatch, so it must run on a machine that can.

Example:
  muster slurm add gpu --time 4h --max-workers 8 --gpus 4 -- --partition=gpu -c 32 --mem=200G"
    )]
    Add(Box<Add>),
    /// List the allocators, their allocations, and what has gone wrong
    List,
    /// Remove an allocator and cancel its allocations. Their units are handed back
    Remove {
        /// The allocator's name
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// A name for the allocator. Its workers are called NAME-JOBID
    #[arg(value_parser = parse_name)]
    name: String,
    /// The time limit of each allocation, such as 4h
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    time: u64,
    /// The most allocations that wait or run at once
    #[arg(long, value_name = "N")]
    max_workers: u32,
    /// The GPUs of each allocation
    #[arg(long, value_name = "N", default_value_t = 0)]
    gpus: u32,
    /// How long a worker with nothing to do keeps its allocation
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = text::parse_duration)]
    idle_exit: u64,
    /// A flag for `muster worker`, such as --worker-flag=--label=site=hpc
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    worker_flag: Vec<String>,
    /// The name or address by which the nodes reach the coordinator's machine
    #[arg(long, value_parser = parse_host)]
    host: Option<String>,
    /// Where muster is on the nodes [default: where the coordinator's is]
    #[arg(long, value_name = "PATH")]
    program: Option<String>,
    /// A folder on each node's own disk [default: the job's $SLURM_TMPDIR or $TMPDIR, or /tmp]
    #[arg(long, value_name = "DIR")]
    scratch: Option<String>,
    /// A folder for the workers' logs, which the nodes share [default: slurm, in the coordinator's home]
    #[arg(long, value_name = "DIR")]
    logs: Option<String>,
    /// Flags for sbatch, such as a partition and an account
    #[arg(last = true, value_name = "SBATCH_FLAGS")]
    sbatch_flags: Vec<String>,
}

pub fn run(global: &Global, command: Command) -> CommandResult {
    let client = global.connect()?;
    submission::check_features(&client, [features::SLURM])?;
    match command {
        Command::Add(add) => {
            let row: AllocatorRow = client.post("/slurm", &settings(*add))?;
            let name = &row.settings.name;
            let most = text::count(row.settings.max_workers, "allocation");
            print_result(global, &row, || {
                Ok(outln!(
                    "{name} will have up to {most} while units wait\nnext: muster slurm list"
                )?)
            })
        }
        Command::List => {
            let rows: Vec<AllocatorRow> = client.get("/slurm", &[])?;
            print_result(global, &rows, || list(&rows))
        }
        Command::Remove { name } => {
            let route = format!("/slurm/{name}/remove");
            let row: AllocatorRow = client.post(&route, &serde_json::json!({}))?;
            let cancelled = text::count(row.allocations.len(), "allocation");
            print_result(global, &row, || {
                Ok(outln!("{name} is removed, with {cancelled}")?)
            })
        }
    }
}

fn settings(add: Add) -> Settings {
    Settings {
        name: add.name,
        time_ms: add.time,
        max_workers: add.max_workers,
        gpus: add.gpus,
        idle_exit_ms: add.idle_exit,
        sbatch_flags: add.sbatch_flags,
        worker_flags: add.worker_flag,
        host: add.host,
        program: add.program,
        scratch: add.scratch,
        logs: add.logs,
    }
}

fn list(rows: &[AllocatorRow]) -> anyhow::Result<()> {
    if rows.is_empty() {
        return Ok(outln!(
            "the pool gets no workers from Slurm; `muster slurm add` changes that"
        )?);
    }
    let mut table = Table::new([
        "name",
        "state",
        "time",
        "gpus",
        "max workers",
        "allocations",
    ]);
    for row in rows {
        let state = match row.retry_at {
            _ if row.paused => "paused".to_owned(),
            Some(at) => format!("waits until {}", show::time(at)),
            None => "active".to_owned(),
        };
        let allocations = row.allocations.iter().map(|it| {
            let job = format!("job {} {}", it.id, it.state.to_lowercase());
            match &it.reason {
                Some(reason) => format!("{job} ({reason})"),
                None => job,
            }
        });
        table.row([
            row.settings.name.clone(),
            state,
            text::duration(row.settings.time_ms),
            row.settings.gpus.to_string(),
            row.settings.max_workers.to_string(),
            text::plain(&text::some_of(allocations, 8)),
        ]);
    }
    table.print()?;
    for row in rows {
        let name = &row.settings.name;
        if let Some(message) = &row.message {
            outln!("{name}: {}", text::plain(message))?;
        }
        if row.paused {
            outln!("{name} submits nothing until you run `muster slurm add {name}` again")?;
        }
    }
    Ok(())
}
