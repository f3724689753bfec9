//! Chooses the next point of a search, with a tree-structured Parzen estimator.
//!
//! The trials are split into the best few and the rest, and a density is fitted to each part.
//! Candidates are drawn from the first density, and the one that it favours most over the second
//! is taken. Trials that still run are among the rest, which keeps the next point away from them.

use std::cmp::Ordering;
use std::collections::HashSet;

use muster_proto::search::Space;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::parzen::{CANDIDATES, Estimator, Place};
use super::scale::Scale;

/// With fewer results than this there is nothing to compare, and points are drawn at random.
const LEAST_RESULTS: usize = 3;
/// Near a good point most candidates may be taken already. Each wanted one gets this many tries.
const TRIES: usize = 8;

/// A point that has been drawn, and how it has fared.
#[derive(Clone, Debug)]
pub struct Trial {
    /// Its values, in the order of the space's keys.
    pub point: Vec<String>,
    /// How it has fared.
    pub standing: Standing,
}

/// How a trial has fared. A lower loss is better.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// It ran to its end, with this finite loss.
    Done(f64),
    /// It was stopped early. It ranks below those that are done, and those that went further.
    Stopped {
        /// The step at which it was stopped.
        step: u64,
        /// Its loss at that step.
        loss: f64,
    },
    /// It failed, or gave no finite value. The search keeps away from it.
    Failed,
    /// It waits or runs.
    Running,
    /// It was cancelled, which says nothing of its point.
    Cancelled,
}

impl Standing {
    /// The step that a trial with a result has reached, and its loss there.
    fn result(self) -> Option<(u64, f64)> {
        match self {
            Standing::Done(loss) => Some((u64::MAX, loss)),
            Standing::Stopped { step, loss } => Some((step, loss)),
            Standing::Failed | Standing::Running | Standing::Cancelled => None,
        }
    }
}

fn best_first((step, loss): (u64, f64), (other_step, other_loss): (u64, f64)) -> Ordering {
    other_step.cmp(&step).then(loss.total_cmp(&other_loss))
}

/// Draws the points of one search. The same seed and the same trials give the same point.
pub struct Sampler<'a> {
    space: &'a Space,
    scales: Vec<Scale<'a>>,
    seed: u64,
}

impl<'a> Sampler<'a> {
    /// Makes the sampler of a valid space.
    pub fn new(space: &'a Space, seed: u64) -> Sampler<'a> {
        let scales = space.dimensions.iter().map(Scale::new).collect();
        Sampler {
            space,
            scales,
            seed,
        }
    }

    /// Returns a point that no trial has, or nothing if none is left.
    pub fn draw(&self, trials: &[Trial]) -> Option<Vec<String>> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        rng.set_stream(trials.len() as u64);
        let taken: HashSet<Vec<String>> = trials.iter().map(|it| it.point.clone()).collect();
        self.fit(trials)
            .and_then(|estimator| self.best_candidate(&estimator, &taken, &mut rng))
            .or_else(|| self.space.draw_new(&taken, &mut rng))
    }

    fn fit(&self, trials: &[Trial]) -> Option<Estimator> {
        let mut results = Vec::new();
        let mut avoided = Vec::new();
        for trial in trials
            .iter()
            .filter(|it| it.standing != Standing::Cancelled)
        {
            match (trial.standing.result(), self.places(&trial.point)) {
                (Some(result), Some(places)) => results.push((result, places)),
                (None, Some(places)) => avoided.push(places),
                (_, None) => {}
            }
        }
        if results.len() < LEAST_RESULTS {
            return None;
        }
        results.sort_by(|a, b| best_first(a.0, b.0));
        let ranked = results.into_iter().map(|(_, places)| places).collect();
        let is_ordered: Vec<bool> = self.scales.iter().map(Scale::is_ordered).collect();
        let failed = trials.iter().filter(|it| it.standing == Standing::Failed);
        Some(Estimator::fit(&is_ordered, ranked, avoided, failed.count()))
    }

    fn best_candidate(
        &self,
        estimator: &Estimator,
        taken: &HashSet<Vec<String>>,
        rng: &mut ChaCha8Rng,
    ) -> Option<Vec<String>> {
        (0..CANDIDATES * TRIES)
            .filter_map(|_| self.point(&estimator.propose(rng)))
            .filter(|point| !taken.contains(point) && !self.space.excludes(point))
            .filter_map(|point| Some((estimator.promise(&self.places(&point)?), point)))
            .take(CANDIDATES)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, point)| point)
    }

    fn places(&self, mut point: &[String]) -> Option<Vec<Place>> {
        let place = |scale: &Scale| scale.place(point.split_off(..scale.columns())?);
        self.scales.iter().map(place).collect()
    }

    fn point(&self, shares: &[f64]) -> Option<Vec<String>> {
        let mut point = Vec::new();
        for (scale, &share) in self.scales.iter().zip(shares) {
            point.extend(scale.values(share)?);
        }
        Some(point)
    }
}
