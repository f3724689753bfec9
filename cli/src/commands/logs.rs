//! `muster logs`: prints a unit's output, or the last lines of all failures.

use std::process::ExitCode;

use muster_client::Client;
use muster_client::log::{Log, Position};
use muster_proto::api::{StoredReceipt, UnitRow, UnitState};
use muster_proto::{Code, JobId, Refusal};
use serde_json::json;

use super::{Job, parse_id};
use crate::show::log::last_lines;
use crate::show::{self, job};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// A unit's id. A job with one unit needs none
    #[arg(value_parser = parse_id)]
    unit: Option<String>,
    /// Keep printing until the unit has ended
    #[arg(short, long)]
    follow: bool,
    /// An earlier attempt, counted from 1
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// One node of a multi-node unit, counted from 0 [default: each in turn, or node 0 with --follow]
    #[arg(long, value_name = "N")]
    node: Option<u32>,
    /// The log of the plan's `setup` on the unit's worker
    #[arg(long)]
    setup: bool,
    /// The last lines of every failed or blocked unit
    #[arg(long, conflicts_with_all = ["unit", "follow", "attempt", "node", "setup"])]
    failed: bool,
    /// How many lines of each
    #[arg(
        short = 'n',
        long,
        default_value_t = 20,
        requires = "failed",
        value_name = "N"
    )]
    lines: usize,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let job = super::job_names::find(&client, &args.job.job)?.job;
    if args.failed {
        return print_failures(global, &client, job, args.lines);
    }
    let unit = match &args.unit {
        Some(unit) => unit.clone(),
        None => only_unit(&client, job)?,
    };
    if args.follow {
        client.retry_until(None);
    }
    let log = Log {
        client: &client,
        job,
        unit: &unit,
        attempt: args.attempt,
        node: args.node,
        setup: args.setup,
    };
    let nodes = match args.node {
        Some(_) => 1,
        None => log.tail(0)?.nodes,
    };
    let has_begun =
        || Ok::<_, Refusal>(log.tail(0)?.attempt > 0 || client.unit(job, &unit)?.receipt.is_some());
    if nodes > 1 && !args.follow && (global.json || has_begun()?) {
        return print_each_node(global, log, nodes);
    }
    if nodes > 1 && args.follow {
        errln!("note: this is node 0 of {nodes}; --node chooses another");
    }
    if global.json {
        let mut bytes = Vec::new();
        let attempt = log.copy(0, &mut bytes, &|| args.follow)?.attempt;
        show::json(
            &json!({"job": job, "unit": unit, "attempt": attempt, "log": String::from_utf8_lossy(&bytes)}),
        )?;
    } else if args.follow && args.attempt.is_none() {
        show::follow::follow(log)?;
    } else {
        let end = log.copy(0, &mut std::io::stdout(), &|| args.follow)?;
        explain_if_empty(log, end)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Says why a log that was read up to `end` is empty, unless its command has simply printed nothing.
fn explain_if_empty(log: Log<'_>, end: Position) -> Result<(), Refusal> {
    let Log {
        client, job, unit, ..
    } = log;
    if end.offset > 0 {
        return Ok(());
    }
    let row = client.unit(job, unit)?;
    let attempt = end.attempt;
    if attempt == 0 {
        if row.receipt.is_none() {
            errln!(
                "note: {unit} has not started; `muster why {job} {unit}` says why, and -f waits for it"
            );
        }
        return Ok(());
    }
    if row.state == UnitState::Running && attempt == row.attempts {
        return Ok(());
    }
    let route = format!("/jobs/{job}/units/{unit}/receipt");
    let receipt: Result<StoredReceipt, _> =
        client.get(&route, &[("attempt", Some(attempt.to_string()))]);
    if receipt.is_err_and(|refusal| refusal.code == Code::EvidenceMissing) {
        errln!(
            "note: attempt {attempt} left no receipt, and the pool has none of this output: either none reached it, or `muster gc` has removed it"
        );
    }
    Ok(())
}

/// Prints the log of each node under a heading. In JSON, `log` is that of node 0.
fn print_each_node(global: &Global, mut log: Log<'_>, nodes: u32) -> CommandResult {
    let mut texts = Vec::new();
    let mut attempt = 0;
    for node in 0..nodes {
        log.node = Some(node);
        if global.json {
            let mut bytes = Vec::new();
            attempt = log.copy(0, &mut bytes, &|| false)?.attempt;
            texts.push(String::from_utf8_lossy(&bytes).into_owned());
        } else {
            outln!("{}==> node {node} <==", if node > 0 { "\n" } else { "" })?;
            let end = log.copy(0, &mut std::io::stdout(), &|| false)?;
            explain_if_empty(log, end)?;
        }
    }
    if global.json {
        show::json(
            &json!({"job": log.job, "unit": log.unit, "attempt": attempt, "log": texts[0], "nodes": texts}),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

fn only_unit(client: &Client, job: JobId) -> Result<String, Refusal> {
    let query = [("limit", Some("2".to_owned()))];
    let rows: Vec<UnitRow> = client.get(&format!("/jobs/{job}/units"), &query)?;
    if let [only] = &rows[..] {
        return Ok(only.id.clone());
    }
    let first = rows.first().map_or("UNIT", |row| &row.id);
    Err(Refusal::bad_input(
        format!("{job} has several units"),
        format!("name one, as in `muster logs {job} {first}`, or pass --failed"),
    ))
}

/// Prints the last lines of every unit that has failed or is blocked.
fn print_failures(global: &Global, client: &Client, id: JobId, lines: usize) -> CommandResult {
    let mut rows = client.units_in(id, UnitState::Failed, None)?;
    rows.extend(client.units_in(id, UnitState::Blocked, None)?);
    if global.json {
        let mut failures = Vec::new();
        for row in &rows {
            let log = last_lines(Log::current(client, id, &row.id), lines)?.join("\n");
            failures.push(json!({"unit": row.id, "state": row.state, "params": row.params, "reason": row.reason, "log": log}));
        }
        show::json(&failures)?;
    } else if rows.is_empty() {
        outln!("no unit of {id} has failed")?;
    } else {
        for row in &rows {
            job::print_failure(client, id, row, lines)?;
            outln!()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
