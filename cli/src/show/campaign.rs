//! Prints what a campaign has found, and its tree of candidates.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use muster_client::Client;
use muster_engine::campaign::report::{self, findings, in_tree_order, indent};
use muster_proto::api::{JobState, JobStatus};
use muster_proto::campaign::State;
use muster_proto::campaign::view::{Node, View};
use muster_proto::disk;
use muster_proto::text::{self, figure};

use super::{Table, plain};

/// Prints a campaign's findings, what it waits for, and the commands to type next.
pub fn print(client: &Client, status: &JobStatus) -> anyhow::Result<()> {
    let view: View = client.get(&format!("/jobs/{}/campaign", status.job), &[])?;
    outln!()?;
    for line in findings(&view).iter().chain(&view.caveats) {
        outln!("{}", plain(line))?;
    }
    if let Some(campaign) = &status.campaign
        && let Some(why) = &campaign.blocked
    {
        outln!("blocked: {}", plain(why))?;
    }
    if !view.waits.is_empty() {
        for Node { row, .. } in &view.candidates {
            if row.state == State::Running
                && let Some(why) = &row.reason
            {
                outln!("{}: {}", row.key, plain(why))?;
            }
        }
    }
    if view.ended {
        match save_report(client, &view) {
            Ok(file) => outln!("report: {}", file.display())?,
            Err(error) => super::note(format!(
                "its report cannot be saved on this machine: {error}"
            )),
        }
    }
    Ok(outln!("\nnext: {}", next_commands(&view, status))?)
}

/// Returns the path of an ended campaign's report on this machine, and writes it if it is missing.
/// A cluster's reports lie in a folder of their own, since its jobs have the same ids as others.
fn save_report(client: &Client, view: &View) -> anyhow::Result<PathBuf> {
    let root = muster_client::home()?;
    let folder = if client.is_local() {
        muster_coordinator::home::reports(&root)
    } else {
        let key = client.pool_info()?.key.to_string();
        root.join("reports").join(format!("{key:.12}"))
    };
    let file = folder.join(format!("{}.md", view.job));
    let text = report::markdown(view);
    if !fs::read(&file).is_ok_and(|saved| saved == text.as_bytes()) {
        disk::private_folder(&folder)?;
        disk::write_durably(&file, text.as_bytes())?;
    }
    Ok(file)
}

fn next_commands(view: &View, status: &JobStatus) -> String {
    let job = status.job;
    if status.state == JobState::Cancelled {
        return format!("muster retry {job}");
    }
    if let Some(retry) = view.next.first()
        && retry.starts_with("muster retry")
    {
        return format!("{retry}; after mending its files, muster campaign rebaseline {job}");
    }
    if !view.waits.is_empty() {
        return view.waits.join("\n      ");
    }
    if status.state == JobState::Blocked {
        return format!("muster events {job} --attention; muster retry {job}");
    }
    let mut next =
        format!("muster campaign tree {job}; muster campaign report {job} -o report.html");
    if view.promotions > 0 {
        next += &format!("; muster campaign branch {job}");
    }
    next
}

/// Prints the tree of candidates with their scores, and then the lessons.
pub fn print_tree(view: &View) -> io::Result<()> {
    let names = &view.rules.secondary;
    let mut header = vec!["key", "state", &view.rules.metric];
    header.extend(names.iter().map(String::as_str));
    header.extend(["hypothesis", "reason"]);
    let mut table = Table::new(header);
    let mut add_row = |start: [String; 3], secondary: &BTreeMap<String, f64>, end: [String; 2]| {
        let values = names
            .iter()
            .map(|name| secondary.get(name).copied().map(figure).unwrap_or_default());
        table.row(start.into_iter().chain(values).chain(end));
    };
    let score = |value, segment| match view.segments.len() {
        1 => figure(value),
        _ => format!("{} (segment {segment})", figure(value)),
    };
    let baselines = view
        .segments
        .iter()
        .enumerate()
        .filter_map(|(index, segment)| Some(score(segment.scores.as_ref()?.baseline, index)));
    if let Some(newest) = view.segments.last() {
        add_row(
            ["0".to_owned(), String::new(), text::some_of(baselines, 3)],
            &newest.secondary,
            ["the baseline".to_owned(), String::new()],
        );
    }
    for node in in_tree_order(view) {
        let row = &node.row;
        let mut state = row.state.to_string();
        if node.closed && row.state != State::Pruned {
            state += " (exhausted)";
        }
        add_row(
            [
                format!("{}{}", indent(node), row.key),
                state,
                row.score
                    .map(|value| score(value, node.segment))
                    .unwrap_or_default(),
            ],
            &node.secondary,
            [
                text::clip(&node.hypothesis, 60),
                text::clip(row.reason.as_deref().unwrap_or_default(), 90),
            ],
        );
    }
    table.print()?;
    if !view.lessons.is_empty() {
        outln!("\nlessons, newest first:")?;
    }
    for lesson in &view.lessons {
        outln!("  {}", plain(lesson))?;
    }
    Ok(())
}
