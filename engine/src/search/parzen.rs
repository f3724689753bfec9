//! The two densities of the Parzen estimator, over points whose coordinates lie between 0 and 1.
//!
//! A density is a mixture of a uniform prior and one kernel for each trial. A kernel spans all
//! dimensions at once, so that values which are good only together are proposed together.
//! The constants were tuned on the problems of `benches/search`, with other seeds than it reports.

use std::f64::consts::{SQRT_2, TAU};

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use statrs::function::erf::erf;

/// How many candidates are compared for each draw.
pub const CANDIDATES: usize = 24;
/// The share of the results that count as good.
const GOOD_SHARE: f64 = 0.15;
/// The most results that count as good.
const MOST_GOOD: usize = 25;
/// A good trial's weight falls with its rank to this power.
const RANK_POWER: f64 = 3.0;
/// The weight of the prior, in trials.
const PRIOR_WEIGHT: f64 = 1.0;
/// A kernel's width is this times the spread of its density's trials.
const SPREAD_FACTOR: f64 = 0.4;
/// The least width of a kernel is this over the number of trials that have ended.
const LEAST_WIDTH: f64 = 3.0;
/// The least width of a kernel, in steps of a dimension that has steps.
const LEAST_STEPS: f64 = 0.5;
/// The chance that a kernel draws a choice without order afresh.
const SWITCH_CHANCE: f64 = 0.25;

/// The stretch of a dimension that one value takes. It has no width where values are continuous.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub middle: f64,
    pub width: f64,
}

impl Place {
    pub fn between(start: f64, end: f64) -> Place {
        Place {
            middle: (start + end) / 2.0,
            width: end - start,
        }
    }
}

/// One dimension of a kernel.
enum Bump {
    /// A normal distribution that is cut off at 0 and 1, with the logarithm of its peak.
    Ordered {
        middle: f64,
        sigma: f64,
        log_peak: f64,
    },
    /// One choice, or now and then any. It has the logarithm of the density at that choice.
    Unordered { middle: f64, log_peak: f64 },
}

impl Bump {
    fn ordered(middle: f64, sigma: f64) -> Bump {
        let inside = (erf((1.0 - middle) / sigma / SQRT_2) + erf(middle / sigma / SQRT_2)) / 2.0;
        let log_peak = -(sigma * TAU.sqrt() * inside).ln();
        Bump::Ordered {
            middle,
            sigma,
            log_peak,
        }
    }

    fn unordered(place: Place) -> Bump {
        Bump::Unordered {
            middle: place.middle,
            log_peak: (SWITCH_CHANCE + (1.0 - SWITCH_CHANCE) / place.width.max(1e-9)).ln(),
        }
    }

    fn log_density(&self, at: f64) -> f64 {
        match *self {
            Bump::Ordered {
                middle,
                sigma,
                log_peak,
            } => {
                let distance = (at - middle) / sigma;
                log_peak - distance * distance / 2.0
            }
            Bump::Unordered { middle, log_peak } if at == middle => log_peak,
            Bump::Unordered { .. } => SWITCH_CHANCE.ln(),
        }
    }

    fn draw(&self, rng: &mut ChaCha8Rng) -> f64 {
        match *self {
            Bump::Ordered { middle, sigma, .. } => loop {
                // A kernel is at most 1 wide, so a third of these draws or more are inside.
                let drawn = middle + sigma * rng.sample::<f64, _>(rand_distr::StandardNormal);
                if (0.0..=1.0).contains(&drawn) {
                    return drawn;
                }
            },
            Bump::Unordered { .. } if rng.random_bool(SWITCH_CHANCE) => rng.random(),
            Bump::Unordered { middle, .. } => middle,
        }
    }
}

struct Kernel {
    /// The weights of a density's kernels have a mean of 1.
    weight: f64,
    bumps: Vec<Bump>,
}

struct Density {
    dimensions: usize,
    kernels: Vec<Kernel>,
}

impl Density {
    fn fit(is_ordered: &[bool], trials: &[Vec<Place>], least_width: f64) -> Density {
        let widths: Vec<f64> = (0..is_ordered.len())
            .map(|dimension| (SPREAD_FACTOR * spread(trials, dimension)).max(least_width))
            .collect();
        let bump = |(dimension, &place): (usize, &Place)| {
            if is_ordered[dimension] {
                let sigma = widths[dimension].max(LEAST_STEPS * place.width);
                Bump::ordered(place.middle, sigma.min(1.0))
            } else {
                Bump::unordered(place)
            }
        };
        let kernel = |trial: &Vec<Place>| Kernel {
            weight: 1.0,
            bumps: trial.iter().enumerate().map(bump).collect(),
        };
        Density {
            dimensions: is_ordered.len(),
            kernels: trials.iter().map(kernel).collect(),
        }
    }

    /// Gives the earlier kernels more weight.
    fn weigh_by_rank(&mut self) {
        let count = self.kernels.len();
        let weight = |rank: usize| ((count - rank) as f64).powf(RANK_POWER);
        let mean = (0..count).map(weight).sum::<f64>() / count as f64;
        for (rank, kernel) in self.kernels.iter_mut().enumerate() {
            kernel.weight = weight(rank) / mean;
        }
    }

    /// The logarithm of the density at a point, but for a constant.
    fn log_density(&self, point: &[Place]) -> f64 {
        let log_of = |kernel: &Kernel| {
            let bumps = kernel.bumps.iter().zip(point);
            let log: f64 = bumps.map(|(bump, at)| bump.log_density(at.middle)).sum();
            log + kernel.weight.ln()
        };
        let logs: Vec<f64> = self
            .kernels
            .iter()
            .map(log_of)
            .chain([PRIOR_WEIGHT.ln()])
            .collect();
        // With many dimensions the densities themselves would overflow.
        let highest = logs.iter().copied().fold(f64::MIN, f64::max);
        highest
            + logs
                .iter()
                .map(|log| (log - highest).exp())
                .sum::<f64>()
                .ln()
    }

    fn draw(&self, rng: &mut ChaCha8Rng) -> Vec<f64> {
        let mut left = rng.random::<f64>() * (self.kernels.len() as f64 + PRIOR_WEIGHT);
        for kernel in &self.kernels {
            left -= kernel.weight;
            if left < 0.0 {
                return kernel.bumps.iter().map(|bump| bump.draw(rng)).collect();
            }
        }
        (0..self.dimensions).map(|_| rng.random()).collect()
    }
}

/// The standard deviation of the trials in one dimension, shrunk as their number grows.
fn spread(trials: &[Vec<Place>], dimension: usize) -> f64 {
    let count = trials.len() as f64;
    let middles = || trials.iter().map(|trial| trial[dimension].middle);
    let mean = middles().sum::<f64>() / count;
    let variance = middles().map(|it| (it - mean).powi(2)).sum::<f64>() / count;
    variance.sqrt() * count.powf(-0.2)
}

/// The density of the good trials, and that of the rest.
pub struct Estimator {
    good: Density,
    rest: Density,
}

impl Estimator {
    /// `ranked` are the trials that have a result, best first. There must be at least one.
    /// `failures` is how many of `avoided` have ended.
    pub fn fit(
        is_ordered: &[bool],
        mut ranked: Vec<Vec<Place>>,
        avoided: Vec<Vec<Place>>,
        failures: usize,
    ) -> Estimator {
        let results = ranked.len() as f64;
        let good_count = ((GOOD_SHARE * results).ceil() as usize).min(MOST_GOOD);
        let mut rest = ranked.split_off(good_count);
        rest.extend(avoided);
        // If failures did not narrow the kernels, a search could stay among them for ever.
        let least_width = LEAST_WIDTH / (results + failures as f64);
        let mut good = Density::fit(is_ordered, &ranked, least_width);
        good.weigh_by_rank();
        let rest = Density::fit(is_ordered, &rest, least_width);
        Estimator { good, rest }
    }

    /// Draws a candidate that is like the good trials.
    pub fn propose(&self, rng: &mut ChaCha8Rng) -> Vec<f64> {
        self.good.draw(rng)
    }

    /// How much a point is like the good trials and unlike the rest. Higher is better.
    pub fn promise(&self, point: &[Place]) -> f64 {
        self.good.log_density(point) - self.rest.log_density(point)
    }
}
