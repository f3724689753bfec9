//! Prints a study's steps and its result, and the roles that a study would start with.

use std::io;

use muster_client::Client;
use muster_proto::api::{JobState, JobStatus};
use muster_proto::plan::roles::Roles;
use muster_proto::role::Agent;
use muster_proto::study::{FINAL_REPORT, Run, Stage, Summary, View};
use muster_proto::text;

use super::{Table, display_folder, number, plain};

/// Prints a study's steps, how its last run met the criteria, and where it stands.
pub fn print(client: &Client, status: &JobStatus) -> anyhow::Result<()> {
    let view: View = client.get(&format!("/jobs/{}/study", status.job), &[])?;
    outln!()?;
    print_steps(&view)?;
    outln!()?;
    if let Some(run) = view.runs.last() {
        print_criteria(run)?;
    }
    print_lowered_criteria(&view)?;
    print_spending(&view.summary)?;
    if let Some(rating) = view.summary.rating {
        let gap = view
            .summary
            .calibration_gap
            .map_or(String::new(), |gap| format!("; calibration gap {gap:+.1}"));
        outln!("blind rating {} of 10{gap}", number(rating))?;
    }
    outln!("{}", conclusion(&view, status))?;
    if let Some(folder) = &status.folder {
        outln!("its files are in {}", display_folder(folder))?;
        if view
            .files
            .iter()
            .any(|file| file.path.as_str() == FINAL_REPORT)
        {
            outln!(
                "read {}",
                display_folder(&format!("{folder}/{FINAL_REPORT}"))
            )?;
        }
    }
    Ok(())
}

fn print_steps(view: &View) -> io::Result<()> {
    let mut table = Table::new(["step", "status", "verdicts", "result"]);
    for step in &view.steps {
        let verdicts = text::some_of(step.verdicts.iter().map(|review| &review.verdict), 6);
        let result = match &step.claimed_by {
            Some(worker) => format!("held by {worker}"),
            None => step.result.clone().unwrap_or_default(),
        };
        let mut result = text::clip(&result, 70);
        if step.self_reported {
            result += " (self-reported)";
        }
        table.row([step.id.clone(), step.status.to_string(), verdicts, result]);
    }
    table.print()
}

fn print_criteria(run: &Run) -> io::Result<()> {
    for checked in &run.criteria {
        let criterion = &checked.criterion;
        let mean = checked
            .mean
            .map_or("not reported".to_owned(), |mean| number(mean.0));
        let met = if checked.met { "met" } else { "not met" };
        outln!(
            "{} is {mean}, to be {} {}: {met}",
            plain(&criterion.metric),
            criterion.op,
            criterion.threshold
        )?;
    }
    for why in &run.unreadable {
        outln!("not checked: {}", plain(why))?;
    }
    Ok(())
}

fn print_lowered_criteria(view: &View) -> io::Result<()> {
    for version in &view.criteria {
        for criterion in &version.lowered {
            outln!(
                "{} was a criterion, until {} lowered or dropped it",
                plain(&criterion.to_string()),
                version.step
            )?;
        }
    }
    Ok(())
}

fn print_spending(summary: &Summary) -> io::Result<()> {
    if !summary.budget.is_unlimited() {
        outln!("spent {}; the budget is {}", summary.spent, summary.budget)?;
    } else if summary.spent != Default::default() {
        outln!("spent {}", summary.spent)?;
    }
    Ok(())
}

/// Says how a study ended, or what it waits for, or which stage it is in.
fn conclusion(view: &View, status: &JobStatus) -> String {
    let job = status.job;
    let summary = &view.summary;
    if summary.closed {
        let accepted = if summary.accepted {
            "accepted"
        } else if summary.open_objections {
            "not accepted, since the critics still object"
        } else {
            "not accepted"
        };
        format!(
            "closed, {accepted} ({})",
            summary.reason.as_deref().unwrap_or_default()
        )
    } else if status.state == JobState::Cancelled {
        format!("next: `muster retry {job}` takes it up again")
    } else if let Some(reason) = &summary.reason
        && summary.budget.is_used_up_by(summary.spent)
    {
        format!(
            "blocked: {}\nnext: {}",
            plain(reason),
            summary.budget.retry_command(job, summary.spent)
        )
    } else if let Some(reason) = &summary.reason {
        format!(
            "blocked: {}\nnext: muster logs {job} --failed; muster retry {job} [--roles FILE] grants another round",
            plain(reason)
        )
    } else {
        let last_cycle = view.max_cycles.max(summary.cycle + 1) - 1;
        format!(
            "the {} stage, in cycle {} of 0 to {last_cycle}",
            summary.stage, summary.cycle
        )
    }
}

/// Prints the agents, the experiments and the constraints that a dry run has read.
pub fn print_roles(roles: &Roles, constraints: &[String]) -> io::Result<()> {
    let mut table = Table::new(["role", "model", "played by", "asks for", "timeout"]);
    let timeout = |millis: Option<u64>| millis.map(text::duration).unwrap_or_default();
    for (name, panel) in &roles.roles {
        for role in panel {
            let agent = match &role.agent {
                Agent::Command { run, .. } => run.to_string(),
                Agent::Endpoint(endpoint) => endpoint.url.clone(),
            };
            table.row([
                name.clone(),
                role.agent.model().unwrap_or_default().to_owned(),
                agent,
                role.spec.ask.to_string(),
                timeout(role.spec.timeout_ms),
            ]);
        }
    }
    for (stage, experiment) in Stage::ALL.iter().zip(roles.experiments.iter().flatten()) {
        table.row([
            format!("{stage}, {}", text::count(experiment.cells.count(), "cell")),
            String::new(),
            experiment.spec.run.to_string(),
            experiment.spec.ask.to_string(),
            timeout(experiment.spec.timeout_ms),
        ]);
    }
    table.print()?;
    if !roles.budget.is_unlimited() {
        outln!("budget: {}", roles.budget)?;
    }
    for constraint in constraints {
        outln!("constraint: {}", plain(constraint))?;
    }
    outln!("\nnothing was started")
}
