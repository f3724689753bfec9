//! Gives each group its place in the legend and its style, however many groups there are.

use std::cmp::Ordering;

use muster_proto::plan::Params;
use muster_proto::{Refusal, text};

use super::curve::{Curve, MOST_POINTS};
use super::style::{COLOURS, Style};
use super::{FigureOptions, Line, mean};

/// The most entries of a legend that a reader can still match with the lines.
const MOST_ENTRIES: usize = 21;
/// The points of all lines together. With many groups each line gets fewer, so that the file stays small.
const POINTS_IN_ALL: usize = 50_000;

/// The curves of one group, each of which has a point.
pub struct GroupCurves {
    pub label: String,
    pub params: Params,
    pub curves: Vec<Curve>,
    /// Whether its cells differ by seed alone.
    pub is_of_seeds: bool,
}

impl GroupCurves {
    fn only_number(&self) -> Option<f64> {
        let (_, value) = self.params.first().filter(|_| self.params.len() == 1)?;
        value.parse().ok()
    }

    fn line(&self, style: Style, options: &FigureOptions, groups: usize) -> Line {
        let points = (POINTS_IN_ALL / groups).clamp(50, MOST_POINTS);
        let diverged = self.curves.iter().filter(|curve| curve.has_diverged);
        Line {
            label: Some(self.label.clone()).filter(|label| !label.is_empty()),
            style,
            stretches: mean::stretches(
                &self.curves,
                options.band,
                options.treatment().x_scale,
                points,
            ),
            divergences: diverged
                .filter_map(|curve| curve.points.last().copied())
                .collect(),
            curves: self.curves.len(),
            is_of_seeds: self.is_of_seeds,
        }
    }
}

/// Orders groups by their values: numbers by size, and after them text by the alphabet.
fn by_values(one: &GroupCurves, other: &GroupCurves) -> Ordering {
    let compare = |(a, b): (&String, &String)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) => a.total_cmp(&b),
        (Err(_), Err(_)) => a.cmp(b),
        (a, b) => a.is_err().cmp(&b.is_err()),
    };
    let pairs = one.params.values().zip(other.params.values());
    let first_difference = pairs.map(compare).find(|order| order.is_ne());
    first_difference.unwrap_or(one.params.len().cmp(&other.params.len()))
}

/// Makes a line of each group. The groups come with the best first, if any is best, and the legend
/// keeps that order if `keeps_order`.
pub fn arrange(
    mut groups: Vec<GroupCurves>,
    keeps_order: bool,
    options: &FigureOptions,
) -> Result<Vec<Line>, Refusal> {
    let count = groups.len();
    let is_ramp =
        count > COLOURS && !keeps_order && groups.iter().all(|it| it.only_number().is_some());
    let coloured = if is_ramp || count <= MOST_ENTRIES {
        count
    } else {
        COLOURS
    };
    if !keeps_order {
        groups[..coloured].sort_by(by_values);
    }
    // A long ramp is explained by a few of its values, with both ends among them.
    let samples: Vec<usize> = (0..COLOURS)
        .map(|it| it * (count - 1) / (COLOURS - 1))
        .collect();
    let mut lines = Vec::new();
    for (position, group) in groups.iter().enumerate() {
        let style = match position {
            _ if is_ramp => Style::on_ramp(position, count),
            _ if position < coloured => Style::nth(position),
            _ => Style::background(),
        };
        let mut line = group.line(style, options, count);
        if position >= coloured {
            line.label = (position == coloured).then(|| format!("{} others", count - coloured));
        } else if is_ramp && count > MOST_ENTRIES && !samples.contains(&position) {
            line.label = None;
        }
        lines.push(line);
    }
    if coloured < count {
        crate::show::note(format!(
            "of {count} groups, the first {coloured} are in colour; --sort says which are first, and --best, --where or --by draws fewer"
        ));
    }
    rename(&mut lines, &options.labels)?;
    Ok(lines)
}

/// Applies --label.
fn rename(lines: &mut [Line], names: &[String]) -> Result<(), Refusal> {
    if let ([line], [name]) = (&mut *lines, names) {
        line.label = Some(name.clone());
    }
    let labels: Vec<&mut String> = lines
        .iter_mut()
        .filter_map(|line| line.label.as_mut())
        .collect();
    if !names.is_empty() && names.len() != labels.len() {
        return Err(Refusal::bad_input(
            format!(
                "the legend takes {}, not {}",
                text::count(labels.len().max(1), "label"),
                names.len()
            ),
            format!(
                "give one --label for each line, in this order: {}",
                text::some_of(
                    labels.iter().map(|label| format!("`{label}`")),
                    MOST_ENTRIES
                )
            ),
        ));
    }
    for (label, name) in labels.into_iter().zip(names) {
        label.clone_from(name);
    }
    Ok(())
}
