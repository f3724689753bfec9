//! Looks up the units of other jobs that a plan file names in `needs` and `each`.

use std::collections::BTreeMap;

use muster_client::Client;
use muster_proto::plan::document::Node;
use muster_proto::plan::{self, Outline};
use muster_proto::{JobId, Refusal, features};

use crate::{Global, show, submission};

/// Returns the outline of each need in another job, by the text with which the plan names it. The outline's id has
/// that job's id. For a need in `own_job` itself it has no job.
pub fn look_up(
    global: &Global,
    root: &Node,
    own_job: Option<JobId>,
) -> anyhow::Result<BTreeMap<String, Outline>> {
    let mut outlines = BTreeMap::new();
    let needs = plan::needs_in_other_jobs(root);
    // A plan that needs no other job can be checked without a pool.
    if needs.is_empty() {
        return Ok(outlines);
    }
    let client = global.connect()?;
    submission::check_features(&client, [features::NEEDS_OTHER_JOBS])?;
    for need in needs {
        let outline = outline_of(&client, &need, own_job).map_err(|refusal| {
            let message = format!("the plan needs `{need}`, but {}", refusal.message);
            Refusal::new(refusal.code, message, refusal.remedy)
        })?;
        outlines.insert(need, outline);
    }
    Ok(outlines)
}

/// Adds to the refusal of a need that is no unit of the plan how another job's unit is named.
pub fn with_hint(root: &Node, mut refusal: Refusal) -> Refusal {
    let units = root.get("units").map_or(&[][..], Node::items);
    let is_unit = |name: &str| {
        units
            .iter()
            .any(|unit| unit.get("id").and_then(Node::as_text) == Some(name))
    };
    let entries = units.iter().chain(root.get("defaults"));
    let fields = entries.flat_map(|entry| [entry.get("needs"), entry.get("each")]);
    let mut needs = fields
        .flatten()
        .flat_map(Node::items)
        .filter_map(Node::as_text);
    let is_refused = |need: &&str| {
        !need.contains('/') && refusal.message.contains(&format!("`{need}`")) && !is_unit(need)
    };
    if let Some(need) = needs.find(is_refused)
        && !refusal.remedy.starts_with("did you mean")
    {
        refusal.remedy +=
            &format!("; if `{need}` is a job, name one of its units, as in `{need}/train`");
    }
    refusal
}

fn outline_of(client: &Client, need: &str, own_job: Option<JobId>) -> Result<Outline, Refusal> {
    let (named, unit) = plan::split_need(need).unwrap_or_default();
    let job = client.status(named)?.job;
    let mut outline: Outline = client.get(&format!("/jobs/{job}/units/{unit}/outline"), &[])?;
    if named.parse() != Ok(job) {
        show::note(format!("`{need}` is {job}/{unit}"));
    }
    if Some(job) == own_job {
        outline.id = unit.to_owned();
    }
    Ok(outline)
}
