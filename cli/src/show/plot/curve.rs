//! One cell's curve, made ready to draw: in order, smoothed, and with no more points than a page can show.

use muster_proto::receipt::Metric;

use super::axis::{Range, Scale};

/// The most points of a curve. At 300 dots an inch, that is one for each dot across a column of a paper.
pub const MOST_POINTS: usize = 1_000;
/// Past this size the square of a value is not finite, so it has no standard deviation.
const LARGEST_VALUE: f64 = 1e150;

/// How the reported values become a curve.
#[derive(Clone, Copy)]
pub struct Treatment {
    pub x_scale: Scale,
    pub y_scale: Scale,
    pub x_range: Range,
    /// The weight of the past in an exponential moving average.
    pub smoothing: f64,
}

/// A cell's steps and values. The steps rise, and the values are finite.
#[derive(Debug, Default)]
pub struct Curve {
    pub points: Vec<(f64, f64)>,
    /// Whether the last value that it reported is not finite.
    pub has_diverged: bool,
    /// How many values were left out because they are not finite.
    pub not_finite: usize,
    /// How many values were left out because a logarithmic axis has no place for them.
    pub not_positive: usize,
}

impl Curve {
    pub fn new(mut reported: Vec<(u64, Metric)>, treatment: Treatment) -> Curve {
        reported.sort_by_key(|(step, _)| *step);
        let is_finite = |value: &Metric| value.0.abs() < LARGEST_VALUE;
        let mut curve = Curve {
            has_diverged: reported.last().is_some_and(|(_, value)| !is_finite(value)),
            not_finite: reported.iter().filter(|(_, it)| !is_finite(it)).count(),
            ..Curve::default()
        };
        reported.retain(|(_, value)| is_finite(value));
        let at_one_step = reported.chunk_by(|a, b| a.0 == b.0);
        let mut points: Vec<(f64, f64)> = at_one_step
            .map(|same| centre(same.iter().map(|(step, value)| (*step as f64, value.0))))
            .collect();
        smooth(&mut points, treatment.smoothing);
        points.retain(|&(step, _)| treatment.x_scale.can_show(step));
        curve.not_positive = points
            .iter()
            .filter(|it| !treatment.y_scale.can_show(it.1))
            .count();
        points.retain(|&(_, value)| treatment.y_scale.can_show(value));
        curve.points = condense(
            within(&points, treatment.x_range),
            treatment.x_scale,
            MOST_POINTS,
        );
        curve
    }

    /// Returns its first and its last step.
    pub fn span(&self) -> Option<(f64, f64)> {
        Some((self.points.first()?.0, self.points.last()?.0))
    }

    /// Returns the value on the straight line between the two nearest points. `step` lies in its span.
    pub fn at(&self, step: f64) -> f64 {
        let next = self.points.partition_point(|point| point.0 < step);
        let (next_step, next_value) = self.points[next];
        if next_step == step {
            return next_value;
        }
        let (last_step, last_value) = self.points[next - 1];
        last_value + (next_value - last_value) * (step - last_step) / (next_step - last_step)
    }
}

fn centre(points: impl ExactSizeIterator<Item = (f64, f64)>) -> (f64, f64) {
    let count = points.len() as f64;
    let (steps, values) = points.fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    (steps / count, values / count)
}

/// Takes an exponential moving average, corrected so that it starts at the first value and not at zero.
fn smooth(points: &mut [(f64, f64)], weight_of_past: f64) {
    let mut sum = 0.0;
    let mut weight = 0.0;
    for (_, value) in points {
        sum = sum * weight_of_past + *value;
        weight = weight * weight_of_past + 1.0;
        *value = sum / weight;
    }
}

/// Returns the points in a range of steps, and one more on each side, so that the line reaches the edge.
fn within(points: &[(f64, f64)], range: Range) -> &[(f64, f64)] {
    let start = points.partition_point(|it| range.low.is_some_and(|low| it.0 <= low));
    let end = points.partition_point(|it| range.high.is_none_or(|high| it.0 < high));
    &points[start.saturating_sub(1)..points.len().min(end + 1)]
}

/// Replaces the points in each of `most` equally wide stretches of the axis with their mean. Both ends stay.
pub fn condense(points: &[(f64, f64)], scale: Scale, most: usize) -> Vec<(f64, f64)> {
    let [first, inner @ .., last] = points else {
        return points.to_vec();
    };
    if points.len() <= most {
        return points.to_vec();
    }
    let start = scale.position(first.0);
    let width = (scale.position(last.0) - start) / most as f64;
    let stretch = |step: f64| ((scale.position(step) - start) / width) as usize;
    let stretches = inner.chunk_by(|a, b| stretch(a.0) == stretch(b.0));
    let means = stretches.map(|points| centre(points.iter().copied()));
    [*first].into_iter().chain(means).chain([*last]).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    const PLAIN: Treatment = Treatment {
        x_scale: Scale::Linear,
        y_scale: Scale::Linear,
        x_range: Range {
            low: None,
            high: None,
        },
        smoothing: 0.0,
    };

    fn made(points: &[(u64, f64)], treatment: Treatment) -> Curve {
        Curve::new(
            points
                .iter()
                .map(|&(step, it)| (step, Metric(it)))
                .collect(),
            treatment,
        )
    }

    pub fn curve(points: &[(u64, f64)]) -> Curve {
        made(points, PLAIN)
    }

    #[test]
    fn values_are_put_in_order_and_those_that_cannot_be_drawn_are_counted() {
        let reported = [
            (3, 4.0),
            (1, 1.0),
            (1, 3.0),
            (2, f64::NAN),
            (4, 0.0),
            (5, f64::INFINITY),
        ];
        let curve = made(
            &reported,
            Treatment {
                y_scale: Scale::Log,
                ..PLAIN
            },
        );
        assert_eq!(curve.points, [(1.0, 2.0), (3.0, 4.0)]);
        assert_eq!(
            (curve.not_finite, curve.not_positive, curve.has_diverged),
            (2, 1, true)
        );
        assert_eq!(curve.at(2.5), 3.5);
    }

    #[test]
    fn smoothing_starts_at_the_first_value() {
        let curve = made(
            &[(1, 3.0), (2, 6.0)],
            Treatment {
                smoothing: 0.5,
                ..PLAIN
            },
        );
        assert_eq!(curve.points, [(1.0, 3.0), (2.0, 5.0)]);
    }

    #[test]
    fn a_long_curve_is_averaged_without_bias_and_keeps_its_ends() {
        let spiky: Vec<_> = (0..=100_000)
            .map(|it| (it, f64::from(it % 10 == 5)))
            .collect();
        let points = curve(&spiky).points;
        assert_eq!(points.len(), MOST_POINTS + 2);
        assert_eq!((points[0], points[1_001]), ((0.0, 0.0), (100_000.0, 0.0)));
        assert!(points[1..1_001].iter().all(|it| (it.1 - 0.1).abs() < 0.002));
    }
}
