//! The arguments that name one or more jobs, and the fetching of those jobs' rows.

use muster_client::Client;
use muster_proto::api::JobStatus;
use muster_proto::plan::Objective;
use muster_proto::views::Node;
use muster_proto::{Code, JobId, Refusal};

use super::parse_id;
use crate::show;
use crate::show::results::{Leaders, Row};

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
    pub fn rows(&self, client: &Client, jobs: &Jobs, joins: bool) -> Result<Vec<Row>, Refusal> {
        // One job alone can be asked for the unit. Among several, or before a join, some may lack it.
        let is_simple = !jobs.are_several && !joins;
        let query = [("unit", self.unit.clone().filter(|_| is_simple))];
        let mut rows = Vec::new();
        let mut leaders = Leaders::default();
        for JobStatus { job, .. } in &jobs.statuses {
            rows.extend(Row::all_of(
                *job,
                client.get(&format!("/jobs/{job}/units"), &query)?,
            ));
            if joins {
                leaders.add(
                    *job,
                    &client.get::<Vec<Node>>(&format!("/jobs/{job}/graph"), &[])?,
                );
            }
        }
        if joins && leaders.is_empty() {
            show::note("there is nothing to join, since no unit has `each`");
        } else if joins {
            rows = leaders.join(rows);
        }
        if let Some(unit) = self.unit.as_ref().filter(|_| !is_simple) {
            let is_named = |id: &String| id == unit || id.split('.').next() == Some(unit);
            rows.retain(|row| is_named(&row.unit.id) || row.joined.iter().any(is_named));
            if rows.is_empty() {
                return Err(Refusal::not_found(
                    format!("there is no unit `{unit}` in {}", jobs.ids()),
                    "`muster units JOB` lists a job's units; several jobs are named as j3,j7",
                ));
            }
        }
        Ok(rows)
    }
}

/// Returns the job that the first pieces name, and how many pieces that takes. Ids and `last` go before names.
fn first_job(client: &Client, pieces: &[&str]) -> Result<(JobStatus, usize), Refusal> {
    let is_id = |piece: &&str| piece.trim() == "last" || piece.trim().parse::<JobId>().is_ok();
    if !pieces.iter().all(is_id) {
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
