//! Draws the final report's figures as SVG: one for each metric, with a row for each run.
//!
//! A row shows each cell, their mean with its interval, and the thresholds under which the run was made.

use muster_proto::study::{FIGURES, RunStatus};
use muster_proto::text;

use super::measurements::{Estimate, MeasuredRun};
use crate::svg::{label, line, round_step};

const MAX_FIGURES: usize = 8;
/// The most runs in a figure. The newest are drawn.
const MAX_ROWS: usize = 20;
/// The most cells that are drawn for a run.
const MAX_DOTS: usize = 200;

const WIDTH: f64 = 720.0;
const PLOT_LEFT: f64 = 250.0;
const PLOT_RIGHT: f64 = 690.0;
const PLOT_TOP: f64 = 40.0;
const ROW_HEIGHT: f64 = 40.0;
const CELL_COLOUR: &str = "#8a94a0";
const MEAN_COLOUR: &str = "#1f5fa8";
const THRESHOLD_COLOUR: &str = "#c2410c";

/// A figure of one metric.
pub struct Figure {
    pub metric: String,
    /// Its file in the project's folder.
    pub path: String,
    pub svg: String,
}

/// What is drawn of one run.
struct Row {
    label: String,
    estimate: Estimate,
    thresholds: Vec<f64>,
}

/// The horizontal axis, which runs from one round number to another.
struct Axis {
    low: f64,
    step: f64,
    steps: u32,
}

impl Axis {
    /// Returns an axis that covers all that the rows show.
    fn covering(rows: &[Row]) -> Axis {
        let mut least = f64::INFINITY;
        let mut most = f64::NEG_INFINITY;
        for row in rows {
            let ends = row
                .estimate
                .interval
                .iter()
                .flat_map(|(low, high)| [low, high]);
            for &value in row
                .estimate
                .values
                .iter()
                .chain(&row.thresholds)
                .chain(ends)
            {
                least = least.min(value);
                most = most.max(value);
            }
        }
        // Labels have six digits, so a narrower axis would repeat them. Equal values need some width too.
        let span = (most - least).max(most.abs() * 1e-3);
        let span = if span > 0.0 { span } else { 1.0 };
        let step = round_step(span, 5.0);
        let low = ((least - span / 20.0) / step).floor();
        let high = ((most + span / 20.0) / step).ceil();
        Axis {
            low: low * step,
            step,
            steps: ((high - low) as u32).clamp(1, 10),
        }
    }

    fn x(&self, value: f64) -> f64 {
        let share = (value - self.low) / (self.step * f64::from(self.steps));
        PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT)
    }
}

fn dot(x: f64, y: f64, radius: u32, colour: &str) -> String {
    format!("<circle cx='{x:.1}' cy='{y:.1}' r='{radius}' fill='{colour}'/>\n")
}

fn draw_row(row: &Row, axis: &Axis, y: f64) -> String {
    let mut svg = label(PLOT_LEFT - 12.0, y + 4.0, "text-anchor='end'", &row.label);
    for &threshold in &row.thresholds {
        let x = axis.x(threshold);
        svg += &line((x, y - 16.0), (x, y + 16.0), THRESHOLD_COLOUR, 2);
    }
    for &value in row.estimate.values.iter().take(MAX_DOTS) {
        svg += &dot(axis.x(value), y - 7.0, 3, CELL_COLOUR);
    }
    if let Some((low, high)) = row.estimate.interval {
        svg += &line(
            (axis.x(low), y + 5.0),
            (axis.x(high), y + 5.0),
            MEAN_COLOUR,
            2,
        );
    }
    svg + &dot(axis.x(row.estimate.mean), y + 5.0, 5, MEAN_COLOUR)
}

fn draw_legend(y: f64, rows: &[Row]) -> String {
    let x = PLOT_LEFT;
    let (interval, caption) = if rows.iter().any(|row| row.estimate.interval.is_some()) {
        (
            line((x + 60.0, y), (x + 90.0, y), MEAN_COLOUR, 2),
            "mean, with its 95% interval",
        )
    } else {
        (String::new(), "mean")
    };
    [
        dot(x, y, 3, CELL_COLOUR),
        label(x + 10.0, y + 4.0, "", "cell"),
        interval,
        dot(x + 75.0, y, 5, MEAN_COLOUR),
        label(x + 98.0, y + 4.0, "", caption),
        line(
            (x + 295.0, y - 8.0),
            (x + 295.0, y + 8.0),
            THRESHOLD_COLOUR,
            2,
        ),
        label(x + 305.0, y + 4.0, "", "threshold"),
    ]
    .concat()
}

fn draw(metric: &str, rows: &[Row]) -> String {
    let axis = Axis::covering(rows);
    let bottom = PLOT_TOP + ROW_HEIGHT * rows.len() as f64;
    let height = bottom + 60.0;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' \
         font-family='sans-serif' font-size='12' fill='#1f2933'>\n<rect width='100%' height='100%' fill='white'/>\n"
    );
    svg += &label(
        PLOT_LEFT,
        24.0,
        "font-size='14' font-weight='bold'",
        &text::clip(metric, 50),
    );
    for tick in 0..=axis.steps {
        // Rounding to a whole number of steps keeps a tick at zero from being written as 1e-17.
        let value = ((axis.low / axis.step).round() + f64::from(tick)) * axis.step;
        let x = axis.x(value);
        svg += &line((x, PLOT_TOP), (x, bottom), "#e1e5ea", 1);
        svg += &label(
            x,
            bottom + 16.0,
            "text-anchor='middle'",
            &text::figure(value),
        );
    }
    for (row, position) in rows.iter().zip(0_u32..) {
        svg += &draw_row(
            row,
            &axis,
            PLOT_TOP + ROW_HEIGHT * (f64::from(position) + 0.5),
        );
    }
    svg + &draw_legend(bottom + 42.0, rows) + "</svg>\n"
}

fn row_of(run: &MeasuredRun, metric: &str) -> Option<Row> {
    let criteria = run.run.criteria.iter().map(|it| &it.criterion);
    Some(Row {
        label: format!("run {}: {}", run.number, text::clip(&run.run.step, 26)),
        estimate: run.estimate(metric)?,
        thresholds: criteria
            .filter(|it| it.metric == metric)
            .map(|it| it.threshold)
            .collect(),
    })
}

/// Draws the metrics that any run had a criterion for, or the last run's first metrics if none had.
pub fn draw_all(runs: &[MeasuredRun]) -> Vec<Figure> {
    let clean: Vec<&MeasuredRun> = runs
        .iter()
        .filter(|it| it.run.status != RunStatus::Crashed)
        .collect();
    let drawn = &clean[clean.len().saturating_sub(MAX_ROWS)..];
    let mut metrics: indexmap::IndexSet<&str> = drawn
        .iter()
        .rev()
        .flat_map(|it| &it.run.criteria)
        .map(|it| it.criterion.metric.as_str())
        .collect();
    if metrics.is_empty()
        && let Some(last) = drawn.last()
    {
        metrics.extend(last.metric_names(MAX_FIGURES));
    }
    let mut figures = Vec::new();
    for metric in metrics.into_iter().take(MAX_FIGURES) {
        let rows: Vec<Row> = drawn.iter().filter_map(|run| row_of(run, metric)).collect();
        if !rows.is_empty() {
            figures.push(Figure {
                metric: metric.to_owned(),
                path: format!("{FIGURES}/figure-{}.svg", figures.len() + 1),
                svg: draw(metric, &rows),
            });
        }
    }
    figures
}
