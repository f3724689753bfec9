//! The statistics that the keep rules use: means, deviations and t-tests.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Returns the mean, or NaN if there are no values. It sums offsets from the first value, so that
/// equal values have exactly that mean.
pub fn mean(values: &[f64]) -> f64 {
    let first = values.first().copied().unwrap_or(f64::NAN);
    first + values.iter().map(|value| value - first).sum::<f64>() / values.len() as f64
}

/// Returns the variance of a sample, which is 0 for a single value.
pub fn variance(values: &[f64]) -> f64 {
    let middle = mean(values);
    let squares: f64 = values.iter().map(|value| (value - middle).powi(2)).sum();
    squares / (values.len() - 1).max(1) as f64
}

/// Returns the chance that Student's t with these degrees of freedom exceeds `t`.
pub fn p_value(t: f64, degrees_of_freedom: usize) -> f64 {
    if t.is_infinite() {
        return f64::from(t < 0.0);
    }
    StudentsT::new(0.0, 1.0, degrees_of_freedom as f64)
        .map_or(1.0, |distribution| distribution.sf(t))
}

/// Returns half the width of the 95% confidence interval of the difference between two means, by
/// Welch's method, which allows their noise to differ. Each side needs two values.
pub fn welch_ci95(one: &[f64], other: &[f64]) -> Option<f64> {
    if one.len() < 2 || other.len() < 2 {
        return None;
    }
    let error = |side: &[f64]| variance(side) / side.len() as f64;
    let weight = |side: &[f64]| error(side).powi(2) / (side.len() - 1) as f64;
    let total = error(one) + error(other);
    if total == 0.0 {
        return Some(0.0);
    }
    let degrees_of_freedom = total.powi(2) / (weight(one) + weight(other));
    Some(
        StudentsT::new(0.0, 1.0, degrees_of_freedom)
            .ok()?
            .inverse_cdf(0.975)
            * total.sqrt(),
    )
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Returns the median absolute deviation from the median. It panics if `values` is empty.
pub fn median_deviation(values: &[f64]) -> f64 {
    let middle = median(values.to_vec());
    median(values.iter().map(|value| (value - middle).abs()).collect())
}

/// An estimate of how much scores vary between runs of the same code.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Noise {
    /// The standard deviation.
    pub sigma: f64,
    /// The degrees of freedom of the estimate. Zero means that nothing is known yet.
    pub degrees_of_freedom: usize,
}

impl Noise {
    /// Pools the variance of several groups of scores. Each group must come from identical code.
    pub fn pooled(groups: impl IntoIterator<Item = Vec<f64>>) -> Noise {
        let mut squares = 0.0;
        let mut degrees_of_freedom = 0;
        for group in groups.into_iter().filter(|group| group.len() > 1) {
            let middle = mean(&group);
            squares += group
                .iter()
                .map(|value| (value - middle).powi(2))
                .sum::<f64>();
            degrees_of_freedom += group.len() - 1;
        }
        Noise {
            sigma: (squares / degrees_of_freedom.max(1) as f64).sqrt(),
            degrees_of_freedom,
        }
    }

    fn standard_error(self, [one, other]: [usize; 2]) -> f64 {
        self.sigma * (1.0 / one as f64 + 1.0 / other as f64).sqrt()
    }

    fn distribution(self) -> Option<StudentsT> {
        StudentsT::new(0.0, 1.0, self.degrees_of_freedom as f64).ok()
    }

    /// Returns the t statistic and the one-sided p-value of a difference between two means. `runs`
    /// gives the two sample sizes.
    pub fn test(self, difference: f64, runs: [usize; 2]) -> (f64, f64) {
        let t = if difference == 0.0 {
            0.0
        } else {
            difference / self.standard_error(runs)
        };
        (t, p_value(t, self.degrees_of_freedom))
    }

    /// Returns half the width of the 95% confidence interval of a difference between two means, or
    /// `None` without degrees of freedom.
    pub fn ci95(self, runs: [usize; 2]) -> Option<f64> {
        Some(self.distribution()?.inverse_cdf(0.975) * self.standard_error(runs))
    }
}
