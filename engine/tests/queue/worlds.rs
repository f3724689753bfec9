//! The kinds of noise that simulated trials have. The benchmark of the keep rules shares this.

use muster_proto::plan::Goal;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Binomial, Distribution, Exp1, StandardNormal, StudentT};

const MINUTE_MS: f64 = 60_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noise {
    /// The normal distribution, with σ = 1.
    Gaussian,
    /// Each run gives the same score, with many digits.
    None,
    /// The same, and the score is a whole number.
    NoneInWholeNumbers,
    /// The baseline has no noise, and all other code has σ = 1.
    SteadyBaseline,
    /// Each version of the code has a σ of its own: 1/3, 1 or 3.
    Unequal,
    /// A time to lower. Its σ is 5% of it, and each effect changes it by that much.
    Proportional,
    /// The same for a throughput to raise.
    ProportionalRising,
    /// The seed decides 90% of the variance, and does so alike for all code.
    MostlyFromTheSeed,
    /// The mean swings by 2 σ up and down every two hours, and σ between 1/2 and 3/2 every five.
    Drifting,
    /// Student's t with 3 degrees of freedom.
    HeavyTails,
    /// An exponential distribution, whose long tail is on the bad side.
    Skewed,
    /// That skew in all code but the baseline, which has no noise.
    SkewedOverSteadyBaseline,
    /// An accuracy on 100 samples, which begins at 50%.
    Discrete,
    /// That accuracy in all code but the baseline, which always gives 50%.
    DiscreteOverSteadyBaseline,
    /// Gaussian. For 20 minutes of each hour a neighbour takes a third of the speed, unless a trial has a whole GPU.
    SharedGpu,
}

/// What a trial's score depends on.
pub struct Trial {
    /// How much better its code really is than the baseline, in σ.
    pub truth: f64,
    /// A number that tells its code from other code. The baseline's is 0.
    pub code: u64,
    pub seed: u64,
    /// The time of day, in milliseconds.
    pub at_ms: u64,
    pub has_whole_gpu: bool,
}

impl Noise {
    pub const ALL: [Noise; 15] = [
        Noise::None,
        Noise::NoneInWholeNumbers,
        Noise::Gaussian,
        Noise::SteadyBaseline,
        Noise::Unequal,
        Noise::Proportional,
        Noise::ProportionalRising,
        Noise::MostlyFromTheSeed,
        Noise::Drifting,
        Noise::SharedGpu,
        Noise::HeavyTails,
        Noise::Skewed,
        Noise::SkewedOverSteadyBaseline,
        Noise::Discrete,
        Noise::DiscreteOverSteadyBaseline,
    ];

    pub fn goal(self) -> Goal {
        if self == Noise::Proportional {
            Goal::Minimize
        } else {
            Goal::Maximize
        }
    }

    pub fn shares_gpu(self, trial: &Trial) -> bool {
        self == Noise::SharedGpu
            && !trial.has_whole_gpu
            && trial.at_ms as f64 / MINUTE_MS % 60.0 < 20.0
    }

    /// Draws the score of one trial.
    pub fn score(self, trial: &Trial, rng: &mut ChaCha8Rng) -> f64 {
        let truth = trial.truth;
        let normal = |rng: &mut ChaCha8Rng| rng.sample::<f64, _>(StandardNormal);
        let wave =
            |minutes: f64| (std::f64::consts::TAU * trial.at_ms as f64 / MINUTE_MS / minutes).sin();
        match self {
            Noise::SteadyBaseline | Noise::SkewedOverSteadyBaseline if trial.code == 0 => {
                FINE_SCORE
            }
            Noise::DiscreteOverSteadyBaseline if trial.code == 0 => 0.5,
            Noise::None => FINE_SCORE + truth,
            Noise::NoneInWholeNumbers => truth,
            Noise::Gaussian => truth + normal(rng),
            Noise::SteadyBaseline => FINE_SCORE + truth + normal(rng),
            Noise::Unequal => {
                let power = ChaCha8Rng::seed_from_u64(trial.code).random_range(-1..=1);
                truth + 3_f64.powi(power) * normal(rng)
            }
            Noise::Proportional => 100.0 * (-0.05 * truth).exp() * (1.0 + 0.05 * normal(rng)),
            Noise::ProportionalRising => 100.0 * (0.05 * truth).exp() * (1.0 + 0.05 * normal(rng)),
            Noise::MostlyFromTheSeed => {
                let of_seed = normal(&mut ChaCha8Rng::seed_from_u64(trial.seed));
                truth + 0.9_f64.sqrt() * of_seed + 0.1_f64.sqrt() * normal(rng)
            }
            Noise::Drifting => truth + 2.0 * wave(120.0) + (1.0 + wave(300.0) / 2.0) * normal(rng),
            Noise::HeavyTails => truth + StudentT::new(3.0).unwrap().sample(rng) / 3_f64.sqrt(),
            Noise::Skewed | Noise::SkewedOverSteadyBaseline => {
                FINE_SCORE + truth + 1.0 - rng.sample::<f64, _>(Exp1)
            }
            Noise::Discrete | Noise::DiscreteOverSteadyBaseline => {
                let accuracy = 1.0 / (1.0 + (-0.2 * truth).exp());
                Binomial::new(100, accuracy).unwrap().sample(rng) as f64 / 100.0
            }
            Noise::SharedGpu => {
                let speed = if self.shares_gpu(trial) {
                    2.0 / 3.0
                } else {
                    1.0
                };
                speed * (100.0 + truth + normal(rng))
            }
        }
    }
}

/// A baseline's score that has many digits, as a loss has.
const FINE_SCORE: f64 = 0.997_913_482;
