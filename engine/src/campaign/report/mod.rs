//! Writes a campaign's result as Markdown, for `campaign report` and for the file that its end leaves.

mod findings;
mod plot;

use std::collections::BTreeMap;

use muster_proto::campaign::view::{Node, View};
use muster_proto::text::{figure, for_markdown};

pub use findings::{findings, spending};
use plot::plot;

/// Returns a phrase such as `params 1200, seconds 3.5`.
pub fn named_values(values: &BTreeMap<String, f64>) -> String {
    let phrases: Vec<String> = values
        .iter()
        .map(|(name, value)| format!("{name} {}", figure(*value)))
        .collect();
    phrases.join(", ")
}

/// Returns the candidates with each one's children directly after it.
pub fn in_tree_order(view: &View) -> Vec<&Node> {
    let mut nodes: Vec<&Node> = view.candidates.iter().collect();
    nodes.sort_by_cached_key(|node| {
        let numbers = node
            .row
            .key
            .split('.')
            .map(|part| part.parse().unwrap_or(0));
        numbers.collect::<Vec<u32>>()
    });
    nodes
}

/// Returns the spaces that show how deep in the tree a candidate lies.
pub fn indent(node: &Node) -> String {
    "  ".repeat(node.row.key.matches('.').count())
}

fn bullet_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| format!("- {}\n", for_markdown(&item.to_string())))
        .collect()
}

fn trunk_changes(view: &View) -> String {
    bullet_list(view.trunk.iter().filter_map(|commit| {
        let key = commit.key.as_ref()?;
        let node = view.candidates.iter().find(|node| node.row.key == *key)?;
        Some(format!("{key}: {}", node.hypothesis))
    }))
}

fn tree(view: &View) -> String {
    let mut tree = String::new();
    for node in in_tree_order(view) {
        let row = &node.row;
        let indent = indent(node);
        let mut score = row
            .score
            .map_or(String::new(), |score| format!(", {}", figure(score)));
        if !node.secondary.is_empty() {
            score += &format!(", {}", for_markdown(&named_values(&node.secondary)));
        }
        let hypothesis = for_markdown(&node.hypothesis);
        tree += &format!(
            "{indent}- **{}** ({}{score}) {hypothesis}\n",
            row.key, row.state
        );
    }
    tree
}

/// Returns the whole report.
pub fn markdown(view: &View) -> String {
    let findings = bullet_list(findings(view));
    let mut report = format!(
        "# {} ({})\n\n{findings}",
        for_markdown(&view.name),
        view.job
    );
    let sections = [
        ("What this does not show", bullet_list(&view.caveats)),
        ("Progress", plot(view).unwrap_or_default()),
        ("The trunk's changes", trunk_changes(view)),
        ("The tree", tree(view)),
        ("Lessons, newest first", bullet_list(&view.lessons)),
        ("Verdicts", bullet_list(&view.verdicts)),
        ("Cost", format!("{}.\n", findings::cost(view))),
    ];
    for (title, body) in sections {
        if !body.is_empty() {
            report += &format!("\n## {title}\n\n{body}");
        }
    }
    report
}
