//! What was used of a pool, who has it now, and the call about a GPU that is held and not used.

use muster_engine::usage::{JobLabel, Tally};
use muster_proto::api::{Usage, UsageGrouping, UsageReport};
use muster_proto::ledger::{Entry, Event};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::LiveGpuUse;
use muster_proto::{JobId, limits};

use crate::sim::*;

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;

/// Lets time pass in which the workers are heard.
fn pass(sim: &mut Sim, millis: u64) {
    sim.clock += millis;
    for name in sim.workers.keys().cloned().collect::<Vec<_>>() {
        sim.sync(&name);
    }
}

fn entries(sim: &Sim) -> Vec<Entry> {
    let parse = |line: &Vec<u8>| serde_json::from_slice(line).unwrap();
    sim.lines.iter().map(parse).collect()
}

/// Returns the report since `since_ms`. It must be the same from a bookmark at any earlier event.
fn report(sim: &Sim, since_ms: u64, by: UsageGrouping) -> UsageReport {
    let since = now(since_ms).wall;
    let until = now(sim.clock).wall;
    let entries = entries(sim);
    let label_of = |job: JobId| JobLabel {
        name: "test".to_owned(),
        owner: if job == J1 { "ada" } else { "bob" }.to_owned(),
    };
    let finish = |mut tally: Tally, rest: &[Entry]| {
        for entry in rest {
            tally.apply(entry.at, &entry.event);
        }
        let totals = tally.finish(until, &sim.queue.live_use());
        totals.report(since, until, by, label_of)
    };
    let whole = finish(Tally::new(since), &entries);
    let mut earlier = Tally::new(now(0).wall);
    for (position, entry) in entries.iter().enumerate() {
        earlier.apply(entry.at, &entry.event);
        if earlier.is_before(since) {
            let resumed = finish(earlier.for_window(since), &entries[position + 1..]);
            assert_eq!(resumed, whole, "from event {}", entry.seq);
        }
    }
    whole
}

fn total(sim: &Sim, since_ms: u64) -> Usage {
    report(sim, since_ms, UsageGrouping::Owner).total
}

/// Gives a receipt an hour of CPU time, and GPU-0 this load and 1 kWh.
fn measured(load: f64) -> impl FnOnce(&mut Receipt) {
    move |receipt| {
        used(receipt, 1_000, false);
        receipt.gpus[0].utilisation = Some(load);
        receipt.gpus[0].energy_joules = Some(3_600_000.0);
        receipt.cpu_ms = HOUR;
    }
}

fn figures(usage: &Usage) -> (f64, Option<f64>, Option<f64>, Option<f64>) {
    (
        usage.gpu_hours,
        usage.gpu_busy_percent,
        usage.cpu_hours,
        usage.energy_kwh,
    )
}

#[test]
fn every_attempt_counts_however_it_ends_and_load_is_weighted_by_time() {
    let mut sim = Sim::new([("w", gpus(4, 1))]);
    sim.submit("units: [{id: a, gpus: 1, retries: 1, run: x}]");
    sim.claim("w");
    pass(&mut sim, HOUR);
    sim.end_with("w", "a", Outcome::Failed, measured(10.0));
    pass(&mut sim, HOUR);
    sim.end_with("w", "a", Outcome::HandedBack, measured(30.0));
    pass(&mut sim, HOUR);
    sim.input(|queue| queue.cancel(J1, None)).unwrap();
    // A cancelled attempt keeps its card until it has stopped.
    pass(&mut sim, HOUR);
    sim.end_with("w", "a", Outcome::Stopped, measured(80.0));
    pass(&mut sim, HOUR);

    let report = report(&sim, 0, UsageGrouping::Owner);
    assert_eq!(
        figures(&report.total),
        (4.0, Some(50.0), Some(3.0), Some(3.0))
    );
    assert_eq!(report.total.attempts, 3);
    assert_eq!(report.notes, NOTHING);
}

#[test]
fn only_the_part_of_an_attempt_within_the_window_counts() {
    let mut sim = Sim::new([("w", gpus(4, 1))]);
    sim.submit("units: [{id: a, gpus: 1, run: x}]");
    sim.claim("w");
    pass(&mut sim, 4 * HOUR);
    sim.end_with("w", "a", Outcome::Succeeded, measured(60.0));
    pass(&mut sim, HOUR);
    assert_eq!(
        figures(&total(&sim, 3 * HOUR)),
        (1.0, Some(60.0), Some(0.25), Some(0.25))
    );
    assert_eq!(report(&sim, 4 * HOUR + 1, UsageGrouping::Job).rows, []);
}

#[test]
fn a_running_attempt_counts_until_now_with_what_its_worker_has_measured() {
    let mut sim = Sim::new([("w", gpus(4, 2))]);
    sim.submit("units: [{id: a, gpus: 2, run: x}]");
    sim.claim("w");
    pass(&mut sim, HOUR);
    assert_eq!(figures(&total(&sim, 0)), (2.0, None, None, None));

    let live = LiveGpuUse {
        utilisation: Some(70.0),
        energy_joules: Some(7_200_000.0),
        unused_ms: Some(0),
    };
    sim.hold_mut("w", "a").gpu_use = [("GPU-0".to_owned(), live)].into();
    pass(&mut sim, HOUR);
    let report = report(&sim, HOUR, UsageGrouping::Owner);
    assert_eq!(figures(&report.total), (2.0, Some(70.0), None, Some(1.0)));
    assert_eq!(report.total.unmeasured.busy_gpu_hours, 1.0);
    assert_eq!(
        report.notes,
        [
            "the load of 50% of the GPU hours was not measured",
            "the energy of 50% of the GPU hours was not measured",
            "the CPU time of 1 running attempt is not counted yet"
        ]
    );
}

#[test]
fn a_lost_attempt_has_only_gpu_hours_and_a_reinstated_one_is_not_lost() {
    let mut sim = Sim::new([("w", gpus(4, 1))]);
    sim.submit("units: [{id: a, gpus: 1, run: x}]");
    sim.claim("w");
    sim.advance(HOUR);
    sim.advance(2 * HOUR);
    let lost = total(&sim, 0);
    assert_eq!(figures(&lost), (1.0, None, None, None));
    assert_eq!((lost.attempts, lost.lost), (1, 1));
    assert_eq!(total(&sim, 2 * HOUR).attempts, 0);

    sim.sync("w");
    pass(&mut sim, HOUR);
    sim.end_with("w", "a", Outcome::Succeeded, measured(90.0));
    let back = total(&sim, 0);
    assert_eq!(figures(&back), (4.0, Some(90.0), Some(1.0), Some(1.0)));
    assert_eq!((back.attempts, back.lost), (1, 0));
    assert_eq!(total(&sim, 2 * HOUR).gpu_hours, 2.0);
}

#[test]
fn a_lease_under_which_nothing_started_is_no_attempt() {
    let mut sim = Sim::new([("w", gpus(4, 1))]);
    sim.submit("units: [{id: a, gpus: 1, run: x}]");
    sim.claim("w");
    sim.input(|queue| queue.cancel(J1, None)).unwrap();
    sim.workers.get_mut("w").unwrap().held.clear();
    pass(&mut sim, MINUTE);
    assert_eq!(total(&sim, 0).attempts, 0);
}

#[test]
fn a_share_counts_as_its_part_of_the_card_and_rows_are_grouped() {
    let mut sim = Sim::new([("v", cpus(1)), ("w", gpus(2, 1))]);
    sim.submit("units: [{id: a, vram: 20GiB, run: x}]");
    sim.submit("units: [{id: b, vram: 40GiB, run: x}]");
    sim.submit("units: [{id: c, run: x}]");
    sim.claim("v");
    sim.claim("w");
    pass(&mut sim, 4 * HOUR);
    let rows = |by| -> Vec<(String, f64)> {
        let rows = report(&sim, 0, by).rows.into_iter();
        rows.map(|row| {
            let job = row.job.map(|job| job.to_string());
            let worker = row.worker.map(|worker| worker.to_string());
            (job.or(worker).or(row.owner).unwrap(), row.usage.gpu_hours)
        })
        .collect()
    };
    let row = |name: &str, hours| (name.to_owned(), hours);
    assert_eq!(
        rows(UsageGrouping::Owner),
        [row("bob", 2.0), row("ada", 1.0)]
    );
    assert_eq!(
        rows(UsageGrouping::Job),
        [row("j2", 2.0), row("j1", 1.0), row("j3", 0.0)]
    );
    assert_eq!(rows(UsageGrouping::Worker), [row("w", 3.0), row("v", 0.0)]);
}

#[test]
fn a_card_that_is_packed_beside_a_measured_cell_is_not_counted_twice() {
    let mut sim = Sim::new([("w", gpus(4, 1))]);
    sim.submit("units: [{id: a, matrix: {n: range(3)}, vram: auto, run: x}]");
    assert_eq!(sim.claim("w"), ["a.0"]);
    pass(&mut sim, HOUR);
    sim.hold_mut("w", "a.0").vram = Some(muster_proto::wire::LiveVram {
        peak_mib: 15_000,
        steady: true,
    });
    assert_eq!(sim.claim("w"), ["a.1", "a.2"]);
    pass(&mut sim, HOUR);
    assert!((total(&sim, 0).gpu_hours - 2.0).abs() < 1e-9);
}

#[test]
fn rows_and_queued_jobs_past_their_limits_are_left_out_and_counted() {
    let mut sim = Sim::new([("w", cpus(1))]);
    for _ in 0..=limits::QUEUED_JOBS_LISTED {
        sim.submit("units: [{id: a, run: x}]");
    }
    let activity = sim.queue.activity();
    assert_eq!(
        (activity.queue.len(), activity.jobs_left_out),
        (limits::QUEUED_JOBS_LISTED, 1)
    );

    sim.claim("w");
    let leased = entries(&sim).pop().unwrap();
    let Event::Leased { unit, lease, .. } = leased.event else {
        panic!("{leased:?}");
    };
    let mut tally = Tally::new(leased.at);
    for job in (0..=limits::USAGE_ROWS as u64).map(JobId) {
        let unit = unit.clone();
        let lease = lease.clone();
        tally.apply(leased.at, &Event::Leased { job, unit, lease });
    }
    let totals = tally.finish(leased.at, &sim.queue.live_use());
    let report = totals.report(leased.at, leased.at, UsageGrouping::Job, |_| {
        JobLabel::default()
    });
    assert_eq!((report.rows.len(), report.total.attempts), (1_000, 1_001));
    assert!(report.notes[1].contains("1000 of 1001 rows"));
}

#[test]
fn the_activity_names_each_cards_holders_and_puts_the_most_urgent_job_first() {
    let mut sim = Sim::new([("w", gpus(4, 2))]);
    sim.submit("units: [{id: a, gpus: 2, run: x}, {id: b, needs: [a], run: x}]");
    sim.claim("w");
    sim.submit("units: [{id: c, gpus: 1, run: x}]");
    sim.submit("units: [{id: d, gpus: 1, priority: 5, run: x}]");
    pass(&mut sim, MINUTE);
    let activity = sim.queue.activity();
    let holder = &activity.cards[1].holders[0];
    assert_eq!(
        (holder.job, &*holder.unit, holder.held_ms),
        (J1, "a", MINUTE)
    );
    let queue = activity.queue.iter();
    let queue: Vec<_> = queue
        .map(|job| (job.job.0, job.running, job.pending, job.ready))
        .collect();
    assert_eq!(queue, [(3, 0, 1, 1), (2, 0, 1, 1), (1, 1, 1, 0)]);
    assert_eq!(activity.queue[0].next.as_ref().unwrap().waited_ms, MINUTE);
}

/// Has `w` say for how many minutes `a` has not used each of its cards.
fn rest(sim: &mut Sim, minutes: &[Option<u64>]) {
    let gpu = |(position, minutes): (usize, &Option<u64>)| {
        let live = LiveGpuUse {
            unused_ms: minutes.map(|minutes| minutes * MINUTE),
            ..LiveGpuUse::default()
        };
        (format!("GPU-{position}"), live)
    };
    sim.hold_mut("w", "a").gpu_use = minutes.iter().enumerate().map(gpu).collect();
    pass(sim, MINUTE);
}

fn calls(sim: &Sim) -> Vec<String> {
    let events = entries(sim).into_iter().map(|entry| entry.event);
    let calls = events.filter(Event::needs_attention);
    calls.map(|event| event.describe()).collect()
}

#[test]
fn an_unused_gpu_calls_its_owner_once_for_each_rest_also_across_a_restart() {
    let mut sim = Sim::new([("w", gpus(4, 1))]);
    sim.submit("units: [{id: a, gpus: 1, run: x}]");
    sim.claim("w");
    let notes = |sim: &Sim| sim.queue.status(J1).unwrap().notes;
    rest(&mut sim, &[Some(29)]);
    assert_eq!(calls(&sim), NOTHING);
    rest(&mut sim, &[Some(30)]);
    sim.restart_coordinator();
    rest(&mut sim, &[]);
    rest(&mut sim, &[Some(32)]);
    assert_eq!(
        calls(&sim),
        [
            "admin's unit a has not used its GPU on w for at least 30m00s; `muster cancel j1 a` ends it"
        ]
    );
    assert_eq!(
        notes(&sim),
        ["a has not used its GPU on w for at least 30m00s"]
    );
    sim.assert_why(J1, "a", "has not used its GPU");

    rest(&mut sim, &[Some(0)]);
    let newest = entries(&sim).pop().unwrap().event;
    assert_eq!(newest.describe(), "a uses its GPU again");
    assert_eq!((calls(&sim).len(), notes(&sim).len()), (1, 0));
    rest(&mut sim, &[Some(30)]);
    assert_eq!(calls(&sim).len(), 2);
}

#[test]
fn one_unused_card_of_several_calls_after_the_plans_period_and_an_unmeasured_one_never() {
    let mut sim = Sim::new([("w", gpus(4, 2))]);
    sim.submit("{attention: {idle_gpu: 2h}, units: [{id: a, gpus: 2, run: x}]}");
    sim.claim("w");
    rest(&mut sim, &[None, Some(119)]);
    assert_eq!(calls(&sim), NOTHING);
    rest(&mut sim, &[None, Some(120)]);
    assert!(calls(&sim)[0].contains("1 of its 2 GPUs on w for at least 2h00m"));
}
