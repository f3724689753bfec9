//! The mean of a group's curves, and the band around it.
//!
//! When a seed ends early, the mean of the others jumps although nothing has happened to them. So a
//! mean is made of stretches, in each of which the same curves count, and no line joins two stretches.

use statrs::statistics::Statistics;

use super::axis::Scale;
use super::curve::{Curve, condense};
use crate::show::results::t_for_95;

/// What the band around a mean shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Band {
    /// One standard deviation to each side
    #[default]
    Std,
    /// One standard error of the mean to each side
    Sem,
    /// The 95% interval of the mean, by Student's t
    Ci95,
    /// From the lowest value to the highest
    Range,
    None,
}

/// The mean at one step, and the ends of its band.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub step: f64,
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

/// A range of steps over which the same curves count.
#[derive(Debug)]
pub struct Stretch {
    pub points: Vec<Point>,
    /// Whether some of the group's curves do not reach it.
    pub is_partial: bool,
}

impl Band {
    /// Returns how many standard deviations of `count` values it reaches to each side.
    fn reach(self, count: usize) -> f64 {
        let count = count as f64;
        match self {
            Band::Std => 1.0,
            Band::Sem => 1.0 / count.sqrt(),
            Band::Ci95 => t_for_95(count - 1.0) / count.sqrt(),
            Band::Range | Band::None => 0.0,
        }
    }

    fn around(self, curves: &[&Curve], steps: impl Iterator<Item = f64>) -> Vec<Point> {
        let reach = self.reach(curves.len());
        let point = |step: f64| {
            let values: Vec<f64> = curves.iter().map(|curve| curve.at(step)).collect();
            let values = values.as_slice();
            let mean = values.mean();
            let (low, high) = match self {
                _ if values.len() == 1 => (mean, mean),
                Band::Range => (Statistics::min(values), Statistics::max(values)),
                _ => (
                    mean - reach * values.std_dev(),
                    mean + reach * values.std_dev(),
                ),
            };
            Point {
                step,
                mean,
                low,
                high,
            }
        };
        steps.map(point).collect()
    }
}

fn ascending(numbers: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut numbers: Vec<f64> = numbers.collect();
    numbers.sort_by(f64::total_cmp);
    numbers.dedup();
    numbers
}

/// Returns the steps at which any curve has a point, or about `most` that stand for them.
fn common_steps(curves: &[Curve], scale: Scale, most: usize) -> Vec<f64> {
    let all = ascending(curves.iter().flat_map(|curve| &curve.points).map(|it| it.0));
    let as_points: Vec<(f64, f64)> = all.into_iter().map(|step| (step, 0.0)).collect();
    condense(&as_points, scale, most)
        .into_iter()
        .map(|it| it.0)
        .collect()
}

/// Returns the mean of curves that each have a point, at about `most` steps.
pub fn stretches(curves: &[Curve], band: Band, scale: Scale, most: usize) -> Vec<Stretch> {
    let steps = common_steps(curves, scale, most);
    let spans = || curves.iter().filter_map(Curve::span);
    let ends = ascending(spans().flat_map(|(first, last)| [first, last]));
    let lone_steps = ascending(spans().filter(|it| it.0 == it.1).map(|it| it.0));
    let ranges = ends.windows(2).map(|pair| (pair[0], pair[1]));
    let mut stretches = Vec::new();
    for (from, to) in ranges.chain(lone_steps.into_iter().map(|step| (step, step))) {
        let covers = |curve: &&Curve| curve.span().is_some_and(|it| it.0 <= from && to <= it.1);
        let present: Vec<&Curve> = curves.iter().filter(covers).collect();
        if !present.is_empty() {
            let inner = steps
                .iter()
                .copied()
                .filter(|&step| from < step && step < to);
            stretches.push(Stretch {
                points: band.around(&present, ascending(inner.chain([from, to])).into_iter()),
                is_partial: present.len() < curves.len(),
            });
        }
    }
    drop_ragged_ends(&mut stretches, curves);
    stretches
}

/// Seeds that log at different steps begin and end a little apart. What lies within one interval of
/// logging from the part that they all share is not worth a line of its own.
fn drop_ragged_ends(stretches: &mut Vec<Stretch>, curves: &[Curve]) {
    let span = |it: &Stretch| (it.points[0].step, it.points[it.points.len() - 1].step);
    let Some((from, to)) = stretches.iter().find(|it| !it.is_partial).map(span) else {
        return;
    };
    let interval = |curve: &Curve| {
        let (first, last) = curve.span()?;
        (last > first).then(|| (last - first) / (curve.points.len() - 1) as f64)
    };
    let longest = curves.iter().filter_map(interval).fold(0.0, f64::max);
    let reaches_before = stretches.iter().any(|it| span(it).0 <= from - longest);
    let reaches_after = stretches.iter().any(|it| span(it).1 >= to + longest);
    stretches.retain(|it| {
        let is_before = span(it).0 < from;
        !it.is_partial
            || if is_before {
                reaches_before
            } else {
                reaches_after
            }
    });
}

#[cfg(test)]
mod tests {
    use super::super::curve::tests::curve;
    use super::*;

    fn means(curves: &[Curve]) -> Vec<(bool, Vec<(f64, f64)>)> {
        let of = |it: Stretch| {
            (
                it.is_partial,
                it.points.iter().map(|p| (p.step, p.mean)).collect(),
            )
        };
        stretches(curves, Band::Std, Scale::Linear, 100)
            .into_iter()
            .map(of)
            .collect()
    }

    #[test]
    fn seeds_that_log_at_different_steps_are_averaged_where_all_have_values() {
        let curves = [
            curve(&[(0, 0.0), (10, 10.0)]),
            curve(&[(2, 4.0), (6, 8.0), (12, 14.0)]),
        ];
        assert_eq!(
            means(&curves),
            [(false, vec![(2.0, 3.0), (6.0, 7.0), (10.0, 11.0)])]
        );
    }

    #[test]
    fn after_a_seed_has_stopped_the_others_go_on_in_a_stretch_of_their_own() {
        let curves = [
            curve(&[(1, 9.0), (2, 7.0)]),
            curve(&[(1, 3.0), (2, 1.0), (3, 0.5)]),
        ];
        let whole = (false, vec![(1.0, 6.0), (2.0, 4.0)]);
        assert_eq!(
            means(&curves),
            [whole, (true, vec![(2.0, 1.0), (3.0, 0.5)])]
        );
    }

    #[test]
    fn each_band_has_its_width_also_around_a_single_step() {
        let curves = [1.0, 2.0, 6.0].map(|value| curve(&[(1, value)]));
        let high = |band| stretches(&curves, band, Scale::Linear, 100)[0].points[0].high;
        let std = 7_f64.sqrt();
        let sem = std / 3_f64.sqrt();
        let expected = [
            (Band::Std, std),
            (Band::Sem, sem),
            (Band::Ci95, 4.302_653 * sem),
            (Band::Range, 3.0),
            (Band::None, 0.0),
        ];
        for (band, reach) in expected {
            assert!((high(band) - 3.0 - reach).abs() < 1e-5, "{band:?}");
        }
    }
}
