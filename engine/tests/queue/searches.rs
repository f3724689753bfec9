//! An adaptive search in the queue: when it draws, how it ends, and how it confirms its leaders.

use std::collections::BTreeSet;

use muster_engine::driver;
use muster_engine::queue::Job;
use muster_proto::api::{JobState, Retry, UnitState};
use muster_proto::plan::Params;
use muster_proto::receipt::{Metric, Outcome};
use muster_proto::wire::Rung;

use crate::sim::*;
use crate::test_pool::*;

const LINE: &str = "matrix: {x: 'uniform(0,1)'}";

/// A pool with a search for the lowest `loss`. `search` and `rest` complete its plan.
fn searching(slots: u32, matrix: &str, search: &str, rest: &str) -> TestPool {
    let mut pool = TestPool::new(slots);
    pool.sim.submit(&format!(
        "units:\n  - {{id: t, run: x, {matrix}, search: {{metric: loss, goal: min, {search}}}}}\n{rest}"
    ));
    pool
}

fn number(params: &Params, key: &str) -> f64 {
    params[key].parse().unwrap()
}

impl TestPool {
    /// Makes moves and grants until neither is left, and returns the units that run.
    fn fill(&mut self) -> Vec<String> {
        while !self.sim.claim("w").is_empty() || self.job().is_due() {
            self.make_move(|job, storage, now| Ok(((), driver::next_move(job, storage, now)?)))
                .unwrap();
        }
        self.sim.holds("w")
    }

    /// Ends a unit with this loss, or as failed if it has none.
    fn end_with_loss(&mut self, unit: &str, loss: Option<f64>) {
        let outcome = loss.map_or(Outcome::Failed, |_| Outcome::Succeeded);
        self.sim.end_with("w", unit, outcome, |receipt| {
            receipt
                .metrics
                .extend(loss.map(|loss| ("loss".to_owned(), Metric(loss))));
        });
    }

    /// Runs the job until it rests, and returns the units in the order in which they ended.
    fn search(&mut self, loss: impl Fn(&Params) -> Option<f64>) -> Vec<String> {
        let mut ended = Vec::new();
        while let Some(unit) = self.fill().into_iter().next() {
            self.end_with_loss(&unit, loss(&self.params(&unit)));
            ended.push(unit);
        }
        ended
    }

    fn params(&self, unit: &str) -> Params {
        self.job().params(self.job().find(unit).unwrap())
    }

    fn drawn(&self, cells: std::ops::Range<u32>, key: &str) -> Vec<f64> {
        cells
            .map(|cell| number(&self.params(&format!("t.{cell}")), key))
            .collect()
    }
}

fn count_if(values: &[f64], holds: impl Fn(f64) -> bool) -> usize {
    values.iter().filter(|&&value| holds(value)).count()
}

#[test]
fn later_cells_gather_at_the_optimum_and_what_needs_them_waits_for_all() {
    let rest = "  - {id: eval, each: t, run: x}\n  - {id: sum, needs: t, run: x}";
    let mut pool = searching(2, LINE, "count: 40", rest);
    pool.sim
        .assert_why(J1, "t.39", "waits for the search to draw its values");
    let ended = pool.search(|params| {
        Some(
            params
                .get("x")
                .map_or(0.0, |_| (number(params, "x") - 0.3).abs()),
        )
    });
    assert_eq!((ended.len(), pool.sim.job_state(J1)), (81, JobState::Done));
    let position = |name: &str| ended.iter().position(|unit| unit == name);
    assert!(position("sum") > position("t.39"));
    assert_eq!(pool.params("eval.39"), pool.params("t.39"));
    assert!(count_if(&pool.drawn(20..40, "x"), |x| (x - 0.3).abs() < 0.15) >= 14);
    assert!(pool.job().status().search.unwrap().leaders[0].value < 0.02);
    let cells = pool.job().graph(0)[0].cells.clone().unwrap();
    assert_eq!(cells.params(39), pool.params("t.39"));
}

#[test]
fn a_quarter_of_the_cells_run_at_once_unless_the_plan_says_otherwise() {
    assert_eq!(searching(64, LINE, "count: 60", "").fill().len(), 15);
    let mut wide = searching(64, LINE, "count: 60", "max_parallel: 30");
    assert_eq!(wide.fill().len(), 30);

    let mut narrow = searching(12, LINE, "count: 60", "");
    assert_eq!(narrow.fill().len(), 12);
    assert!(!narrow.params("t.12").is_empty() && narrow.params("t.13").is_empty());
}

#[test]
fn draws_survive_a_restart_and_a_saved_state() {
    let mut pool = searching(8, LINE, "count: 30", "");
    pool.fill();
    pool.end_with_loss("t.0", Some(1.0));
    pool.fill();
    let before = pool.job().clone();
    assert!(!pool.params("t.8").is_empty());
    assert_eq!(Job::restore(&before.save().unwrap()).unwrap(), before);
    pool.sim.restart_coordinator();
    assert_eq!(*pool.job(), before);
    assert_eq!(pool.search(|params| Some(number(params, "x"))).len(), 29);
}

#[test]
fn a_finite_space_ends_early_with_each_allowed_point_run_once() {
    let matrix =
        "matrix: {a: [1, 2, 3], b: [p, q, r], n: 'randint(1,4)', zip: [a, b], exclude: [{b: q}]}";
    let rest = "  - {id: eval, each: t, run: x}\n  - {id: sum, needs: [t, eval], run: x}";
    let mut pool = searching(3, matrix, "count: 50", rest);
    let ended = pool.search(|_| Some(1.0));
    let cells = ended.iter().filter(|unit| unit.starts_with("t."));
    let points: BTreeSet<String> = cells
        .map(|unit| pool.params(unit).into_values().collect())
        .collect();
    assert_eq!(
        Vec::from_iter(points),
        ["1p1", "1p2", "1p3", "1p4", "3r1", "3r2", "3r3", "3r4"]
    );
    assert_eq!((ended.len(), pool.sim.job_state(J1)), (17, JobState::Done));
    pool.sim
        .assert_why(J1, "eval.11", "every point of the matrix has been drawn");
    assert_eq!(
        pool.job().needed(pool.job().find("sum").unwrap()).count(),
        16
    );
}

#[test]
fn no_cell_starts_after_the_target_is_reached_and_running_ones_finish() {
    let mut pool = searching(2, LINE, "count: 40, target: 0.5", "");
    pool.fill();
    pool.end_with_loss("t.0", Some(0.6));
    assert_eq!(pool.fill(), ["t.1", "t.2"]);
    pool.end_with_loss("t.2", Some(0.5));
    assert_eq!(pool.search(|_| Some(0.7)), ["t.1"]);
    assert_eq!(pool.sim.job_state(J1), JobState::Done);
    pool.sim
        .assert_why(J1, "t.3", "t.2 has reached the target of 0.5");
}

#[test]
fn the_search_keeps_away_from_failures_and_values_that_are_not_finite() {
    let mut pool = searching(1, LINE, "count: 60", "");
    pool.search(|params| match number(params, "x") {
        x if x < 0.3 => None,
        x if x > 0.7 => Some(f64::NEG_INFINITY),
        x => Some((x - 0.5).abs()),
    });
    assert!(count_if(&pool.drawn(20..60, "x"), |x| !(0.3..=0.7).contains(&x)) <= 8);
    assert_eq!(pool.sim.job_state(J1), JobState::Failed);

    pool.sim
        .input(|queue| queue.retry(J1, Retry::default()))
        .unwrap();
    pool.search(|_| Some(-1.0));
    assert_eq!(pool.sim.job_state(J1), JobState::Done);
    assert_eq!(pool.job().status().search.unwrap().leaders[0].value, -1.0);
}

#[test]
fn cells_that_were_stopped_early_guide_the_search_but_never_lead_it() {
    let matrix = format!("{LINE}, stop_early: {{metric: loss, goal: min, eta: 50}}");
    let mut pool = searching(1, &matrix, "count: 40", "");
    while let Some(unit) = pool.fill().pop() {
        // Only the first cell is done, and all others are behind it at the rung.
        let is_first = unit == "t.0";
        let loss = if is_first {
            -1.0
        } else {
            (number(&pool.params(&unit), "x") - 0.2).abs()
        };
        let rung = Rung {
            step: 1,
            value: Metric(loss),
        };
        pool.sim.hold_mut("w", &unit).rungs.push(rung);
        pool.sim.sync("w");
        let outcome = if is_first {
            Outcome::Succeeded
        } else {
            Outcome::Stopped
        };
        pool.sim.end_with("w", &unit, outcome, |receipt| {
            receipt
                .metrics
                .insert("loss".to_owned(), Metric(if is_first { 5.0 } else { loss }));
        });
    }
    assert_eq!(pool.sim.state("t.39"), UnitState::Skipped);
    assert!(count_if(&pool.drawn(1..40, "x"), |x| (x - 0.2).abs() < 0.03) >= 2);
    assert_eq!(pool.job().status().search.unwrap().leaders[0].unit, "t.0");
}

#[test]
fn a_search_with_nothing_to_go_by_is_held_once() {
    let mut silent = searching(1, LINE, "count: 20", "");
    silent.fill();
    silent.sim.finish("w", "t.0");
    silent.fill();
    silent.sim.assert_why(
        J1,
        "t.9",
        "t.0 finished without `loss`, on which the search depends",
    );

    let mut broken = searching(1, LINE, "count: 20", "");
    assert!(broken.search(|_| None).len() <= 11);
    assert_eq!(broken.sim.job_state(J1), JobState::Blocked);
    broken
        .sim
        .assert_why(J1, "t.19", "10 cells have failed and none is done");
    broken.sim.input(|queue| queue.resume(J1)).unwrap();
    broken.search(|_| None);
    assert_eq!(broken.job().status().counts.failed, 20);
}

#[test]
fn a_held_search_draws_nothing_and_a_cancelled_one_goes_on_after_a_retry() {
    let mut pool = searching(4, LINE, "count: 16, confirm: {top: 1, seeds: 2}", "");
    let running = pool.fill();
    pool.sim.input(|queue| queue.hold(J1)).unwrap();
    for unit in running {
        pool.end_with_loss(&unit, Some(1.0));
    }
    assert_eq!(pool.fill(), NOTHING);
    assert!(pool.params("t.4").is_empty());
    assert_eq!(pool.sim.job_state(J1), JobState::Blocked);

    pool.sim.input(|queue| queue.resume(J1)).unwrap();
    pool.sim.input(|queue| queue.cancel(J1, None)).unwrap();
    assert_eq!(
        (pool.fill().len(), pool.sim.job_state(J1)),
        (0, JobState::Cancelled)
    );
    pool.sim
        .input(|queue| queue.retry(J1, Retry::default()))
        .unwrap();
    pool.sim
        .input(|queue| queue.cancel(J1, Some("t.9".to_owned())))
        .unwrap();
    assert_eq!(pool.search(|_| Some(1.0)).len(), 13);
}

#[test]
fn fresh_seeds_show_that_the_lucky_leader_is_not_the_best() {
    let search = "count: 3, confirm: {top: 2, seeds: 3}";
    let mut pool = searching(2, "matrix: {x: [1, 2, 3]}", search, "");
    pool.search(
        |params| match (number(params, "x"), number(params, "seed")) {
            (3.0, 0.0) => Some(0.5),
            (x, seed) => Some(10.0 * x + seed),
        },
    );
    let summary = pool.job().status().search.unwrap();
    let figures = summary.leaders.iter().map(|leader| {
        let confirmed = leader.confirmed.clone().unwrap();
        (leader.value, confirmed.n, confirmed.mean.unwrap())
    });
    assert_eq!(Vec::from_iter(figures), [(0.5, 3, 32.0), (10.0, 3, 12.0)]);
    // Student's t for two degrees of freedom is 4.3027, and the standard deviation is 1.
    let half_width = summary.leaders[0].confirmed.clone().unwrap().ci95.unwrap();
    assert!((half_width - 4.3027 / 3_f64.sqrt()).abs() < 1e-3);
    assert_eq!(pool.sim.job_state(J1), JobState::Done);
}

#[test]
fn cells_that_are_drawn_later_share_a_gpu_by_what_earlier_ones_used() {
    let mut machine = gpus(8, 1);
    machine.features = muster_proto::features::of_worker();
    let mut pool = TestPool {
        sim: Sim::new([("w", machine)]),
        store: Store::default(),
    };
    pool.sim.submit(&format!(
        "max_parallel: 8\nunits: [{{id: t, run: x, vram: auto, {LINE}, search: {{metric: loss, goal: min, count: 16}}}}]"
    ));
    assert_eq!(pool.fill(), ["t.0"]);
    pool.sim
        .end_with("w", "t.0", Outcome::Succeeded, |receipt| {
            used(receipt, 1_000, false);
            receipt.metrics.insert("loss".to_owned(), Metric(1.0));
        });
    assert_eq!(pool.fill().len(), 8);
}

#[test]
fn every_distribution_of_a_sweep_file_is_searched_within_its_bounds() {
    let mut pool = TestPool::new(4);
    pool.sim.submit(
        "program: t.py\nmethod: bayes\nrun_cap: 40\nmetric: {name: loss, goal: maximize}\nparameters:
          log: {distribution: log_uniform_values, min: 1e-5, max: 0.1}
          steps: {distribution: q_log_uniform_values, min: 8, max: 256, q: 8}
          normal: {distribution: normal, mu: 5, sigma: 2}
          rounded: {distribution: q_log_normal}
          beta: {distribution: beta, a: 2, b: 5}
          whole: {min: -3, max: 3}
          flat: {min: 0.5, max: 0.5}
          odds: {values: [a, b, never], probabilities: [0.9, 0.1, 0]}
          fixed: {value: 7}",
    );
    let ended = pool.search(|params| Some(number(params, "log").ln()));
    assert_eq!(ended.len(), 40);
    let mut high = 0;
    for unit in &ended[20..] {
        let params = pool.params(unit);
        let value = |key| number(&params, key);
        assert!((1e-5..=0.1).contains(&value("log")) && (0.0..=1.0).contains(&value("beta")));
        assert!(value("steps") % 8.0 == 0.0 && (8.0..=256.0).contains(&value("steps")));
        assert!(params["whole"].parse::<i32>().unwrap().abs() <= 3 && value("rounded") >= 0.0);
        assert!(value("normal").is_finite() && params["odds"] != "never");
        assert_eq!((value("flat"), value("fixed")), (0.5, 7.0));
        high += usize::from(value("log") > 1e-3);
    }
    assert!(high >= 16, "{high}");
}

#[test]
fn the_time_left_counts_the_cells_that_are_not_drawn_yet() {
    let mut pool = searching(1, LINE, "count: 20", "");
    let first = pool.fill().remove(0);
    for _ in 0..10 {
        pool.sim.advance(1_000);
        pool.sim.sync("w");
    }
    pool.end_with_loss(&first, Some(1.0));
    pool.fill();
    let left = pool.sim.queue.status(J1).unwrap().time_left.unwrap();
    assert_eq!((left.ms, left.unknown_units), (190_000, 0));
}
