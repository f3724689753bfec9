//! What people submit and ask, and what their units do.

use std::sync::Arc;

use muster_engine::{campaign, study};
use muster_proto::api::{JobState, Retry};
use muster_proto::campaign::Order;
use muster_proto::campaign::view::Request;
use muster_proto::files::to_json;
use muster_proto::plan::{self, Options, document};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::role::Task;
use muster_proto::wire::Grant;
use muster_proto::{Hash, JobId, Refusal};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::coordinator::Coordinator;
use crate::scripted::Left;
use crate::world::{LEASE, NAMES, Shared};

const PLANS: [&str; 6] = [
    "[{id: a, matrix: {n: range(30)}, run: quick}]",
    "[{id: a, matrix: {n: range(4)}, gpus: 1, run: long}, {id: b, gpus: 2, run: x}]",
    "[{id: a, matrix: {n: range(4)}, locks: [l], run: x}, {id: b, locks: [l, m], run: long}]",
    "[{id: a, matrix: {n: range(3)}, retries: 1, run: flaky}, {id: b, each: a, gpus: 1, run: x}, {id: c, needs: b, run: x}]",
    "[{id: a, run: long}, {id: b, needs: a, cpus: 2, run: flaky}, {id: c, needs: [a, b], when: finished, run: x}]",
    "[{id: a, matrix: {n: range(5)}, gpus: 1, locks: [m], run: flaky}]",
];
const CAMPAIGN: &str = "{metric: {name: n, goal: maximize}, evaluate: trial, propose: x, budget: {candidates: 3}, parallel: 3}";

#[derive(Clone, Copy, Debug)]
pub enum UserAction {
    Submit,
    Study,
    Campaign,
    Cancel,
    Hold,
    Drain,
    /// Undrains, resumes and retries all that needs it.
    Mend,
}

pub fn duration(grant: &Grant, rng: &mut ChaCha8Rng) -> u64 {
    rng.random_range(match &grant.spec.run.to_string()[..] {
        "quick" => 1..40,
        "long" => LEASE..3 * LEASE,
        _ => 100..1_200,
    })
}

/// Fills in the receipt of a command that has run to its end.
pub fn behave(grant: &Grant, receipt: &mut Receipt, shared: &mut Shared) {
    let command = grant.spec.run.to_string();
    let role = grant.spec.role.as_deref();
    let left = match role {
        Some(role) if role.task == Task::Propose => {
            Left::files([(&format!("files/{}", role.cycle), "")])
        }
        Some(role) => Left::good(Some(role.task), &role.stage, receipt.cpu_ms as usize),
        None if command == "trial" => Left::metric(
            "n",
            shared.store.files(grant.snapshot.unwrap()).len() as f64 + shared.rng.random::<f64>(),
        ),
        None if command == "flaky" && shared.is_stormy() && shared.rng.random_ratio(1, 3) => {
            Left::failure()
        }
        None => Left::good(None, "", 0),
    };
    left.fill(receipt, grant, &mut shared.store);
    receipt.duration_ms = if command == "quick" { 10 } else { 1_000 };
    if shared.is_stormy() && shared.rng.random_ratio(1, 60) {
        receipt.outcome = Outcome::Fault;
        receipt.error = Some("its disk is full".to_owned());
    }
}

impl Coordinator {
    /// Refusals are part of the game.
    pub fn apply_user_action(
        &mut self,
        action: UserAction,
        shared: &mut Shared,
    ) -> Result<(), Refusal> {
        let jobs = self.queue.state().pool.jobs;
        let some_job = JobId(shared.rng.random_range(1..=jobs.max(1)));
        let wall = shared.wall();
        match action {
            UserAction::Submit => {
                let text = format!("units: {}", PLANS.choose(&mut shared.rng).unwrap());
                let options = Options {
                    default_name: "p".to_owned(),
                    ..Options::default()
                };
                let plan = Arc::new(
                    plan::resolve(&document::parse(text.as_bytes(), false).unwrap(), &options)
                        .unwrap()
                        .plan,
                );
                let hash = Hash::of(&to_json(&plan));
                shared.disk.plans.insert(hash, plan.clone());
                self.queue
                    .submit((hash, plan), None, Default::default())
                    .map(drop)
            }
            UserAction::Study | UserAction::Campaign => {
                let (plan, first) = match action {
                    UserAction::Study => shared.store.start_study(3, wall),
                    _ => shared.store.start_campaign(CAMPAIGN, wall),
                };
                self.queue.begin(plan, Default::default(), first).map(drop)
            }
            UserAction::Cancel => {
                let unit = (self.load(some_job, shared)?.steering.is_none() && shared.rng.random())
                    .then(|| "a".to_owned());
                self.queue.cancel(some_job, unit).map(drop)
            }
            UserAction::Hold => self
                .load(some_job, shared)
                .map(drop)
                .and_then(|()| self.queue.hold(some_job).map(drop)),
            UserAction::Drain => self.queue.drain(
                NAMES.choose(&mut shared.rng).unwrap(),
                Some(shared.rng.random()),
            ),
            UserAction::Mend => {
                let barred = self
                    .queue
                    .state()
                    .pool
                    .workers
                    .iter()
                    .filter(|(_, worker)| worker.bar.is_some());
                let barred: Vec<_> = barred.map(|(name, _)| name.clone()).collect();
                barred
                    .iter()
                    .try_for_each(|name| self.queue.drain(name.as_str(), None))?;
                (1..=jobs).for_each(|id| _ = self.mend(JobId(id), shared));
                Ok(())
            }
        }
    }

    fn mend(&mut self, id: JobId, shared: &mut Shared) -> Result<(), Refusal> {
        if shared
            .judge
            .state
            .jobs
            .get(&id)
            .is_none_or(|job| job.state() == JobState::Done)
        {
            return Ok(());
        }
        let wall = shared.wall();
        let status = self.load(id, shared)?.status();
        self.queue.resume(id).ok();
        let job = self.queue.job(id)?;
        let next = match (status.study, status.campaign) {
            _ if status.state == JobState::Cancelled => None,
            (Some(it), _) if it.reason.is_some() && !it.closed => {
                Some(study::retry(job, &mut shared.store, wall, None)?)
            }
            (_, Some(it)) if it.blocked.is_some() => {
                campaign::handle_request(
                    job,
                    &mut shared.store,
                    wall,
                    &Request::Order(Order::Retry),
                )?
                .1
            }
            _ => None,
        };
        match next.zip(job.steering.as_ref().map(|it| it.state)) {
            Some((next, from)) => self.queue.steer(id, from, next).map(drop),
            None => self
                .queue
                .retry(
                    id,
                    Retry {
                        cancelled: job.steering.is_none(),
                        ..Retry::default()
                    },
                )
                .map(drop),
        }
    }
}
