//! `muster campaign export`: prints a campaign's results for other tools.

use muster_client::{Client, response};
use muster_proto::campaign::State;
use muster_proto::campaign::view::View;
use muster_proto::{Hash, ledger};
use serde_json::{Value, json};

use super::start::harness_of;
use crate::commands::Job;
use crate::{Global, Outcome, Verdict, show};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// karpathy's results.tsv
    Tsv,
    /// ar's ar.jsonl
    Ar,
    /// One JSON document: contract, candidates, verdicts, lessons and receipt hashes
    Packet,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: Job,
    /// [default: tsv, or with --json packet]
    #[arg(long)]
    format: Option<Format>,
}

/// A baseline, or a candidate that was measured or crashed.
struct Line<'a> {
    code: Hash,
    score: Option<f64>,
    reference: Option<f64>,
    memory_mib: u64,
    status: &'static str,
    description: &'a str,
}

fn lines(view: &View, segment: usize) -> Vec<Line<'_>> {
    let own = view
        .trials
        .iter()
        .filter(|it| it.segment == segment && it.key == muster_proto::campaign::ROOT);
    let score = view.segments[segment].scores.as_ref().map(|it| it.baseline);
    let memory_mib = own.map(|it| it.run.memory_mib).max().unwrap_or_default();
    let baseline = score.map(|_| Line {
        code: view.segments[segment].code,
        score,
        reference: None,
        memory_mib,
        status: "keep",
        description: "baseline",
    });
    let candidates = view
        .candidates
        .iter()
        .filter(|it| it.segment == segment)
        .filter_map(|it| {
            let (status, score) = match it.row.state {
                State::Kept | State::Promoted => ("keep", it.row.score),
                State::Discarded | State::Pruned => ("discard", Some(it.row.score?)),
                State::Crashed | State::ChecksFailed => ("crash", None),
                State::Pending | State::Running | State::Rejected => return None,
            };
            Some(Line {
                code: it.code?,
                score,
                reference: it.reference,
                memory_mib: score.map_or(0, |_| it.memory_mib),
                status,
                description: &it.hypothesis,
            })
        });
    baseline.into_iter().chain(candidates).collect()
}

fn tsv(view: &View) -> std::io::Result<()> {
    let cell =
        |text: &str| show::for_spreadsheet(&text.replace(char::is_control, " ").replace('"', "'"));
    say!(
        "commit\t{}\tmemory_gb\tstatus\tdescription",
        cell(&view.rules.metric)
    )?;
    for it in (0..view.segments.len()).flat_map(|segment| lines(view, segment)) {
        let score = it.score.unwrap_or_default();
        // Six decimals would make a very small score look like a crash.
        let score = if score != 0.0 && score.abs() < 1e-3 {
            format!("{score:.6e}")
        } else {
            format!("{score:.6}")
        };
        say!(
            "{:.7}\t{score}\t{:.1}\t{}\t{}",
            it.code,
            it.memory_mib as f64 / 1024.0,
            it.status,
            cell(it.description)
        )?;
    }
    Ok(())
}

fn ar(client: &Client, view: &View) -> anyhow::Result<()> {
    let rules = &view.rules;
    let mut run = 0;
    for (number, segment) in view.segments.iter().enumerate() {
        let harness = harness_of(client, view, number)?;
        let floor = segment.noise_floor;
        let config = json!({
            "goal": view.name, "metric": rules.metric, "direction": rules.goal,
            "command": harness.evaluate.run.to_string(), "maxRuns": rules.budget.runs.or(rules.budget.candidates),
            "maxSeconds": rules.budget.time_ms.map(|ms| ms / 1_000), "targetMetric": rules.budget.target,
            "baseline": segment.scores.as_ref().map(|it| it.baseline), "noiseFloor": floor, "noiseFloorMultiple": rules.multiple,
            "lockedPaths": harness.protected,
        });
        say!("{}", json!({"segment": number, "config": config}))?;
        for it in lines(view, number)
            .into_iter()
            .filter(|it| it.description != "baseline" || it.reference.is_some())
        {
            let delta = it
                .score
                .zip(it.reference)
                .map(|(score, reference)| score - reference);
            let confidence = delta
                .zip(floor.filter(|floor| *floor > 0.0))
                .map(|(delta, floor)| delta.abs() / floor);
            let metrics: serde_json::Map<String, Value> = it
                .score
                .map(|score| (rules.metric.clone(), json!(score)))
                .into_iter()
                .collect();
            run += 1;
            let commit = format!("{:.7}", it.code);
            say!(
                "{}",
                json!({"run": run, "commit": commit, "metric": it.score, "metrics": metrics, "delta": delta, "status": it.status, "confidence": confidence, "segment": number, "note": it.description})
            )?;
        }
    }
    Ok(view
        .stop_reason
        .filter(|_| view.ended)
        .map_or(Ok(()), |reason| {
            say!(
                "{}",
                json!({"run": run + 1, "status": "stopped", "reason": reason})
            )
        })?)
}

/// A receipt's hash is that of its line in the ledger.
fn packet(client: &Client, view: &View) -> anyhow::Result<()> {
    let events = client.events(Some(view.job), 0)?;
    let receipt = |line: &[u8]| match response::ledger_entries(line).next()? {
        ledger::Entry {
            seq,
            event: ledger::Event::Receipt { receipt, .. },
            ..
        } => Some(json!({"event": seq, "unit": receipt.unit, "sha256": Hash::of(line)})),
        _ => None,
    };
    let (pool, harnesses): (Value, Vec<_>) = (
        client.get("/pool", &[])?,
        (0..view.segments.len())
            .map(|at| harness_of(client, view, at))
            .collect::<Result<_, _>>()?,
    );
    Ok(show::json(&json!({
        "format": 1, "job": view.job, "name": view.name, "pool": pool["key"], "head": pool["head"],
        "contract": {"rules": view.rules, "harnesses": harnesses}, "stop_reason": view.stop_reason, "self_measured": view.self_measured,
        "caveats": view.caveats, "segments": view.segments, "trunk": view.trunk, "candidates": view.candidates, "trials": view.trials,
        "verdicts": view.verdicts, "lessons": view.lessons, "notes": view.notes, "cost": view.cost,
        "receipts": events.split(|byte| *byte == b'\n').filter_map(receipt).collect::<Vec<_>>(),
    }))?)
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = global.connect()?;
    let view = super::view(&client, &args.of)?;
    match args.format.unwrap_or(if global.json {
        Format::Packet
    } else {
        Format::Tsv
    }) {
        Format::Tsv => tsv(&view)?,
        Format::Ar => ar(&client, &view)?,
        Format::Packet => packet(&client, &view)?,
    }
    Ok(Verdict::Good)
}
