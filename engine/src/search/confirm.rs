//! Runs the leaders of a search again on fresh seeds, and sums up those runs.
//!
//! The run that made a cell a leader is left out of its mean, since it was chosen for being good.

use muster_proto::search::{Confirm, Confirmed, Draw, SEED_KEY, Skip};
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use super::Move;
use super::results::{Cell, Results};

impl Move<'_> {
    /// Draws the confirming runs once the search is over, and brings the leaders' figures up to date.
    pub(super) fn confirm(&mut self, confirm: &Confirm, searched: &Results, runs: &Results) {
        if self.job.awaits_confirmation() {
            self.draw_confirming_runs(confirm, searched, runs);
        }
        if self.made.summary.confirms {
            let runs_by_leader = runs.cells.chunks(confirm.seeds.len());
            for (leader, runs) in self.made.summary.leaders.iter_mut().zip(runs_by_leader) {
                leader.confirmed = Some(sum_up(runs));
            }
        }
    }

    fn draw_confirming_runs(&mut self, confirm: &Confirm, searched: &Results, runs: &Results) {
        let runs_by_leader = runs.cells.chunks(confirm.seeds.len());
        let top = runs_by_leader.len();
        let leaders = searched.leaders(self.job, top);
        for (leader, runs) in leaders.iter().zip(runs_by_leader) {
            for (run, seed) in runs.iter().zip(&confirm.seeds) {
                let mut params = leader.params.clone();
                params.insert(SEED_KEY.to_owned(), seed.to_string());
                let unit = self.job.unit_name(run.index);
                self.made.draws.push(Draw { unit, params });
            }
        }
        if leaders.len() < top {
            self.made.skips.push(Skip {
                unit: confirm.unit.clone(),
                with_drawn: false,
                reason: format!("fewer than {top} cells of the search have a result"),
            });
        }
        self.made.summary.leaders = leaders;
        self.made.summary.confirms = true;
    }
}

fn sum_up(runs: &[Cell]) -> Confirmed {
    let values: Vec<f64> = runs.iter().filter_map(Cell::finite_value).collect();
    let n = values.len() as f64;
    let half_width = |t: StudentsT| t.inverse_cdf(0.975) * (&values).std_dev() / n.sqrt();
    let ci95 = StudentsT::new(0.0, 1.0, n - 1.0).ok().map(half_width);
    Confirmed {
        seeds: runs.len() as u32,
        n: values.len() as u32,
        mean: Some((&values).mean()).filter(|mean| mean.is_finite()),
        ci95: ci95.filter(|half| half.is_finite()),
    }
}
