//! A campaign on a queue, whose units a test plays. The baseline's one file `x` holds its score, 0.

use muster_engine::campaign::{self, CampaignVerifier};
use muster_proto::campaign::State;
use muster_proto::campaign::view::{Request, Summary, View};
use muster_proto::receipt::Outcome;
use muster_proto::role::Assignment;
use muster_proto::wire::Grant;
use serde_json::json;

use crate::campaigns::{advance, begin};
use crate::sim::*;
use crate::test_pool::*;

/// A turn of the proposer or of the director, with the files of its snapshot.
pub struct Turn {
    pub grant: Grant,
    pub files: Files,
}

impl Turn {
    pub fn role(&self) -> &Assignment {
        self.grant.spec.role.as_ref().unwrap()
    }

    /// Returns its prompt and the text of all its files.
    pub fn everything(&self) -> String {
        format!("{}{:?}", self.role().prompt, self.files)
    }
}

pub struct PlayedCampaign {
    pub pool: TestPool,
}

/// What a proposer leaves that has written `text` to the file `x`.
pub fn writing(text: &str) -> UnitOutput {
    UnitOutput::files([("files/x", text)])
}

/// Plays a trial or a check. The first word of `x` is the score, and code with the word `crash` crashes.
fn measure(grant: &Grant, files: &Files) -> (UnitOutput, String) {
    let code = &files["x"];
    let score: f64 = code.split_whitespace().next().unwrap().parse().unwrap();
    if grant
        .params
        .get("purpose")
        .is_some_and(|it| it == "holdout")
    {
        let mut output = UnitOutput::metric("n", score + 0.731_9);
        output.fails = code.contains("overfit");
        return (output, "CANARY".to_owned());
    }
    if code.contains("crash") {
        return (
            UnitOutput::failure(),
            format!("KeyError: 7351\n{}", "shutting down\n".repeat(30)),
        );
    }
    let mut output = UnitOutput::metric("n", score);
    if !code.contains("quiet") {
        output.metrics.push(("seconds", 40.0 + score));
    }
    (output, format!("10%\r100%\nthe log of {score}\n"))
}

impl PlayedCampaign {
    /// Begins a campaign under the rule `strict`, with more `fields` in its file.
    pub fn new(fields: &str) -> PlayedCampaign {
        PlayedCampaign::with_metric("{name: n, goal: maximize}", fields)
    }

    pub fn with_metric(metric: &str, fields: &str) -> PlayedCampaign {
        let mut pool = TestPool::new(8);
        begin(
            &mut pool,
            &format!("{{metric: {metric}, evaluate: x, propose: x, keep: strict, {fields}}}"),
        );
        PlayedCampaign { pool }
    }

    fn end_with_log(&mut self, grant: &Grant, output: &UnitOutput, log: String) {
        let TestPool { sim, store } = &mut self.pool;
        let log = &store.put_files(&files([("log", &log)]))[0];
        let log = json!({"sha256": log.sha256, "size": log.size});
        sim.end_with("w", &grant.unit, Outcome::Succeeded, |receipt| {
            output.fill(receipt, grant, store);
            receipt.log = serde_json::from_value(log.clone()).unwrap();
        });
        advance(&mut self.pool);
    }

    /// Plays trials until only turns are left, and returns those, oldest first.
    pub fn turns(&mut self) -> Vec<Turn> {
        loop {
            self.pool.sim.sync("w");
            let held = self.pool.sim.workers["w"].held.iter();
            let mut units: Vec<Turn> = held
                .map(|(grant, ..)| Turn {
                    grant: grant.clone(),
                    files: self.pool.store.files(grant.snapshot.unwrap()),
                })
                .collect();
            let Some(position) = units.iter().position(|it| it.grant.spec.role.is_none()) else {
                return units;
            };
            let trial = units.remove(position);
            let (output, log) = measure(&trial.grant, &trial.files);
            self.end_with_log(&trial.grant, &output, log);
        }
    }

    pub fn end(&mut self, turn: &Turn, output: UnitOutput) {
        self.end_with_log(&turn.grant, &output, String::new());
    }

    /// Ends the oldest turn with `output`, and returns that turn.
    pub fn play(&mut self, output: UnitOutput) -> Turn {
        let turn = self.turns().remove(0);
        self.end(&turn, output);
        turn
    }

    /// Sends the campaign a user's request.
    pub fn request(&mut self, request: &Request) {
        self.pool
            .make_move(|job, storage, now| campaign::handle_request(job, storage, now, request))
            .unwrap();
    }

    /// Makes the move that is due once `ms` have passed.
    pub fn pass(&mut self, ms: u64) {
        let later = now(self.pool.sim.clock + ms).wall;
        self.pool
            .make_move(|job, storage, _| Ok(((), Some(campaign::advance(job, storage, later)?))))
            .unwrap();
    }

    /// Plays the trials that are left, and returns the campaign's status.
    pub fn summary(&mut self) -> Summary {
        self.turns();
        self.pool.job().status().campaign.unwrap()
    }

    pub fn states(&mut self) -> Vec<(String, State)> {
        let rows = self.summary().candidates.into_iter();
        rows.map(|row| (row.key, row.state)).collect()
    }

    pub fn view(&mut self) -> View {
        self.turns();
        campaign::view(self.pool.sim.queue.job(J1).unwrap(), &mut self.pool.store).unwrap()
    }

    /// Verifies the ledger with `old` replaced by `new` in its lines.
    pub fn verify(&self, old: &str, new: &str) -> Result<(), String> {
        let mut verifier = CampaignVerifier::default();
        for line in &self.pool.sim.lines {
            let line = String::from_utf8_lossy(line).replace(old, new);
            let entry = serde_json::from_str(&line).unwrap();
            verifier.check_entry(entry).map_err(|fault| fault.what)?;
        }
        Ok(())
    }
}

/// Returns the pairs in the form of [`PlayedCampaign::states`].
pub fn keyed<const N: usize>(pairs: [(&str, State); N]) -> Vec<(String, State)> {
    pairs.map(|(key, state)| (key.to_owned(), state)).into()
}
