//! `muster campaign report`: says what a campaign has found.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Context;
use muster_proto::campaign::State;
use muster_proto::campaign::view::View;
use muster_proto::plan::Goal;
use muster_proto::text::figure;

use crate::commands::{self, Job, answer};
use crate::show::{self, campaign, for_markdown};
use crate::{Global, Outcome};

const PLOT_ROWS: usize = 12;
const PLOT_COLUMNS: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: Job,
    /// HTML if it ends in .html, and else Markdown [default: Markdown on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// The newest segment's scores in order. The worst are drawn on the edge, so that they do not flatten the rest.
fn plot(view: &View) -> Option<String> {
    let (at, segment) = view.segments.iter().enumerate().next_back()?;
    let baseline = segment.scores.as_ref()?.baseline;
    let sigma = segment.sigma.unwrap_or_default();
    let sign = if view.rules.goal == Goal::Minimize {
        -1.0
    } else {
        1.0
    };
    let scored: Vec<_> = view
        .candidates
        .iter()
        .filter(|it| it.segment == at)
        .filter_map(|it| Some((it.row.score? * sign, it.row.state)))
        .collect();
    let best = scored
        .iter()
        .map(|it| it.0)
        .fold(baseline * sign + sigma, f64::max);
    let worst = scored
        .iter()
        .map(|it| it.0)
        .fold(baseline * sign - sigma, f64::min)
        .max(baseline * sign - (best - baseline * sign).max(3.0 * sigma));
    let row = |value: f64| {
        (((best - value) / (best - worst) * (PLOT_ROWS - 1) as f64).round() as usize)
            .min(PLOT_ROWS - 1)
    };
    let step = (PLOT_COLUMNS as f64 / scored.len() as f64).min(2.0);
    let mut grid = vec![vec![' '; (scored.len() as f64 * step) as usize + 1]; PLOT_ROWS];
    grid[row(baseline * sign + sigma)..=row(baseline * sign - sigma)]
        .iter_mut()
        .for_each(|line| line.fill('-'));
    for (number, (value, state)) in scored.iter().enumerate() {
        let cell = &mut grid[row(*value)][(number as f64 * step) as usize];
        *cell = match state {
            State::Promoted => '#',
            State::Kept if *cell != '#' => '+',
            _ if "#+".contains(*cell) => *cell,
            _ => 'o',
        };
    }
    let label = |at: usize| {
        show::number(sign * (best - (best - worst) * at as f64 / (PLOT_ROWS - 1) as f64))
    };
    let lines: String = grid
        .iter()
        .enumerate()
        .map(|(at, line)| {
            format!(
                "{:>10} | {}\n",
                label(at),
                String::from_iter(line).trim_end()
            )
        })
        .collect();
    (best > worst && !scored.is_empty()).then(|| format!("```\n{lines}```\n\nCandidates in order, better upwards: `#` promoted, `+` kept, `o` not kept. The band is the baseline ± σ.\n"))
}

fn write(view: &View) -> String {
    let list = |items: &mut dyn Iterator<Item = String>| {
        items
            .map(|item| format!("- {}\n", for_markdown(&item)))
            .collect::<String>()
    };
    let mut out = format!(
        "# {} ({})\n\n{}",
        for_markdown(&view.name),
        view.job,
        list(&mut campaign::findings(view).into_iter())
    );
    let mut section = |title: &str, body: String| {
        _ = (!body.is_empty()).then(|| write!(out, "\n## {title}\n\n{body}"))
    };
    section(
        "What this does not show",
        list(&mut view.caveats.iter().cloned()),
    );
    section("Progress", plot(view).unwrap_or_default());
    let change = |key: &String| {
        Some(format!(
            "{key}: {}",
            view.candidates
                .iter()
                .find(|it| it.row.key == *key)?
                .hypothesis
        ))
    };
    section(
        "The trunk's changes",
        list(&mut view.trunk.iter().filter_map(|it| change(it.key.as_ref()?))),
    );
    let node = |(depth, it): (usize, &muster_proto::campaign::view::Node)| {
        let score = it
            .row
            .score
            .map_or(String::new(), |score| format!(", {}", figure(score)));
        format!(
            "{}- **{}** ({}{score}) {}\n",
            "  ".repeat(depth),
            it.row.key,
            it.row.state,
            for_markdown(&it.hypothesis)
        )
    };
    section(
        "The tree",
        campaign::in_tree_order(view)
            .into_iter()
            .map(node)
            .collect(),
    );
    section(
        "Verdicts",
        list(&mut view.verdicts.iter().map(ToString::to_string)),
    );
    section("Cost", format!("{}.\n", campaign::cost(view)));
    out
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = global.connect()?;
    let view = super::view(&client, &args.of)?;
    let Some(file) = &args.output else {
        return answer(global, &view, || Ok(say!("{}", write(&view).trim_end())?));
    };
    if file
        .extension()
        .is_some_and(|it| it == "html" || it == "htm")
    {
        return commands::report::write(
            global,
            &client,
            view.job,
            Some(file.clone()),
            commands::report::DETAILS,
        );
    }
    show::check_replaceable(file)?;
    std::fs::write(file, write(&view))
        .with_context(|| format!("cannot write {}", file.display()))?;
    answer(
        global,
        &serde_json::json!({"job": view.job, "file": file.to_string_lossy()}),
        || Ok(say!("{}", file.display())?),
    )
}
