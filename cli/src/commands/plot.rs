//! `muster plot`: draws a metric's curves, with a line and a band for each group of cells.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use indexmap::IndexSet;
use muster_client::Client;
use muster_proto::api::{Counts, UnitState};
use muster_proto::receipt::Metric;
use muster_proto::views::Series;
use muster_proto::{Code, Refusal, text};
use serde_json::json;

use super::job_list::{JobArgs, Jobs};
use super::print_result;
use crate::show::plot::{self, Curve, FigureOptions, GroupCurves};
use crate::show::results::{
    Group, Results, Row, RowOptions, TableOptions, count_versions, each_run_once, trimmed,
};
use crate::show::{self, plain};
use crate::{CommandResult, Global};

/// Each cell takes a request, and its curve stays in memory.
const MOST_CELLS: usize = 5_000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster plot last --metric loss --by lr -o curves.svg
  muster plot j3,j7 --metric eval_loss --by job --log-y --smooth 0.9 --size 3.25x2.4in -o loss.svg

`rsvg-convert -f pdf -o curves.pdf curves.svg` makes a PDF of the figure.")]
pub struct Args {
    #[command(flatten)]
    jobs: JobArgs,
    /// The metric to draw [default: the plan's own, or the only one]
    #[arg(long)]
    metric: Option<String>,
    /// Draw a line for each value of these parameters, or of `job` [default: all that vary, but the seed]
    #[arg(long, value_delimiter = ',', value_parser = trimmed, value_name = "KEY,…")]
    by: Vec<String>,
    /// The SVG file to write
    #[arg(short, long, default_value = "curves.svg", value_name = "FILE")]
    output: PathBuf,
    /// Order the lines by this metric, lowest first
    #[arg(long, value_name = "METRIC")]
    sort: Option<String>,
    /// Highest first
    #[arg(long, requires = "sort")]
    desc: bool,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    figure: FigureOptions,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    check_extension(&args.output)?;
    args.figure.check()?;
    let client = global.connect()?;
    let jobs = args.jobs.find(&client)?;
    let rows = args.jobs.rows(&client, &jobs, args.rows.join)?;
    let table = TableOptions {
        by: args.by.clone(),
        sort: args.sort.clone(),
        desc: args.desc,
        ..TableOptions::default()
    };
    let mut choice = args.rows.clone();
    choice.name_jobs_by_id(&jobs.statuses, &rows)?;
    let mut results = Results::new(rows, jobs.are_several, &table, &choice, jobs.objective())?;
    let metric = choose_metric(args, &jobs, &results)?;
    keep_cells_that_may_have(&metric, &mut results)?;
    keep_matrices_with_curves(&client, &metric, &mut results)?;
    if args.rows.best.is_some() || args.sort.is_some() {
        show::notes(results.notes_on_ranking());
    }
    let by = keys(args, &results);
    let groups = results.best_of(results.groups_with_gaps(&by), Group::mean);
    let curves = fetch_groups(&client, &results, &groups, &metric, &args.figure)?;
    note_what_is_drawn(&results, &groups);
    show::notes(results.note_on_repeated_cells(&by));

    let cells: usize = curves.iter().map(|group| group.curves.len()).sum();
    let lines = plot::arrange(curves, args.sort.is_some(), &args.figure)?;
    let svg = plot::draw(&lines, &metric, &args.figure)?;
    let file = args.output.display().to_string();
    std::fs::write(&args.output, svg).with_context(|| format!("cannot write {file}"))?;
    let summary =
        json!({"file": file, "metric": metric, "by": by, "groups": lines.len(), "cells": cells});
    print_result(global, &summary, || {
        let (lines, cells) = (text::count(lines.len(), "line"), text::count(cells, "cell"));
        Ok(outln!("wrote {}: {lines} from {cells}", plain(&file))?)
    })
}

fn check_extension(file: &Path) -> Result<(), Refusal> {
    if file
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("svg"))
    {
        return Ok(());
    }
    Err(Refusal::bad_input(
        format!(
            "`plot` writes SVG, and {} does not end in .svg",
            file.display()
        ),
        "name a file such as curves.svg; `rsvg-convert -f pdf -o curves.pdf curves.svg` then makes a PDF, and `-f png` a PNG",
    ))
}

fn reported_metrics(results: &Results) -> IndexSet<&str> {
    let names = results.rows.iter().flat_map(|row| row.unit.metrics.keys());
    names.map(String::as_str).collect()
}

fn choose_metric(args: &Args, jobs: &Jobs, results: &Results) -> Result<String, Refusal> {
    let reported = reported_metrics(results);
    let only_one = reported.first().filter(|_| reported.len() == 1);
    let chosen = args.metric.clone().or(jobs.objective().map(|it| it.metric));
    chosen.or(only_one.map(|it| it.to_string())).ok_or_else(|| {
        Refusal::bad_input(
            "nothing says which metric to draw",
            format!(
                "add --metric; {}",
                text::suggest("--metric", reported.iter().copied())
            ),
        )
    })
}

/// A running cell has a curve before it has results.
fn keep_cells_that_may_have(metric: &str, results: &mut Results) -> Result<(), Refusal> {
    let remedy = text::suggest(metric, reported_metrics(results));
    if results.rows.is_empty() {
        return Err(Refusal::bad_input(
            "no cell meets the conditions of --where",
            "loosen them",
        ));
    }
    let may_have = |row: &Row| row.metric(metric).is_some() || row.unit.state == UnitState::Running;
    results.rows.retain(may_have);
    if results.rows.is_empty() {
        return Err(Refusal::bad_input(
            format!("no cell has reported `{metric}`"),
            remedy,
        ));
    }
    Ok(())
}

/// Leaves out a matrix whose cells report the metric once, as an evaluation does, if another has curves.
fn keep_matrices_with_curves(
    client: &Client,
    metric: &str,
    results: &mut Results,
) -> Result<(), Refusal> {
    let mut without_curves: IndexSet<String> = results
        .rows
        .iter()
        .map(|row| row.matrix().to_owned())
        .collect();
    let matrices = without_curves.len();
    if matrices == 1 {
        return Ok(());
    }
    let mut asked = HashMap::new();
    for row in &results.rows {
        let count = asked.entry(row.matrix()).or_insert(0);
        *count += 1;
        // A matrix with more cells than a plot takes is kept, and refused later.
        if without_curves.contains(row.matrix())
            && (*count > MOST_CELLS || fetch_series(client, row, metric)?.len() > 1)
        {
            without_curves.shift_remove(row.matrix());
        }
    }
    if (1..matrices).contains(&without_curves.len()) {
        results
            .rows
            .retain(|row| !without_curves.contains(row.matrix()));
        show::note(format!(
            "left out, since no cell has more than one point of `{metric}`: {}; name a matrix after the job to draw it alone",
            text::some_of(&without_curves, 5)
        ));
    }
    Ok(())
}

/// Returns the keys of --by, or else all that tell the cells apart other than by seed.
fn keys(args: &Args, results: &Results) -> Vec<String> {
    if !args.by.is_empty() {
        return args.by.clone();
    }
    let rows = Vec::from_iter(&results.rows);
    let has_several_jobs = rows.iter().any(|row| row.job != rows[0].job);
    let mut keys = Vec::from_iter(has_several_jobs.then(|| "job".to_owned()));
    keys.extend(results.varying_parameters(&rows));
    keys
}

/// Returns every point of a row's metric. In a joined row that may be a follower's, and named after it.
fn fetch_series(client: &Client, row: &Row, metric: &str) -> Result<Vec<(u64, Metric)>, Refusal> {
    for (job, unit) in row.units() {
        let mut prefix = format!("{}.", unit.split('.').next().unwrap_or_default());
        if job != row.job {
            prefix = format!("{job}.{prefix}");
        }
        let own_name = metric
            .strip_prefix(&prefix)
            .filter(|_| job != row.job || unit != row.unit.id);
        for name in [Some(metric), own_name].into_iter().flatten() {
            // The pool's own thinning keeps the extremes, which would bias a mean.
            let query = [
                ("metric", Some(name.to_owned())),
                ("points", Some(u32::MAX.to_string())),
            ];
            let path = format!("/jobs/{job}/units/{unit}/series");
            match client.get::<Series>(&path, &query) {
                Ok(mut series) if series.contains_key(name) => {
                    return Ok(series.swap_remove(name).unwrap_or_default());
                }
                // A follower that has not started has no attempt.
                Err(refusal) if !matches!(refusal.code, Code::NotFound | Code::WrongState) => {
                    return Err(refusal);
                }
                _ => {}
            }
        }
    }
    Ok(Vec::new())
}

/// Returns the groups that have something to draw.
fn fetch_groups(
    client: &Client,
    results: &Results,
    groups: &[Group<'_>],
    metric: &str,
    options: &FigureOptions,
) -> Result<Vec<GroupCurves>, Refusal> {
    let cells: usize = groups.iter().map(|group| group.rows.len()).sum();
    if cells > MOST_CELLS {
        return Err(Refusal::bad_input(
            format!("that is {cells} cells, and a plot takes up to {MOST_CELLS}"),
            "choose some with --where or --best",
        ));
    }
    let has_several_matrices = groups.iter().any(|group| group.unit != groups[0].unit);
    let mut all = Vec::new();
    for group in groups {
        let mut curves = Vec::new();
        for row in each_run_once(group.rows.iter().copied()) {
            curves.push(Curve::new(
                fetch_series(client, row, metric)?,
                options.treatment(),
            ));
        }
        let mut label = Vec::from_iter(has_several_matrices.then(|| group.unit.to_owned()));
        label.extend(
            group
                .params
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
        );
        if label.is_empty() && groups.len() > 1 {
            label.push("the other cells".to_owned());
        }
        all.push(GroupCurves {
            label: label.join(", "),
            params: group.params.clone(),
            curves,
            is_of_seeds: results.varying_parameters(&group.rows).is_empty(),
        });
    }
    note_what_is_left_out(&all);
    for group in &mut all {
        group.curves.retain(|curve| !curve.points.is_empty());
    }
    all.retain(|group| !group.curves.is_empty());
    if all.is_empty() {
        return Err(Refusal::wrong_state(
            format!("no cell has a curve of `{metric}` that can be drawn"),
            "a curve is of finite values that a unit prints or logs; those of metrics.json have none, and a logarithmic axis takes only those above 0",
        ));
    }
    Ok(all)
}

fn note_what_is_left_out(groups: &[GroupCurves]) {
    let curves = || groups.iter().flat_map(|group| &group.curves);
    let not_finite: usize = curves().map(|curve| curve.not_finite).sum();
    let not_positive: usize = curves().map(|curve| curve.not_positive).sum();
    let empty = curves().filter(|curve| curve.points.is_empty()).count();
    let counts = [
        (not_finite, "value", "not finite"),
        (not_positive, "value", "not above 0 on a logarithmic axis"),
        (empty, "cell", "without a point to draw"),
    ];
    for (count, noun, why) in counts.into_iter().filter(|(count, ..)| *count > 0) {
        show::note(format!("left out as {why}: {}", text::count(count, noun)));
    }
}

/// Warns if a band is over more than seeds, or a mean over cells that are not done.
fn note_what_is_drawn(results: &Results, groups: &[Group<'_>]) {
    let varying: IndexSet<String> = groups
        .iter()
        .flat_map(|it| results.varying_parameters(&it.rows))
        .collect();
    if !varying.is_empty() {
        show::note(format!(
            "the cells of a line differ in {}, not by seed alone; add that to --by, or fix it with --where",
            text::some_of(&varying, 5)
        ));
    }
    let mixes_code =
        |group: &Group<'_>| count_versions(group.rows.iter().map(|it| it.unit.snapshot)) > 1;
    if groups.iter().any(mixes_code) {
        show::note("the cells of a line come from different versions of the code");
    }
    let mut counts = Counts::default();
    for row in groups
        .iter()
        .flat_map(|group| each_run_once(group.rows.iter().copied()))
    {
        counts[row.unit.state] += 1;
    }
    if counts.done < counts.total() {
        show::note(format!("each cell is drawn as far as it came ({counts})"));
    }
}
