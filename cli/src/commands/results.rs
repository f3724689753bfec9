//! `muster results`: prints the parameters and metrics of jobs as a table, and compares groups of cells.

use std::process::ExitCode;

use muster_client::Client;
use muster_proto::api::JobState;

use super::job_list::{JobArgs, Jobs};
use crate::show::results::{Baseline, Results, Row, RowOptions, TableOptions};
use crate::show::{self, Format};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster results last --sort loss
  muster results j3,j7 --where 'lr<0.01' --sort accuracy --desc --best 5
  muster results last --join --by lr,width --columns 'eval*,loss' --format latex
  muster results last --by method --against method=baseline")]
pub struct Args {
    #[command(flatten)]
    jobs: JobArgs,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    table: TableOptions,
    /// Compare each group with this one, as in method=baseline or job=j3
    #[arg(long, value_name = "KEY=VALUE,…")]
    against: Option<Baseline>,
    /// Test a group even if its seeds ran different versions of the code
    #[arg(long, requires = "against")]
    allow_mixed_code: bool,
    /// How to print the table
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(global: &Global, mut args: Args) -> CommandResult {
    let client = global.connect()?;
    let jobs = args.jobs.find(&client)?;
    let rows = args.jobs.rows(&client, &jobs, args.rows.join)?;
    args.rows.name_jobs_by_id(&jobs.statuses, &rows)?;
    let format = if global.json {
        Format::Json
    } else {
        args.format
    };
    if let Some(baseline) = &mut args.against {
        name_job_by_id(baseline, &jobs, &rows);
        let missing = Vec::from_iter(baseline.0.keys().filter(|key| !args.table.by.contains(key)));
        args.table.by.extend(missing.into_iter().cloned());
    }
    // Programs get the cells in their own order, unless they ask for another.
    let is_for_a_program = matches!(format, Format::Csv | Format::Json);
    let is_ranked = !is_for_a_program || args.rows.best.is_some() || args.against.is_some();
    let objective = jobs.objective().filter(|_| is_ranked);
    let results = Results::new(rows, jobs.are_several, &args.table, &args.rows, objective)?;

    let by = &args.table.by;
    if let Some(baseline) = &args.against {
        let comparisons = results.compare(&client, by, baseline, args.allow_mixed_code)?;
        comparisons.print(format)?;
        show::notes(comparisons.notes());
    } else {
        if by.is_empty() {
            results.print_cells(format, usize::MAX)?;
        } else {
            results.print_groups(by, format, usize::MAX)?;
            show::notes(results.note_on_repeated_cells(by));
        }
        show::notes(results.note_on_hidden_metrics(jobs.ids(), format, !by.is_empty()));
        show::notes(results.note_on_snapshots());
        show::notes(results.notes_on_ranking());
    }
    if format == Format::Table {
        print_searches(&client, &jobs)?;
    }
    show::notes(results.note_on_ungrouped_cells(by));
    if results.rows.is_empty() && !args.rows.conditions.is_empty() {
        show::note("no cell meets the conditions of --where");
    }
    note_unfinished_jobs(&jobs, !by.is_empty());
    Ok(ExitCode::SUCCESS)
}

/// Prints what each job's search has found. Among several jobs, it says whose search that is.
fn print_searches(client: &Client, jobs: &Jobs) -> anyhow::Result<()> {
    for status in &jobs.statuses {
        if jobs.are_several && status.search.is_some() {
            outln!(
                "\nthe search of {} ({}):",
                status.job,
                show::plain(&status.name)
            )?;
        }
        show::search::print(client, status)?;
    }
    Ok(())
}

/// Lets `--against job=…` give a job's name, unless `job` is a parameter.
fn name_job_by_id(baseline: &mut Baseline, jobs: &Jobs, rows: &[Row]) {
    let is_parameter = rows.iter().any(|row| row.unit.params.contains_key("job"));
    let Some(typed) = baseline.0.get_mut("job").filter(|_| !is_parameter) else {
        return;
    };
    let with_id = jobs.statuses.iter().find(|it| typed.parse() == Ok(it.job));
    if let Some(status) = with_id.or_else(|| jobs.statuses.iter().find(|it| it.name == *typed)) {
        *typed = status.job.to_string();
    }
}

fn note_unfinished_jobs(jobs: &Jobs, is_grouped: bool) {
    let counted = if is_grouped {
        "; only cells that are done count"
    } else {
        ""
    };
    for status in &jobs.statuses {
        if status.state != JobState::Done || (status.counts.skipped > 0 && is_grouped) {
            show::note(format!(
                "{} is {} ({}){counted}",
                status.job, status.state, status.counts
            ));
        }
    }
}
