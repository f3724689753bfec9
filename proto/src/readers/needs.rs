//! Reads the needs of a plan file that name units of other jobs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::document::Node;
use crate::formats::ids::{is_name, parse_name};
use crate::formats::plan::{Outline, Plan, split_need};

/// Returns `text` if it names a unit or a matrix: `train` of the plan's own job, or `j3/train` or `j3/train.0` of another.
pub(super) fn parse_need(text: &str) -> Result<String, String> {
    match split_need(text) {
        None => parse_name(text),
        Some((job, unit)) if !job.is_empty() && unit.splitn(2, '.').all(is_name) => {
            Ok(text.to_owned())
        }
        Some(_) => Err(format!(
            "`{text}` names no unit of another job: write JOB/UNIT, as in j3/train or j3/train.0"
        )),
    }
}

/// Returns the needs in a plan file that name a job. Their outlines go into [`super::Options::other_jobs`].
pub fn needs_in_other_jobs(root: &Node) -> BTreeSet<String> {
    let units = root.get("units").map_or(&[][..], Node::items);
    let entries = units.iter().chain(root.get("defaults"));
    let fields = entries.flat_map(|entry| [entry.get("needs"), entry.get("each")]);
    let needs = fields
        .flatten()
        .flat_map(Node::items)
        .filter_map(Node::as_text);
    needs
        .filter(|need| split_need(need).is_some())
        .filter_map(|need| parse_need(need).ok())
        .collect()
}

/// Gives the plan's needs in other jobs the ids of their outlines, and makes those outlines its imports.
pub(super) fn import(plan: &mut Plan, outlines: &BTreeMap<String, Outline>) {
    let mut imports = BTreeMap::new();
    for block in &mut plan.units {
        for need in block.needs.iter_mut().chain(&mut block.each) {
            let Some(outline) = outlines.get(need) else {
                continue;
            };
            need.clone_from(&outline.id);
            if split_need(need).is_some() {
                imports.insert(&outline.id, outline);
            }
        }
        let mut seen = HashSet::new();
        block.needs.retain(|need| seen.insert(need.clone()));
    }
    plan.imports = imports.into_values().cloned().collect();
}
