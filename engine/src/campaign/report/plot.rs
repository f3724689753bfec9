//! Draws the scores of a campaign's candidates as a plot in plain text.

use std::ops::RangeInclusive;

use muster_proto::campaign::State;
use muster_proto::campaign::view::View;
use muster_proto::plan::Goal;
use muster_proto::text;

const PLOT_ROWS: usize = 12;
const PLOT_COLUMNS: usize = 80;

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
pub fn plot(view: &View) -> Option<String> {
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
        let label = text::rounded(sign * axis.height_of(row));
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
