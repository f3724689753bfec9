//! Simulates users, who submit and change jobs. It also decides how long their units run and what those produce.

use std::sync::Arc;

use muster_engine::decider::commands::{
    CancelUnits, HoldJob, MakeMove, Once, ResumeJob, RetryUnits, SetDrain, StartDrivenJob,
    SubmitJob,
};
use muster_engine::decider::{Command, Request};
use muster_engine::driver;
use muster_engine::queue::{Job, JobUpdate, Origin};
use muster_proto::api::{JobState, Retry};
use muster_proto::files::to_json;
use muster_proto::plan::{self, Options, Plan, document};
use muster_proto::quota::{Quota, RemoveQuota, SetQuota};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::role::Task;
use muster_proto::wire::Grant;
use muster_proto::{Hash, JobId};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::scripted::{Store, UnitOutput};
use crate::shared::{LEASE, NAMES, Shared};

const PLANS: [&str; 12] = [
    "[{id: a, matrix: {n: range(30)}, run: quick}]",
    "[{id: a, matrix: {n: range(4)}, gpus: 1, run: long}, {id: b, gpus: 2, run: x}]",
    "[{id: a, matrix: {n: range(4)}, locks: [l], run: x}, {id: b, locks: [l, m], run: long}]",
    "[{id: a, matrix: {n: range(3)}, retries: 1, run: flaky}, {id: b, each: a, gpus: 1, run: x}, {id: c, needs: b, run: x}]",
    "[{id: a, run: long}, {id: b, needs: a, cpus: 2, run: flaky}, {id: c, needs: [a, b], when: finished, run: x}]",
    "[{id: a, matrix: {n: range(5)}, gpus: 1, locks: [m], run: flaky}]",
    "[{id: a, matrix: {n: range(5)}, gpus: 1, preemptible: true, run: long}]",
    "[{id: a, matrix: {n: range(2)}, gpus: 2, preemptible: true, run: long}, {id: b, gpus: 1, preemptible: true, locks: [l], run: long}]",
    "[{id: a, matrix: {n: range(2)}, gpus: 1, priority: 1, run: x}]",
    "[{id: a, matrix: {n: range(2)}, nodes: 2, gpus: 1, preemptible: true, run: wide}]",
    "[{id: a, nodes: 3, cpus: 2, retries: 1, run: flaky}, {id: b, nodes: 2, cpus: 3, run: wide}]",
    "[{id: a, nodes: 2, gpus: 1, priority: 1, locks: [m], run: wide}, {id: b, needs: a, nodes: 2, run: x}]",
];
const OWNERS: [Option<&str>; 3] = [None, Some("ada"), Some("bob")];
const CAMPAIGN: &str = "{metric: {name: n, goal: maximize}, evaluate: trial, propose: x, budget: {candidates: 3}, parallel: 3}";

#[derive(Clone, Copy, Debug)]
pub enum UserAction {
    Submit,
    Study,
    Campaign,
    Cancel,
    Hold,
    Drain,
    SetQuota,
    /// Undrains, removes quotas, resumes and retries all that needs it.
    Mend,
}

/// Returns how long a unit's command runs.
pub fn duration(grant: &Grant, shared: &mut Shared) -> u64 {
    shared.draw(match &grant.spec.run.to_string()[..] {
        "quick" => 1..40,
        "long" => LEASE..3 * LEASE,
        "wide" => LEASE..2 * LEASE,
        _ => 100..1_200,
    })
}

pub fn saves_checkpoints(grant: &Grant) -> bool {
    grant.spec.run.to_string() == "long"
}

/// Fills in the receipt of a command that has run to its end.
pub fn fill_in_receipt(grant: &Grant, receipt: &mut Receipt, shared: &mut Shared) {
    let command = grant.spec.run.to_string();
    let output = match grant.spec.role.as_deref() {
        Some(role) if role.task == Task::Propose => {
            UnitOutput::files([(&format!("files/{}", role.cycle), "")])
        }
        Some(role) => UnitOutput::good(Some(role.task), &role.stage, receipt.cpu_ms as usize),
        None if command == "trial" => {
            let files = shared.store.files(grant.snapshot.unwrap()).len();
            UnitOutput::metric("n", files as f64 + shared.rng.random::<f64>())
        }
        None if command == "flaky" && shared.is_stormy() && shared.rng.random_ratio(1, 3) => {
            UnitOutput::failure()
        }
        None => UnitOutput::good(None, "", 0),
    };
    output.fill(receipt, grant, &mut shared.store);
    receipt.duration_ms = if command == "quick" { 10 } else { 1_000 };
    if shared.is_stormy() && shared.rng.random_ratio(1, 60) {
        receipt.outcome = Outcome::Fault;
        receipt.error = Some("its disk is full".to_owned());
    }
}

/// Returns the requests with which a run begins.
pub fn first_actions(shared: &mut Shared) -> [UserAction; 4] {
    let choices = [
        UserAction::Study,
        UserAction::Campaign,
        UserAction::Submit,
        UserAction::Submit,
    ];
    [
        UserAction::SetQuota,
        UserAction::Submit,
        UserAction::Submit,
        *choices.choose(&mut shared.rng).unwrap(),
    ]
}

/// Refusals are part of the game, so nobody looks at the replies.
fn request(command: impl Command) -> Request {
    Request::new(command, drop)
}

/// Returns the commands with which a user does something. The user sees what has been committed.
pub fn requests(action: UserAction, shared: &mut Shared) -> Vec<Request> {
    let jobs = shared.disk.replayed.pool.jobs;
    let job = JobId(shared.rng.random_range(1..=jobs.max(1)));
    let now = shared.wall();
    match action {
        UserAction::Submit => submit(shared),
        UserAction::Study => vec![start(shared.store.start_study(3, now))],
        UserAction::Campaign => vec![start(shared.store.start_campaign(CAMPAIGN, now))],
        UserAction::Cancel => {
            let is_plain = shared
                .disk
                .replayed
                .jobs
                .get(&job)
                .is_some_and(|job| job.driver.is_none());
            let unit = (is_plain && shared.rng.random()).then(|| "a".to_owned());
            vec![request(CancelUnits { job, unit })]
        }
        UserAction::Hold => vec![request(HoldJob(job))],
        UserAction::Drain => {
            let worker = NAMES.choose(&mut shared.rng).unwrap().to_string();
            vec![request(SetDrain {
                worker,
                drain: Some(shared.rng.random()),
            })]
        }
        UserAction::SetQuota => {
            let quota = Quota {
                gpus: Some(shared.rng.random_range(0..4)),
                max_priority: shared.rng.random::<bool>().then_some(0),
                weight: Some(shared.rng.random_range(1..4).into()),
            };
            let owner = some_owner(shared);
            vec![request(SetQuota { owner, quota })]
        }
        UserAction::Mend => mend(shared),
    }
}

fn some_owner(shared: &mut Shared) -> Option<String> {
    OWNERS.choose(&mut shared.rng).unwrap().map(str::to_owned)
}

/// The submission is sent twice with one idempotency key, as by a client whose first try has timed out.
fn submit(shared: &mut Shared) -> Vec<Request> {
    let text = format!("units: {}", PLANS.choose(&mut shared.rng).unwrap());
    let options = Options {
        default_name: "p".to_owned(),
        ..Options::default()
    };
    let document = document::parse(text.as_bytes(), false).unwrap();
    let plan = Arc::new(plan::resolve(&document, &options).unwrap().plan);
    let hash = Hash::of(&to_json(&plan));
    shared.disk.plans.insert(hash, plan.clone());
    shared.judge.job_is_submitted();
    let key = Some(Hash(shared.rng.random()));
    let owner = some_owner(shared);
    let submission = || {
        let change = SubmitJob {
            plan: (hash, plan.clone()),
            snapshot: None,
            origin: Origin {
                owner: owner.clone(),
                ..Origin::default()
            },
        };
        request(Once { key, change })
    };
    vec![submission(), submission()]
}

fn start((plan, first_move): (Plan, JobUpdate)) -> Request {
    request(StartDrivenJob {
        plan,
        origin: Origin::default(),
        first_move,
    })
}

fn mend(shared: &mut Shared) -> Vec<Request> {
    let now = shared.wall();
    let state = &shared.disk.replayed;
    let mut requests = Vec::new();
    let owners = state.pool.quotas.keys().cloned().map(Some);
    for owner in owners.chain(state.pool.default_quota.map(|_| None)) {
        requests.push(request(RemoveQuota { owner }));
    }
    for (name, worker) in &state.pool.workers {
        if worker.restriction.is_some() {
            requests.push(request(SetDrain {
                worker: name.to_string(),
                drain: None,
            }));
        }
    }
    for job in state
        .jobs
        .values()
        .filter(|job| job.state() != JobState::Done)
    {
        requests.push(request(ResumeJob(job.id)));
        requests.push(retry(job, &mut shared.store, now));
    }
    requests
}

fn retry(job: &Job, store: &mut Store, now: muster_proto::Timestamp) -> Request {
    let retry = Retry {
        cancelled: job.driver.is_none(),
        ..Retry::default()
    };
    match driver::retry(job, store, now, &retry) {
        Ok(Some(update)) => request(MakeMove {
            job: job.id,
            from: job.steering.as_ref().unwrap().state,
            update,
            shell: None,
            reply: (),
        }),
        _ => request(RetryUnits { job: job.id, retry }),
    }
}
