//! `muster report`: writes a job's results, curves and receipts as one HTML file.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Context;
use indexmap::IndexMap;
use muster_client::{Client, response};
use muster_proto::api::{JobStatus, StoredReceipt};
use muster_proto::plan::Goal;
use muster_proto::receipt::Metrics;
use muster_proto::views::{AttemptRow, Attempts, Ending, Progress};
use muster_proto::{Code, JobId, Refusal, WorkerName, text};
use serde_json::{Value, json};

use super::{Job, print_result};
use crate::report_images::Images;
use crate::{CommandResult, Global};

/// How much of the end of a unit's log the page holds.
const LOG_BYTES: u64 = 32 << 10;
/// How many points of each curve the page holds.
const POINTS: u32 = 400;
/// For how many units the page holds details, unless the user asks for another number.
pub const DEFAULT_DETAILS: usize = 200;

#[derive(clap::Args)]
#[command(
    after_help = "The page needs no server and loads nothing. It holds logs, images, commands and the names of hosts."
)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// Where to write it [default: JOB.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For how many units it holds the receipt, the curves, the images and the end of the log: failures, then the best
    #[arg(long, default_value_t = DEFAULT_DETAILS, value_name = "N")]
    details: usize,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    write(
        global,
        &global.connect()?,
        &args.job.job,
        args.output.clone(),
        args.details,
    )
}

/// What the choice of units needs to know about an attempt.
struct Attempt<'a> {
    unit: &'a str,
    worker: Option<&'a WorkerName>,
    ending: Ending,
    metrics: &'a Metrics,
}

impl Attempt<'_> {
    fn of(row: &AttemptRow) -> Attempt<'_> {
        let AttemptRow(unit, _, worker, _, _, _, _, ending, metrics, _) = row;
        Attempt {
            unit,
            worker: worker.as_ref(),
            ending: *ending,
            metrics,
        }
    }
}

/// A job's report: the dashboard's page, with the API's answers inside it.
struct Page {
    html: String,
    /// For how many units it holds details.
    detailed: usize,
    /// How many units have had an attempt.
    attempted: usize,
    /// How many images of the units with details it lacks.
    images_left_out: usize,
}

/// Writes a job's report, with the details of up to `limit` units, and prints where it is.
pub fn write(
    global: &Global,
    client: &Client,
    job: impl std::fmt::Display,
    output: Option<PathBuf>,
    limit: usize,
) -> CommandResult {
    let status = super::job_names::find(client, job)?;
    let job = status.job;
    let Page {
        html,
        detailed,
        attempted,
        images_left_out,
    } = build_page(client, &status, limit)?;
    let file = output.unwrap_or_else(|| format!("{job}.html").into());
    crate::show::check_replaceable(&file)?;
    std::fs::write(&file, &html).with_context(|| format!("cannot write {}", file.display()))?;
    let summary = json!({"job": job, "file": file.to_string_lossy(), "bytes": html.len(), "details": detailed});
    print_result(global, &summary, || {
        outln!("{} ({})", file.display(), text::bytes(html.len() as u64))?;
        if detailed < attempted {
            errln!(
                "note: it has every result, and the receipt, curves and log of {detailed} of {attempted} units; --details N takes more"
            );
        }
        if images_left_out > 0 {
            errln!(
                "note: it lacks {images_left_out} of these units' images; `muster get {job}` fetches them all"
            );
        }
        Ok(())
    })
}

fn build_page(client: &Client, status: &JobStatus, limit: usize) -> Result<Page, Refusal> {
    let job = status.job;
    let of_job = |resource: &str| client.get::<Value>(&format!("/jobs/{job}/{resource}"), &[]);
    let progress: Progress = client.get(&format!("/jobs/{job}/progress"), &[])?;
    let graph = of_job("graph")?;
    let ended = all_attempts(client, job)?;
    let attempts: Vec<Attempt<'_>> = ended
        .iter()
        .chain(&progress.running)
        .map(Attempt::of)
        .collect();
    let newest: IndexMap<&str, &Attempt<'_>> = attempts
        .iter()
        .map(|attempt| (attempt.unit, attempt))
        .collect();
    let mut units = IndexMap::new();
    let mut images = Images::default();
    for unit in choose_units(status, newest.values().copied(), limit) {
        units.insert(unit, details(client, job, unit, &mut images)?);
    }
    let used: HashSet<_> = attempts
        .iter()
        .filter_map(|attempt| attempt.worker)
        .collect();
    let mut workers = client.workers()?;
    workers.retain(|row| used.contains(&row.name));
    client.disable_timeout();
    let pool: Value = client.get("/pool", &[])?;
    let chain: Value = client.get("/chain", &[])?;
    let study = if status.study.is_some() {
        of_job("study")?
    } else {
        Value::Null
    };
    let campaign = if status.campaign.is_some() {
        of_job("campaign")?
    } else {
        Value::Null
    };
    let answers = json!({
        "pool": pool, "chain": chain, "status": status, "graph": graph, "progress": progress,
        "attempts": ended, "workers": workers, "units": units, "study": study, "campaign": campaign,
        "images": images,
    });
    Ok(Page {
        html: muster_coordinator::dashboard::page(Some(&answers.to_string())),
        detailed: units.len(),
        attempted: newest.len(),
        images_left_out: images.left_out,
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

/// Chooses up to `limit` units by their newest attempts: failures, which take at most half, and then the best.
fn choose_units<'a>(
    status: &JobStatus,
    newest: impl Iterator<Item = &'a Attempt<'a>>,
    limit: usize,
) -> Vec<&'a str> {
    let (mut failures, mut others): (Vec<_>, Vec<_>) =
        newest.partition(|attempt| matches!(attempt.ending, Ending::Failed | Ending::Lost));
    if let Some(objective) = &status.objective {
        let sign = if objective.goal == Goal::Minimize {
            1.0
        } else {
            -1.0
        };
        let rank = |attempt: &Attempt<'_>| {
            let value = attempt
                .metrics
                .get(&objective.metric)
                .and_then(|value| value.finite());
            value.map_or(f64::INFINITY, |value| value * sign)
        };
        others.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal));
    }
    let further_failures = failures.split_off(failures.len().min(limit.div_ceil(2)));
    let chosen = failures.into_iter().chain(others).chain(further_failures);
    chosen.take(limit).map(|attempt| attempt.unit).collect()
}

/// Returns what the page shows when a unit is opened, and adds the unit's images to `images`.
fn details(client: &Client, job: JobId, unit: &str, images: &mut Images) -> Result<Value, Refusal> {
    let route = |what: &str| format!("/jobs/{job}/units/{unit}/{what}");
    let receipt = match client.get::<StoredReceipt>(&route("receipt"), &[]) {
        Err(refusal) if refusal.code == Code::EvidenceMissing => None,
        receipt => Some(receipt?),
    };
    if let Some(receipt) = &receipt {
        images.add(client, receipt);
    }
    let why: Value = client.get(&route("why"), &[])?;
    let series: Value = client.get(&route("series"), &[("points", Some(POINTS.to_string()))])?;
    let log = client.fetch(&route("log"), &[("tail", Some(LOG_BYTES.to_string()))])?;
    let offset: u64 = response::header(&log, muster_proto::api::log_header::OFFSET)?;
    let log = json!({"offset": offset, "text": String::from_utf8_lossy(&response::bytes(log)?)});
    Ok(json!({"why": why, "receipt": receipt, "series": series, "log": log}))
}
