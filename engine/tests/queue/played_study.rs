//! A test helper that runs a study on a pool in memory. The test supplies the results of its agents and
//! experiments.

use crate::sim::*;
use crate::test_pool::*;
use muster_engine::{JobStorage, study};
use muster_proto::Refusal;
use muster_proto::api::{JobState, Retry};
use muster_proto::role::Task::{self};
use muster_proto::study::View;
use muster_proto::wire::Grant;
use serde_json::Value;

/// One unit as it was played. An experiment's cell has no task.
#[derive(Clone)]
pub struct PlayedUnit {
    pub task: Option<Task>,
    pub stage: String,
    pub cycle: u32,
    pub model: String,
    pub prompt: String,
    pub given: Files,
    /// How many units with this task came before.
    pub nth: usize,
}

pub struct Study {
    pub pool: TestPool,
    pub played: Vec<PlayedUnit>,
}

pub fn answer_if(unit: &PlayedUnit, task: Task, answer: Value) -> Option<UnitOutput> {
    (unit.task == Some(task)).then(|| UnitOutput::answer(answer))
}

impl Study {
    pub fn begin(max_cycles: u32) -> Study {
        let mut pool = TestPool::new(1);
        let (plan, first) = pool.store.start_study(max_cycles, now(0).wall);
        pool.sim
            .input(|queue| queue.start_driven_job(plan, Default::default(), first))
            .unwrap();
        Study {
            pool,
            played: Vec::new(),
        }
    }

    /// Every unit goes well unless `script` says otherwise.
    pub fn run(max_cycles: u32, script: impl FnMut(&PlayedUnit) -> Option<UnitOutput>) -> Study {
        Study::begin(max_cycles).play(script)
    }

    pub fn played_unit(&self, grant: &Grant, given: Files) -> PlayedUnit {
        let role = grant.spec.role.as_deref();
        let task = role.map(|it| it.task);
        let (stage, cycle, prompt) = role
            .map(|it| (it.stage.clone(), it.cycle, it.prompt.clone()))
            .unwrap_or_default();
        let model = role
            .and_then(|it| it.agent.model())
            .unwrap_or_default()
            .to_owned();
        PlayedUnit {
            task,
            stage,
            cycle,
            model,
            prompt,
            given,
            nth: self.played.iter().filter(|it| it.task == task).count(),
        }
    }

    pub fn play(mut self, mut script: impl FnMut(&PlayedUnit) -> Option<UnitOutput>) -> Study {
        loop {
            if self.pool.job().is_due() {
                self.pool
                    .make_move(|job, storage, now| {
                        Ok(((), Some(study::advance(job, storage, now)?)))
                    })
                    .unwrap();
                continue;
            }
            let Some((grant, given)) = self.pool.next_unit() else {
                return self;
            };
            let unit = self.played_unit(&grant, given);
            self.pool.end(
                &grant,
                script(&unit).unwrap_or_else(|| UnitOutput::good(unit.task, &unit.stage, unit.nth)),
            );
            self.played.push(unit);
        }
    }

    pub fn retry(mut self) -> Study {
        self.retry_with(&Retry::default()).unwrap();
        self
    }

    pub fn retry_with(&mut self, request: &Retry) -> Result<(), Refusal> {
        self.pool.make_move(|job, storage, now| {
            Ok(((), Some(study::retry(job, storage, now, request)?)))
        })
    }

    /// Returns the text of one of the files of the study's project.
    pub fn file(&mut self, path: &str) -> String {
        let files = self.view().files;
        let file = files
            .iter()
            .find(|file| file.path.as_str() == path)
            .unwrap();
        String::from_utf8(self.pool.store.get(file.sha256).unwrap()).unwrap()
    }

    /// Whether a line of the ledger has these words.
    pub fn has_recorded(&self, words: &str) -> bool {
        self.pool
            .sim
            .lines
            .iter()
            .any(|line| String::from_utf8_lossy(line).contains(words))
    }

    pub fn view(&mut self) -> View {
        study::view(self.pool.sim.queue.job(J1).unwrap(), &mut self.pool.store).unwrap()
    }

    pub fn results(&mut self, kind: &str) -> Vec<String> {
        self.view()
            .steps
            .into_iter()
            .filter(|it| it.kind == kind)
            .filter_map(|it| it.result)
            .collect()
    }

    pub fn of(&self, task: Task) -> Vec<&PlayedUnit> {
        self.played
            .iter()
            .filter(|it| it.task == Some(task))
            .collect()
    }

    #[track_caller]
    pub fn assert_blocked(&mut self, words: &str) {
        let reason = self.view().summary.reason.unwrap_or_default();
        assert!(
            self.pool.job().state() == JobState::Blocked && reason.contains(words),
            "{reason}"
        );
    }
}
