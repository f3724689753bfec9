//! The mean and the spread of a metric over several cells.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The mean, the standard deviation and the confidence interval of some values.
///
/// A value that is not finite makes all three so, and they are `null` in JSON: a seed that diverged
/// must not vanish from a mean. One value has no spread.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub n: usize,
    pub mean: f64,
    /// The standard deviation of a sample, which is divided by n - 1.
    pub std: f64,
    /// Half the width of the 95% interval of the mean, by Student's t.
    pub ci95: f64,
}

/// Returns how many standard errors a 95% interval reaches to each side. It is NaN without degrees of freedom.
pub fn t_for_95(freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::NAN, |t| t.inverse_cdf(0.975))
}

impl Spread {
    pub fn of(values: &[f64]) -> Spread {
        let n = values.len();
        let std = values.std_dev();
        Spread {
            n,
            mean: values.iter().sum::<f64>() / n as f64,
            std,
            ci95: t_for_95(n as f64 - 1.0) * std / (n as f64).sqrt(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_uses_students_t() {
        let spread = Spread::of(&[1.0, 2.0, 3.0]);
        assert_eq!((spread.mean, spread.std), (2.0, 1.0));
        assert!(
            (spread.ci95 - 4.302_653 / 3_f64.sqrt()).abs() < 1e-5,
            "{spread:?}"
        );
    }

    #[test]
    fn one_value_has_no_spread_and_a_diverged_one_spoils_the_mean() {
        assert!(Spread::of(&[1.0]).std.is_nan() && Spread::of(&[1.0]).ci95.is_nan());
        assert!(Spread::of(&[1.0, f64::NAN]).mean.is_nan());
    }
}
