//! `muster report`: writes a job's results, curves and receipts as one HTML file.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Context;
use indexmap::IndexMap;
use muster_client::{Client, response};
use muster_proto::api::JobStatus;
use muster_proto::plan::Goal;
use muster_proto::views::{AttemptRow, Attempts, Ending, Progress};
use muster_proto::{Code, JobId, Refusal, text};
use serde_json::{Value, json};

use super::{Job, answer};
use crate::{Global, Outcome};

const LOG_BYTES: u64 = 32 << 10;
const POINTS: u32 = 400;
pub const DETAILS: usize = 200;

#[derive(clap::Args)]
#[command(
    after_help = "The page needs no server and loads nothing. It holds logs, commands and the names of hosts."
)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// Where to write it [default: JOB.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For how many units it holds the receipt, the curves and the end of the log: failures, then the best
    #[arg(long, default_value_t = DETAILS, value_name = "N")]
    details: usize,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    write(
        global,
        &global.connect()?,
        &args.job.job,
        args.output.clone(),
        args.details,
    )
}

pub fn write(
    global: &Global,
    client: &Client,
    job: impl std::fmt::Display,
    output: Option<PathBuf>,
    most: usize,
) -> Outcome {
    let status = client.status(job)?;
    let job = status.job;
    let progress: Progress = client.get(&format!("/jobs/{job}/progress"), &[])?;
    let graph: Value = client.get(&format!("/jobs/{job}/graph"), &[])?;
    let attempts = all_attempts(client, job)?;
    let rows = || attempts.iter().chain(&progress.running);
    let (chosen, ran) = choose(&status, rows(), most);
    let units: IndexMap<&str, Value> = chosen
        .iter()
        .map(|&unit| Ok((unit, details(client, job, unit)?)))
        .collect::<Result<_, Refusal>>()?;
    let used: HashSet<_> = rows().filter_map(|row| row.2.as_ref()).collect();
    let mut workers = client.workers()?;
    workers.retain(|row| used.contains(&row.name));
    client.disable_timeout();
    let (pool, chain): (Value, Value) = (client.get("/pool", &[])?, client.get("/chain", &[])?);
    let study = status
        .study
        .as_ref()
        .map(|_| client.get::<Value>(&format!("/jobs/{job}/study"), &[]))
        .transpose()?;
    let campaign = status
        .campaign
        .as_ref()
        .map(|_| client.get::<Value>(&format!("/jobs/{job}/campaign"), &[]))
        .transpose()?;
    let answers = json!({
        "pool": pool, "chain": chain, "status": status, "graph": graph, "progress": progress,
        "attempts": attempts, "workers": workers, "units": units, "study": study, "campaign": campaign,
    });
    let page = muster_coordinator::dashboard::page(Some(&answers.to_string()));
    let file = output.unwrap_or_else(|| format!("{job}.html").into());
    crate::show::check_replaceable(&file)?;
    std::fs::write(&file, &page).with_context(|| format!("cannot write {}", file.display()))?;
    let summary = json!({"job": job, "file": file.to_string_lossy(), "bytes": page.len(), "details": chosen.len()});
    answer(global, &summary, || {
        say!("{} ({})", file.display(), text::bytes(page.len() as u64))?;
        if chosen.len() < ran {
            tell!(
                "note: it has every result, and the receipt, curves and log of {} of {ran} units; --details N takes more",
                chosen.len()
            );
        }
        Ok(())
    })
}

fn all_attempts(client: &Client, job: JobId) -> Result<Vec<AttemptRow>, Refusal> {
    let mut all = Attempts {
        more: true,
        ..Attempts::default()
    };
    while all.more {
        let page: Attempts = client.get(
            &format!("/jobs/{job}/attempts"),
            &[("after", Some(all.reached.to_string()))],
        )?;
        all.attempts.extend(page.attempts);
        all.reached = page.reached;
        all.more = page.more;
    }
    Ok(all.attempts)
}

/// Up to `most` units, of which failures take at most half, and how many there were to choose from.
fn choose<'a>(
    status: &JobStatus,
    rows: impl Iterator<Item = &'a AttemptRow>,
    most: usize,
) -> (Vec<&'a str>, usize) {
    let newest: IndexMap<&str, &AttemptRow> = rows.map(|row| (&row.0[..], row)).collect();
    let (mut bad, mut rest): (Vec<&AttemptRow>, Vec<_>) = newest
        .values()
        .partition(|row| matches!(row.7, Ending::Failed | Ending::Lost));
    if let Some(objective) = &status.objective {
        let sign = if objective.goal == Goal::Minimize {
            1.0
        } else {
            -1.0
        };
        let rank = |row: &AttemptRow| {
            row.8
                .get(&objective.metric)
                .and_then(|it| it.finite())
                .map_or(f64::INFINITY, |it| it * sign)
        };
        rest.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal));
    }
    rest.extend(bad.split_off(bad.len().min(most.div_ceil(2))));
    (
        bad.into_iter()
            .chain(rest)
            .take(most)
            .map(|row| &row.0[..])
            .collect(),
        newest.len(),
    )
}

fn details(client: &Client, job: JobId, unit: &str) -> Result<Value, Refusal> {
    let route = |what: &str| format!("/jobs/{job}/units/{unit}/{what}");
    let receipt = match client.get::<Value>(&route("receipt"), &[]) {
        Err(refusal) if refusal.code == Code::EvidenceMissing => Value::Null,
        receipt => receipt?,
    };
    let why: Value = client.get(&route("why"), &[])?;
    let series: Value = client.get(&route("series"), &[("points", Some(POINTS.to_string()))])?;
    let log = client.fetch(&route("log"), &[("tail", Some(LOG_BYTES.to_string()))])?;
    let offset: u64 = response::header(&log, muster_proto::api::log_header::OFFSET)?;
    let log = json!({"offset": offset, "text": String::from_utf8_lossy(&response::bytes(log)?)});
    Ok(json!({"why": why, "receipt": receipt, "series": series, "log": log}))
}
