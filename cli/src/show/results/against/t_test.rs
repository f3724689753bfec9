//! Two-sided t-tests of a difference of means, and Holm's correction for making several.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::show::results::stats::t_for_95;

/// A standard error this much smaller than the values is only the rounding of floats.
const ROUNDING: f64 = 1e-13;

/// A difference of two means, and how far chance alone would move it.
pub struct Estimate {
    pub difference: f64,
    standard_error: f64,
    freedom: f64,
    /// The size of the largest value that went into it.
    scale: f64,
}

/// What a t-test says of an [`Estimate`].
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TTest {
    /// The 95% interval of this one difference.
    pub interval: [f64; 2],
    pub t: f64,
    pub df: f64,
    pub p: f64,
}

impl Estimate {
    /// Compares values with those at the same positions of `baseline`.
    pub fn paired(values: &[f64], baseline: &[f64]) -> Estimate {
        let differences: Vec<f64> = values.iter().zip(baseline).map(|(a, b)| a - b).collect();
        let count = differences.len() as f64;
        Estimate {
            difference: differences.iter().mean(),
            standard_error: (differences.iter().variance() / count).sqrt(),
            freedom: count - 1.0,
            scale: values.iter().chain(baseline).abs_max(),
        }
    }

    /// Compares two independent samples whose variances may differ, as Welch does.
    pub fn unpaired(values: &[f64], baseline: &[f64]) -> Estimate {
        let variance_of_mean = |sample: &[f64]| sample.variance() / sample.len() as f64;
        let variance = variance_of_mean(values) + variance_of_mean(baseline);
        let weight = |sample: &[f64]| {
            (variance_of_mean(sample) / variance).powi(2) / (sample.len() as f64 - 1.0)
        };
        Estimate {
            difference: values.mean() - baseline.mean(),
            standard_error: variance.sqrt(),
            freedom: 1.0 / (weight(values) + weight(baseline)),
            scale: values.iter().chain(baseline).abs_max(),
        }
    }

    /// Tests whether the true difference is zero. Without any variance there is nothing to test it by.
    pub fn test(&self) -> Option<TTest> {
        if self.standard_error <= self.scale * ROUNDING {
            return None;
        }
        let distribution = StudentsT::new(0.0, 1.0, self.freedom).ok()?;
        let t = self.difference / self.standard_error;
        let reach = t_for_95(self.freedom) * self.standard_error;
        Some(TTest {
            interval: [self.difference - reach, self.difference + reach],
            t,
            df: self.freedom,
            p: 2.0 * distribution.sf(t.abs()),
        })
    }
}

/// Corrects p-values by Holm's method, so that they bound the chance of any false finding among them.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut ascending: Vec<usize> = (0..p_values.len()).collect();
    ascending.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut corrected = vec![0.0; p_values.len()];
    let mut floor = 0.0_f64;
    for (rank, position) in ascending.into_iter().enumerate() {
        let remaining = (p_values.len() - rank) as f64;
        floor = floor.max(p_values[position] * remaining).min(1.0);
        corrected[position] = floor;
    }
    corrected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holm_keeps_the_order_of_the_p_values_and_stops_at_one() {
        assert_eq!(
            holm(&[0.25, 0.0625, 0.1875, 0.875]),
            [0.5625, 0.25, 0.5625, 0.875]
        );
        assert_eq!(holm(&[0.75, 0.625]), [1.0, 1.0]);
    }

    #[test]
    fn the_rounding_of_floats_is_not_taken_for_variance() {
        let shifted = Estimate::paired(&[0.2, 0.3, 0.4, 0.8], &[0.1, 0.2, 0.3, 0.7]);
        assert!(shifted.standard_error > 0.0 && shifted.test().is_none());
        assert!(Estimate::unpaired(&[0.0; 3], &[0.0; 3]).test().is_none());
        assert!(
            Estimate::unpaired(&[1.0, 2.0, 3.0], &[0.0; 3])
                .test()
                .is_some()
        );
    }
}
