//! `muster run`: submits a command or a plan, and follows it to its end.

use muster_client::Client;
use muster_proto::api::{JobState, JobStatus, UnitRow};
use muster_proto::plan::Cells;
use muster_proto::{JobId, Refusal, text};
use signal_hook::consts::SIGINT;

use crate::plan_args::PlanArgs;
use crate::show::results::{Layout, Results};
use crate::show::{self, Format, job};
use crate::submission::Prepared;
use crate::{Global, Outcome};

/// A longer table is left to `muster results`.
const ROWS_SHOWN: usize = 30;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster run plan.yaml --by lr
  muster run --gpus 1 -m lr=1e-3,3e-4 -m 'seed=range(3)' -- python3 train.py --lr {{lr}} --seed {{seed}}
  muster run --checkpoint out --retries 2 -- 'python3 train.py ${MUSTER_RESUMED:+--resume}'
  muster run sweep.yaml --count 20
  muster run sweep.yaml -- python3 train.py
  muster run --hydra -- python3 app.py lr=1,2 '+seed=range(3)'

Ctrl-C detaches: the job goes on.")]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    layout: Layout,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let prepared = args.plan.prepare(Vec::new())?;
    check_keys(&prepared, &args.layout)?;
    let client = global.connect()?;
    let submitted = prepared.submit(&client)?;
    let job = submitted.job;
    detach_on_interrupt(job)?;
    tell!(
        "{job} ({}): {}",
        show::plain(&prepared.plan.name),
        prepared.describe()
    );
    show::notes(&submitted.notes);
    // With a single unit there is nothing to compare, and its output is what the user came for.
    let is_single = submitted.units == 1 && !global.json;
    if is_single {
        super::logs::follow(&client, job, &prepared.outlines[0].id, false)?;
    }
    let status = job::await_rest(&client, job, None, &submitted.notes)?;
    if global.json {
        show::json(&status)?;
    } else {
        print_results(&client, &status, &args.layout)?;
        say!("{}", job::headline(&status))?;
        job::trouble(&client, &status, !is_single)?;
    }
    Ok(job::verdict(&status))
}

/// A mistyped `--by` must not wait until the job has run.
fn check_keys(prepared: &Prepared, layout: &Layout) -> Result<(), Refusal> {
    let keys = || {
        prepared
            .outlines
            .iter()
            .filter_map(|outline| outline.cells.as_deref())
            .flat_map(Cells::keys)
    };
    let Some(wrong) = layout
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

pub fn detach_on_interrupt(job: JobId) -> std::io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT])?;
    std::thread::spawn(move || {
        signals.forever().next();
        tell!("\ndetached; {job} goes on\nnext: muster wait {job}; muster cancel {job}");
        std::process::exit(130);
    });
    Ok(())
}

fn print_results(client: &Client, status: &JobStatus, layout: &Layout) -> anyhow::Result<()> {
    let job = status.job;
    if status.counts.total() > 2_000 {
        return Ok(say!(
            "`muster results {job}` prints its {} rows",
            status.counts.total()
        )?);
    }
    let rows: Vec<UnitRow> = client.get(&format!("/jobs/{job}/units"), &[])?;
    // The job has run, so a metric that `--sort` or `--columns` mistyped must not hide its results.
    let results =
        Results::new(rows.clone(), layout, status.objective.clone()).or_else(|refusal| {
            show::notes([&refusal.to_string()]);
            Results::new(
                rows,
                &Layout {
                    sort: None,
                    columns: Vec::new(),
                    ..layout.clone()
                },
                None,
            )
        })?;
    let by = Some(layout.by.clone())
        .filter(|by| !by.is_empty())
        .or_else(|| results.keys_but_seed());
    let has_cells =
        results.has_metrics() || (results.rows.len() > 1 && status.state == JobState::Done);
    let shows_cells =
        has_cells && layout.by.is_empty() && (by.is_none() || results.rows.len() <= ROWS_SHOWN);
    if shows_cells {
        results.print_cells(Format::Table, ROWS_SHOWN)?;
        say!()?;
    }
    if let Some(by) = by {
        results.print_groups(
            &by,
            Format::Table,
            if layout.by.is_empty() {
                ROWS_SHOWN
            } else {
                usize::MAX
            },
        )?;
        say!()?;
    }
    if has_cells && results.rows.len() > ROWS_SHOWN {
        say!(
            "`muster results {job}` prints all {} rows",
            results.rows.len()
        )?;
    }
    show::notes(results.note_on_hidden_metrics(job, Format::Table, !shows_cells));
    Ok(())
}
