//! `muster campaign report`: says what a campaign has found.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Context;
use muster_proto::campaign::State;
use muster_proto::campaign::view::View;
use muster_proto::plan::Goal;
use muster_proto::text::figure;

use crate::commands::{self, Job, print_result};
use crate::show::{self, campaign, for_markdown};
use crate::{CommandResult, Global};

const PLOT_ROWS: usize = 12;
const PLOT_COLUMNS: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// HTML if it ends in .html, and else Markdown [default: Markdown on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// A candidate in the plot. Its height is its score, negated if lower is better.
struct Point {
    height: f64,
    state: State,
}

/// The range of heights that the plot shows.
struct Axis {
    top: f64,
    bottom: f64,
}

impl Axis {
    /// The worst points are drawn on the edge, so that they do not flatten the rest.
    fn covering(points: &[Point], baseline: f64, sigma: f64) -> Axis {
        let heights = || points.iter().map(|point| point.height);
        let top = heights().fold(baseline + sigma, f64::max);
        let lowest = heights().fold(baseline - sigma, f64::min);
        let bottom = lowest.max(baseline - (top - baseline).max(3.0 * sigma));
        Axis { top, bottom }
    }

    fn row_of(&self, height: f64) -> usize {
        let share = (self.top - height) / (self.top - self.bottom);
        ((share * (PLOT_ROWS - 1) as f64).round() as usize).min(PLOT_ROWS - 1)
    }

    fn height_of(&self, row: usize) -> f64 {
        self.top - (self.top - self.bottom) * row as f64 / (PLOT_ROWS - 1) as f64
    }
}

/// Draws the scores of the newest segment's candidates in their order, as text.
fn plot(view: &View) -> Option<String> {
    let (index, segment) = view.segments.iter().enumerate().next_back()?;
    let sign = if view.rules.goal == Goal::Minimize {
        -1.0
    } else {
        1.0
    };
    let baseline = segment.scores.as_ref()?.baseline * sign;
    let sigma = segment.sigma.unwrap_or_default();
    let points: Vec<Point> = view
        .candidates
        .iter()
        .filter(|node| node.segment == index)
        .filter_map(|node| {
            Some(Point {
                height: node.row.score? * sign,
                state: node.row.state,
            })
        })
        .collect();
    let axis = Axis::covering(&points, baseline, sigma);
    let has_range = axis.top > axis.bottom;
    if points.is_empty() || !has_range {
        return None;
    }
    let band = axis.row_of(baseline + sigma)..=axis.row_of(baseline - sigma);
    let mut lines = String::new();
    for (row, line) in draw(&points, &axis, band).iter().enumerate() {
        let label = show::number(sign * axis.height_of(row));
        lines += &format!("{label:>10} | {}\n", String::from_iter(line).trim_end());
    }
    Some(format!(
        "```\n{lines}```\n\nCandidates in order, better upwards: `#` promoted, `+` kept, `o` not kept. The band is the baseline ± σ.\n"
    ))
}

/// Returns the plot's rows of characters. Where points share a place, the one that came furthest is shown.
fn draw(points: &[Point], axis: &Axis, band: RangeInclusive<usize>) -> Vec<Vec<char>> {
    let step = (PLOT_COLUMNS as f64 / points.len() as f64).min(2.0);
    let columns = (points.len() as f64 * step) as usize + 1;
    let mut grid = vec![vec![' '; columns]; PLOT_ROWS];
    for line in &mut grid[band] {
        line.fill('-');
    }
    for (number, point) in points.iter().enumerate() {
        let cell = &mut grid[axis.row_of(point.height)][(number as f64 * step) as usize];
        *cell = match point.state {
            State::Promoted => '#',
            State::Kept if *cell != '#' => '+',
            _ if "#+".contains(*cell) => *cell,
            _ => 'o',
        };
    }
    grid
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
    for node in campaign::in_tree_order(view) {
        let row = &node.row;
        let indent = campaign::indent(node);
        let score = row
            .score
            .map_or(String::new(), |score| format!(", {}", figure(score)));
        let hypothesis = for_markdown(&node.hypothesis);
        tree += &format!(
            "{indent}- **{}** ({}{score}) {hypothesis}\n",
            row.key, row.state
        );
    }
    tree
}

fn markdown(view: &View) -> String {
    let findings = bullet_list(campaign::findings(view));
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
        ("Verdicts", bullet_list(&view.verdicts)),
        ("Cost", format!("{}.\n", campaign::cost(view))),
    ];
    for (title, body) in sections {
        if !body.is_empty() {
            report += &format!("\n## {title}\n\n{body}");
        }
    }
    report
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let view = super::fetch_view(&client, &args.job)?;
    let Some(file) = &args.output else {
        return print_result(global, &view, || {
            Ok(outln!("{}", markdown(&view).trim_end())?)
        });
    };
    if file
        .extension()
        .is_some_and(|extension| extension == "html" || extension == "htm")
    {
        return commands::report::write(
            global,
            &client,
            view.job,
            Some(file.clone()),
            commands::report::DEFAULT_DETAILS,
        );
    }
    show::check_replaceable(file)?;
    std::fs::write(file, markdown(&view))
        .with_context(|| format!("cannot write {}", file.display()))?;
    print_result(
        global,
        &serde_json::json!({"job": view.job, "file": file.to_string_lossy()}),
        || Ok(outln!("{}", file.display())?),
    )
}
