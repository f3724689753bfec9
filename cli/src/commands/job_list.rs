//! The arguments that name one or more jobs, and the fetching of those jobs' rows.

use std::collections::HashMap;

use muster_client::{Client, response};
use muster_proto::api::{JobStatus, StoredReceipt, UnitRow};
use muster_proto::ledger::Event;
use muster_proto::plan::{Objective, Plan, imported_need};
use muster_proto::views::Node;
use muster_proto::{Code, Refusal};

use super::{job_names, parse_id};
use crate::show;
use crate::show::results::{Leaders, Row, count_versions};

/// The arguments that name jobs, and perhaps some of their units.
#[derive(clap::Args)]
pub struct JobArgs {
    /// A job's id or name, or `last`; or several with commas between them
    #[arg(value_name = "JOBS")]
    jobs: String,
    /// Only this unit, or the cells of this matrix
    #[arg(value_parser = parse_id)]
    unit: Option<String>,
}

/// The jobs that were named, each once.
pub struct Jobs {
    pub statuses: Vec<JobStatus>,
    /// Whether several were named, even if they turned out to be one. The output's shape depends on it.
    pub are_several: bool,
}

impl JobArgs {
    /// Finds the jobs. A name may itself hold commas, so the longest run of pieces that names a job is taken.
    pub fn find(&self, client: &Client) -> Result<Jobs, Refusal> {
        let pieces: Vec<&str> = self.jobs.split(',').collect();
        let mut rest = &pieces[..];
        let mut found = Vec::new();
        while let Some(first) = rest.first() {
            if first.trim().is_empty() && pieces.len() > 1 {
                rest = &rest[1..];
                continue;
            }
            let (status, used) = first_job(client, rest)?;
            job_names::note_if_shared(client, rest[..used].join(",").trim());
            found.push(status);
            rest = &rest[used..];
        }
        if found.is_empty() {
            return Err(Refusal::bad_input(
                "no job is named",
                "name some, as in j3,j7",
            ));
        }
        let are_several = found.len() > 1;
        let mut seen = std::collections::HashSet::new();
        found.retain(|status| seen.insert(status.job));
        Ok(Jobs {
            statuses: found,
            are_several,
        })
    }

    /// Returns the rows of the jobs, with each cell's followers joined to it if `joins`.
    pub fn rows(&self, client: &Client, jobs: &Jobs, joins: bool) -> anyhow::Result<Vec<Row>> {
        // One job alone can be asked for the unit. Among several, or before a join, some may lack it.
        let is_simple = !jobs.are_several && !joins;
        let query = [("unit", self.unit.clone().filter(|_| is_simple))];
        let mut rows = Vec::new();
        let mut leaders = Leaders::default();
        for status in &jobs.statuses {
            let units: Vec<UnitRow> = client
                .get(&format!("/jobs/{}/units", status.job), &query)
                .map_err(|refusal| self.with_hint_at_commas(client, jobs, refusal))?;
            rows.extend(Row::all_with_search(status, units));
            if joins {
                add_leaders(client, status, jobs, &mut leaders)?;
            }
        }
        name_code_that_ran(client, jobs, &mut rows)?;
        if joins && leaders.is_empty() {
            show::note(
                "there is nothing to join, since no unit follows another of these jobs with `each`",
            );
        } else if joins {
            rows = leaders.join(rows);
        }
        if let Some(unit) = self.unit.as_deref().filter(|_| !is_simple) {
            let is_named = |id: &str| id == unit || id.split('.').next() == Some(unit);
            rows.retain(|row| row.units().any(|(_, id)| is_named(id)));
            if rows.is_empty() {
                let refusal = Refusal::not_found(
                    format!("there is no unit `{unit}` in {}", jobs.ids()),
                    "`muster units JOB` lists a job's units; several jobs are named as j3,j7",
                );
                return Err(self.with_hint_at_commas(client, jobs, refusal).into());
            }
        }
        Ok(rows)
    }

    /// Changes the remedy for an unknown unit if that unit's name is a job's.
    fn with_hint_at_commas(&self, client: &Client, jobs: &Jobs, mut refusal: Refusal) -> Refusal {
        if let Some(unit) = &self.unit
            && refusal.code == Code::NotFound
            && client.status(unit).is_ok()
        {
            let typed = if jobs.are_several {
                jobs.ids()
            } else {
                self.jobs.clone()
            };
            let both = muster_proto::text::shell_word(&format!("{typed},{unit}"));
            refusal.remedy =
                format!("`{unit}` is a job, and jobs take commas between them: {both}");
        }
        refusal
    }
}

/// Records what each matrix of `job` follows, as far as that is in one of `jobs`.
fn add_leaders(
    client: &Client,
    status: &JobStatus,
    jobs: &Jobs,
    leaders: &mut Leaders,
) -> anyhow::Result<()> {
    let job = status.job;
    leaders.add(
        job,
        &client.get::<Vec<Node>>(&format!("/jobs/{job}/graph"), &[])?,
    );
    if status.is_steered() {
        return Ok(());
    }
    // A graph ends at its job's edge, so only the plans say what is followed beyond it.
    let events = client.events(Some(job), 0)?;
    let plans = response::ledger_entries(&events).filter_map(|entry| match entry.event {
        Event::JobSubmitted { plan, .. } | Event::UnitsAdded { plan, .. } => Some(plan.hash),
        _ => None,
    });
    for plan in client.blobs(plans) {
        let plan: Plan = serde_json::from_slice(&plan?)?;
        for block in &plan.units {
            let Some((other, name)) = block.each.as_deref().and_then(imported_need) else {
                continue;
            };
            if jobs.statuses.iter().any(|status| status.job == other) {
                leaders.follow((job, &block.id), (other, name));
            } else {
                show::note(format!(
                    "{job}/{} follows {other}/{name}; name both jobs to join them, as in {other},{}",
                    block.id,
                    jobs.ids()
                ));
            }
        }
    }
    Ok(())
}

/// Gives each reused row the snapshot of its receipt, if the table will name snapshots. The pool lists the job's own.
fn name_code_that_ran(client: &Client, jobs: &Jobs, rows: &mut [Row]) -> Result<(), Refusal> {
    if count_versions(rows.iter().map(|row| row.unit.snapshot)) < 2 {
        return Ok(());
    }
    for JobStatus { job, .. } in &jobs.statuses {
        let is_reused = |row: &&mut Row| {
            let reason = row.unit.reason.as_deref().unwrap_or_default();
            row.job == *job && reason.starts_with("reused from ")
        };
        let reused = Vec::from_iter(rows.iter_mut().filter(is_reused));
        if reused.is_empty() {
            continue;
        }
        let receipts: Vec<StoredReceipt> = client.get(&format!("/jobs/{job}/receipts"), &[])?;
        let snapshots: HashMap<u64, _> = receipts
            .iter()
            .map(|it| (it.event, it.receipt.snapshot))
            .collect();
        for row in reused {
            if let Some(snapshot) = row.unit.receipt.and_then(|event| snapshots.get(&event)) {
                row.unit.snapshot = *snapshot;
            }
        }
    }
    Ok(())
}

/// Returns the job that the first pieces name, and how many pieces that takes. Ids and `last` go before names.
fn first_job(client: &Client, pieces: &[&str]) -> Result<(JobStatus, usize), Refusal> {
    if !pieces.iter().all(|piece| job_names::is_id(piece.trim())) {
        for used in (2..=pieces.len()).rev() {
            match client.status(pieces[..used].join(",").trim()) {
                Err(refusal) if matches!(refusal.code, Code::NotFound | Code::BadInput) => {}
                found => return Ok((found?, used)),
            }
        }
    }
    Ok((client.status(pieces[0].trim())?, 1))
}

impl Jobs {
    /// Returns the jobs as they can be typed, as in `j3,j7`.
    pub fn ids(&self) -> String {
        Vec::from_iter(self.statuses.iter().map(|status| status.job.to_string())).join(",")
    }

    /// Returns the metric that ranks the cells, unless the plans that have one disagree.
    pub fn objective(&self) -> Option<Objective> {
        let mut objectives = self.statuses.iter().filter_map(|it| it.objective.as_ref());
        let first = objectives.next()?;
        objectives
            .all(|other| other == first)
            .then(|| first.clone())
    }
}
