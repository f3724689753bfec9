//! `muster campaign export`: prints a campaign's results for other tools.

use std::collections::BTreeMap;
use std::process::ExitCode;

use indexmap::IndexSet;
use muster_client::Client;
use muster_engine::campaign::report;
use muster_proto::campaign::view::View;
use muster_proto::campaign::{ROOT, State};
use muster_proto::{Hash, ledger};
use serde_json::{Value, json};

use super::fetch_harness;
use crate::commands::Job;
use crate::{CommandResult, Global, show};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// karpathy's results.tsv
    Tsv,
    /// ar's ar.jsonl
    Ar,
    /// One JSON document: contract, candidates, verdicts, lessons and receipt hashes
    Packet,
    /// The lessons and the notes alone, as a Markdown list
    Lessons,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// [default: tsv, or with --json packet]
    #[arg(long)]
    format: Option<Format>,
}

/// A baseline, or a candidate that was measured or crashed.
struct Experiment<'a> {
    code: Hash,
    score: Option<f64>,
    /// The score that a candidate had to beat.
    reference: Option<f64>,
    secondary: &'a BTreeMap<String, f64>,
    memory_mib: u64,
    status: &'static str,
    description: &'a str,
}

fn baseline(view: &View, index: usize) -> Option<Experiment<'_>> {
    let segment = &view.segments[index];
    let trials = view
        .trials
        .iter()
        .filter(|trial| trial.segment == index && trial.key == ROOT);
    Some(Experiment {
        code: segment.code,
        score: Some(segment.scores.as_ref()?.baseline),
        reference: None,
        secondary: &segment.secondary,
        memory_mib: trials
            .map(|trial| trial.run.memory_mib)
            .max()
            .unwrap_or_default(),
        status: "keep",
        description: "baseline",
    })
}

fn candidates(view: &View, segment: usize) -> impl Iterator<Item = Experiment<'_>> {
    let nodes = view
        .candidates
        .iter()
        .filter(move |node| node.segment == segment);
    nodes.filter_map(|node| {
        let (status, score) = match node.row.state {
            State::Kept | State::Promoted => ("keep", node.row.score),
            State::Discarded | State::Pruned => ("discard", Some(node.row.score?)),
            State::Crashed | State::ChecksFailed => ("crash", None),
            State::Pending | State::Running | State::Rejected => return None,
        };
        Some(Experiment {
            code: node.code?,
            score,
            reference: node.reference,
            secondary: &node.secondary,
            memory_mib: if score.is_some() { node.memory_mib } else { 0 },
            status,
            description: &node.hypothesis,
        })
    })
}

fn tsv_cell(text: &str) -> String {
    show::for_spreadsheet(&text.replace(char::is_control, " ").replace('"', "'"))
}

fn print_tsv(view: &View) -> std::io::Result<()> {
    outln!(
        "commit\t{}\tmemory_gb\tstatus\tdescription",
        tsv_cell(&view.rules.metric)
    )?;
    for segment in 0..view.segments.len() {
        if let Some(baseline) = baseline(view, segment) {
            print_tsv_row(&baseline)?;
        }
        for candidate in candidates(view, segment) {
            print_tsv_row(&candidate)?;
        }
    }
    Ok(())
}

fn print_tsv_row(experiment: &Experiment<'_>) -> std::io::Result<()> {
    let score = experiment.score.unwrap_or_default();
    // Six decimals would make a very small score look like a crash.
    let score = if score != 0.0 && score.abs() < 1e-3 {
        format!("{score:.6e}")
    } else {
        format!("{score:.6}")
    };
    outln!(
        "{:.7}\t{score}\t{:.1}\t{}\t{}",
        experiment.code,
        experiment.memory_mib as f64 / 1024.0,
        experiment.status,
        tsv_cell(experiment.description)
    )
}

fn print_ar(client: &Client, view: &View) -> anyhow::Result<()> {
    let mut run = 0;
    for segment in 0..view.segments.len() {
        let config = ar_config(client, view, segment)?;
        outln!("{}", json!({"segment": segment, "config": config}))?;
        for candidate in candidates(view, segment) {
            run += 1;
            outln!("{}", ar_run(view, segment, run, &candidate))?;
        }
    }
    if view.ended
        && let Some(reason) = view.stop_reason
    {
        outln!(
            "{}",
            json!({"run": run + 1, "status": "stopped", "reason": reason})
        )?;
    }
    Ok(())
}

fn ar_config(client: &Client, view: &View, index: usize) -> anyhow::Result<Value> {
    let rules = &view.rules;
    let segment = &view.segments[index];
    let harness = fetch_harness(client, view, index)?;
    Ok(json!({
        "goal": view.name, "metric": rules.metric, "direction": rules.goal,
        "command": harness.evaluate.run.to_string(), "maxRuns": rules.budget.runs.or(rules.budget.candidates),
        "maxSeconds": rules.budget.time_ms.map(|ms| ms / 1_000), "targetMetric": rules.budget.target,
        "baseline": segment.scores.as_ref().map(|scores| scores.baseline), "noiseFloor": segment.noise_floor,
        "noiseFloorMultiple": rules.multiple, "lockedPaths": harness.protected,
    }))
}

fn ar_run(view: &View, segment: usize, run: u32, candidate: &Experiment<'_>) -> Value {
    let noise_floor = view.segments[segment]
        .noise_floor
        .filter(|floor| *floor > 0.0);
    let delta = candidate
        .score
        .zip(candidate.reference)
        .map(|(score, reference)| score - reference);
    let confidence = delta
        .zip(noise_floor)
        .map(|(delta, floor)| delta.abs() / floor);
    let mut metrics = serde_json::Map::new();
    if let Some(score) = candidate.score {
        metrics.insert(view.rules.metric.clone(), json!(score));
        for (name, value) in candidate.secondary {
            metrics.insert(name.clone(), json!(value));
        }
    }
    json!({
        "run": run, "commit": format!("{:.7}", candidate.code), "metric": candidate.score, "metrics": metrics,
        "delta": delta, "status": candidate.status, "confidence": confidence, "segment": segment,
        "note": candidate.description,
    })
}

/// Describes the receipt in a line of the ledger, if it has one. A receipt's hash is that of its line.
fn receipt_in(line: &[u8]) -> Option<Value> {
    let entry: ledger::Entry = serde_json::from_slice(line).ok()?;
    let ledger::Event::Receipt { receipt, .. } = entry.event else {
        return None;
    };
    Some(json!({"event": entry.seq, "unit": receipt.unit, "sha256": Hash::of(line)}))
}

fn print_packet(client: &Client, view: &View) -> anyhow::Result<()> {
    let events = client.events(Some(view.job), 0)?;
    let receipts: Vec<Value> = events
        .split(|byte| *byte == b'\n')
        .filter_map(receipt_in)
        .collect();
    let pool: Value = client.get("/pool", &[])?;
    let mut harnesses = Vec::new();
    for segment in 0..view.segments.len() {
        harnesses.push(fetch_harness(client, view, segment)?);
    }
    Ok(show::json(&json!({
        "format": 1, "job": view.job, "name": view.name, "pool": pool["key"], "head": pool["head"],
        "contract": {"rules": view.rules, "harnesses": harnesses}, "stop_reason": view.stop_reason, "self_measured": view.self_measured,
        "caveats": view.caveats, "segments": view.segments, "trunk": view.trunk, "candidates": view.candidates, "trials": view.trials,
        "verdicts": view.verdicts, "lessons": view.lessons, "notes": view.notes, "cost": view.cost,
        "receipts": receipts,
    }))?)
}

/// Returns every lesson that a node still has, in the order of the tree. The root has only the newest.
fn all_lessons(view: &View) -> Vec<&String> {
    let mut lessons = Vec::new();
    for node in report::in_tree_order(view) {
        let prefix = format!("[{}] ", node.row.key);
        let own: IndexSet<&String> = view
            .lessons
            .iter()
            .chain(&node.lessons)
            .filter(|lesson| lesson.starts_with(&prefix))
            .collect();
        lessons.extend(own.into_iter().rev());
    }
    lessons
}

fn print_lessons(global: &Global, view: &View) -> anyhow::Result<()> {
    let lessons = all_lessons(view);
    if global.json {
        return Ok(show::json(
            &json!({"job": view.job, "lessons": lessons, "notes": view.notes}),
        )?);
    }
    for line in lessons.into_iter().chain(&view.notes) {
        outln!("- {}", show::plain(&line.replace(char::is_control, " ")))?;
    }
    Ok(())
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let view = super::fetch_view(&client, &args.job)?;
    let default_format = if global.json {
        Format::Packet
    } else {
        Format::Tsv
    };
    match args.format.unwrap_or(default_format) {
        Format::Tsv => print_tsv(&view)?,
        Format::Ar => print_ar(&client, &view)?,
        Format::Packet => print_packet(&client, &view)?,
        Format::Lessons => print_lessons(global, &view)?,
    }
    Ok(ExitCode::SUCCESS)
}
