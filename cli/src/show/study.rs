//! A study: its steps and how it came out, and who plays what.

use std::io;

use muster_client::Client;
use muster_proto::api::{JobState, JobStatus};
use muster_proto::plan::roles::Roles;
use muster_proto::role::Agent;
use muster_proto::study::{Stage, View};
use muster_proto::text;

use super::{Table, job, number, plain};

pub fn print(client: &Client, status: &JobStatus) -> anyhow::Result<()> {
    let (id, view): (_, View) = (
        status.job,
        client.get(&format!("/jobs/{}/study", status.job), &[])?,
    );
    let mut table = Table::new(["step", "status", "verdicts", "result"]);
    for step in &view.steps {
        let verdicts = text::some_of(step.verdicts.iter().map(|said| &said.verdict), 6);
        let result = step
            .claimed_by
            .as_ref()
            .map(|worker| format!("held by {worker}"))
            .or(step.result.clone())
            .unwrap_or_default();
        table.row([
            step.id.clone(),
            step.status.to_string(),
            verdicts,
            text::clip(&result, 70)
                + if step.self_reported {
                    " (self-reported)"
                } else {
                    ""
                },
        ]);
    }
    say!()?;
    table.print()?;
    say!()?;
    for it in view.runs.last().iter().flat_map(|run| &run.criteria) {
        let mean = it
            .mean
            .map_or("not reported".to_owned(), |mean| number(mean.0));
        let met = if it.met { "met" } else { "not met" };
        say!(
            "{} is {mean}, to be {} {}: {met}",
            plain(&it.criterion.metric),
            it.criterion.op,
            it.criterion.threshold
        )?;
    }
    let summary = &view.summary;
    if let Some(rating) = summary.rating {
        let gap = summary
            .calibration_gap
            .map_or(String::new(), |gap| format!("; calibration gap {gap:+.1}"));
        say!("blind rating {} of 10{gap}", number(rating))?;
    }
    match (&summary.reason, summary.closed) {
        (reason, true) => say!(
            "closed, {}accepted ({})",
            if summary.accepted { "" } else { "not " },
            reason.as_deref().unwrap_or_default()
        )?,
        _ if status.state == JobState::Cancelled => {
            say!("next: `muster retry {id}` takes it up again")?
        }
        (Some(reason), _) => say!(
            "blocked: {}\nnext: muster logs {id} --failed; muster retry {id} [--roles FILE] grants another round",
            plain(reason)
        )?,
        (None, _) => say!(
            "the {} stage, in cycle {} of 0 to {}",
            summary.stage,
            summary.cycle,
            view.max_cycles.max(summary.cycle + 1) - 1
        )?,
    }
    Ok(status
        .folder
        .iter()
        .try_for_each(|folder| say!("its files are in {}", job::here(folder)))?)
}

pub fn cast(roles: &Roles, constraints: &[String]) -> io::Result<()> {
    let mut table = Table::new(["role", "model", "played by", "asks for", "timeout"]);
    let limit = |millis: Option<u64>| millis.map(text::duration).unwrap_or_default();
    for (name, role) in roles
        .roles
        .iter()
        .flat_map(|(name, all)| all.iter().map(move |role| (name, role)))
    {
        let player = match &role.agent {
            Agent::Command { run, .. } => run.to_string(),
            Agent::Endpoint(endpoint) => endpoint.url.clone(),
        };
        table.row([
            name.clone(),
            role.agent.model().unwrap_or_default().to_owned(),
            player,
            role.spec.ask.to_string(),
            limit(role.spec.timeout_ms),
        ]);
    }
    for (stage, it) in Stage::ALL.iter().zip(roles.experiments.iter().flatten()) {
        table.row([
            format!("{stage}, {}", text::count(it.cells.count(), "cell")),
            String::new(),
            it.spec.run.to_string(),
            it.spec.ask.to_string(),
            limit(it.spec.timeout_ms),
        ]);
    }
    table.print()?;
    constraints
        .iter()
        .try_for_each(|it| say!("constraint: {}", plain(it)))?;
    say!("\nnothing was started")
}
