//! The little statistics that the keep rules need.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// From the first value on, so that equal values have exactly that mean, and no spread.
pub fn mean(values: &[f64]) -> f64 {
    let first = values.first().copied().unwrap_or(f64::NAN);
    first + values.iter().map(|value| value - first).sum::<f64>() / values.len() as f64
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub fn median_deviation(values: &[f64]) -> f64 {
    let middle = median(values.to_vec());
    median(values.iter().map(|value| (value - middle).abs()).collect())
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Noise {
    pub sigma: f64,
    pub freedom: usize,
}

impl Noise {
    /// Each group is of identical code.
    pub fn pooled(groups: impl IntoIterator<Item = Vec<f64>>) -> Noise {
        let (mut squares, mut freedom) = (0.0, 0);
        for group in groups.into_iter().filter(|group| group.len() > 1) {
            let middle = mean(&group);
            squares += group.iter().map(|value| (value - middle).powi(2)).sum::<f64>();
            freedom += group.len() - 1;
        }
        Noise { sigma: (squares / freedom.max(1) as f64).sqrt(), freedom }
    }

    fn error(self, [one, other]: [usize; 2]) -> f64 {
        self.sigma * (1.0 / one as f64 + 1.0 / other as f64).sqrt()
    }

    fn curve(self) -> Option<StudentsT> {
        StudentsT::new(0.0, 1.0, self.freedom as f64).ok()
    }

    /// The t of a difference between the means of so many runs, and its one-sided p.
    pub fn test(self, difference: f64, runs: [usize; 2]) -> (f64, f64) {
        let t = if difference == 0.0 { 0.0 } else { difference / self.error(runs) };
        let p =
            if t.is_finite() { self.curve().map_or(1.0, |curve| curve.sf(t)) } else { f64::from(t < 0.0) };
        (t, p)
    }

    /// Half the width of the 95% interval of such a difference.
    pub fn ci95(self, runs: [usize; 2]) -> Option<f64> {
        Some(self.curve()?.inverse_cdf(0.975) * self.error(runs))
    }
}
