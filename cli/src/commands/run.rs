//! `muster run`: submits a command or a plan, and follows it to its end.

use muster_client::Client;
use muster_client::log::Log;
use muster_proto::api::{JobState, JobStatus, UnitRow};
use muster_proto::plan::Cells;
use muster_proto::{Refusal, text};

use crate::plan_args::PlanArgs;
use crate::show::results::{Results, Row, RowOptions, TableOptions};
use crate::show::{self, Format, job};
use crate::submission::PreparedPlan;
use crate::{CommandResult, Global};

/// A longer table is left to `muster results`.
const ROWS_SHOWN: usize = 30;
/// The rows of a larger job are not even fetched.
const UNITS_FETCHED: u32 = 2_000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster run plan.yaml --by lr
  muster run --gpus 1 -m lr=1e-3,3e-4 -m 'seed=range(3)' -- python3 train.py --lr {{lr}} --seed {{seed}}
  muster run --checkpoint out --retries 2 -- 'python3 train.py ${MUSTER_RESUMED:+--resume}'
  muster run -m 'lr=loguniform(1e-5,1e-1)' --minimize loss --count 60 -- python3 train.py --lr {{lr}}
  muster run sweep.yaml --count 20
  muster run sweep.yaml -- python3 train.py
  muster run --hydra -- python3 app.py lr=1,2 '+seed=range(3)'

Ctrl-C detaches: the job goes on.")]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    table: TableOptions,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let prepared = args.plan.prepare(global, None)?;
    check_keys(&prepared, &args.table)?;
    let client = global.connect()?;
    let submitted = prepared.submit(&client)?;
    let job = submitted.job;
    show::progress::detach_on_interrupt(job)?;
    errln!(
        "{job} ({}): {}",
        show::plain(&prepared.plan.name),
        prepared.describe()
    );
    show::notes(&submitted.notes);
    if prepared.plan.specs().any(|spec| spec.interactive) {
        show::note(format!(
            "an interactive unit has no log; `muster attach {job}` opens its terminal"
        ));
    }
    // With a single unit there is nothing to compare, and its output is what the user came for.
    let is_single = submitted.units == 1 && !global.json;
    if is_single {
        show::follow::follow(Log::current(&client, job, &prepared.outlines[0].id))?;
    }
    let status = show::progress::wait_for_rest(&client, job, None, &submitted.notes)?;
    if global.json {
        show::json(&status)?;
    } else {
        print_results(&client, &status, &args.table)?;
        outln!("{}", job::summary_line(&status))?;
        let with_logs = !is_single || has_unseen_failure(&client, &status)?;
        job::print_details(&client, &status, with_logs)?;
    }
    Ok(job::exit_code(&status))
}

/// Whether the job's unit has failed on another node than node 0, whose output is the one that is followed.
fn has_unseen_failure(client: &Client, status: &JobStatus) -> Result<bool, Refusal> {
    if status.counts.failed + status.counts.blocked == 0 {
        return Ok(false);
    }
    let query = [("limit", Some("1".to_owned()))];
    let rows: Vec<UnitRow> = client.get(&format!("/jobs/{}/units", status.job), &query)?;
    Ok(rows
        .iter()
        .any(|row| !row.nodes.is_empty() && row.nodes.first() != row.worker.as_ref()))
}

/// Refuses a mistyped `--by`, which must not wait until the job has run.
fn check_keys(prepared: &PreparedPlan, table: &TableOptions) -> Result<(), Refusal> {
    let keys = || {
        prepared
            .outlines
            .iter()
            .filter_map(|outline| outline.cells.as_deref())
            .flat_map(Cells::keys)
    };
    let Some(wrong) = table
        .by
        .iter()
        .find(|wanted| !keys().any(|key| key == *wanted))
    else {
        return Ok(());
    };
    Err(Refusal::bad_input(
        format!("--by names `{wrong}`, which is not a parameter"),
        text::suggest(wrong, keys()),
    ))
}

fn fetch_results(
    client: &Client,
    status: &JobStatus,
    table: &TableOptions,
) -> Result<Results, Refusal> {
    let rows: Vec<UnitRow> = client.get(&format!("/jobs/{}/units", status.job), &[])?;
    let results = |table: &TableOptions, objective| {
        let rows = Row::all_with_search(status, rows.clone());
        Results::new(rows, false, table, &RowOptions::default(), objective)
    };
    // The job has run, so a metric that `--sort` or `--columns` mistyped must not hide its results.
    results(table, status.objective.clone()).or_else(|refusal| {
        show::note(refusal);
        let without_metrics = TableOptions {
            sort: None,
            columns: Vec::new(),
            ..table.clone()
        };
        results(&without_metrics, None)
    })
}

/// Prints the cells, or their groups, or both, as far as they fit on a screen.
fn print_results(client: &Client, status: &JobStatus, table: &TableOptions) -> anyhow::Result<()> {
    let job = status.job;
    let units = status.counts.total();
    if units > UNITS_FETCHED {
        return Ok(outln!("`muster results {job}` prints its {units} rows")?);
    }
    let results = fetch_results(client, status, table)?;
    let rows = results.rows.len();
    let asks_for_groups = !table.by.is_empty();
    let by = if asks_for_groups {
        Some(table.by.clone())
    } else if status.search.as_ref().is_some_and(|search| search.confirms) {
        // A mean over a leader's seeds would count its lucky run too.
        None
    } else {
        results.parameters_but_seed()
    };
    let has_cells = results.has_metrics() || (rows > 1 && status.state == JobState::Done);
    let shows_cells = has_cells && !asks_for_groups && (by.is_none() || rows <= ROWS_SHOWN);
    if shows_cells {
        results.print_cells(Format::Table, ROWS_SHOWN)?;
        outln!()?;
    }
    if let Some(by) = by {
        let limit = if asks_for_groups {
            usize::MAX
        } else {
            ROWS_SHOWN
        };
        results.print_groups(&by, Format::Table, limit)?;
        outln!()?;
    }
    if has_cells && rows > ROWS_SHOWN {
        outln!("`muster results {job}` prints all {rows} rows")?;
    }
    show::notes(results.note_on_hidden_metrics(job, Format::Table, !shows_cells));
    Ok(())
}
