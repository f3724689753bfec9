//! Decides whether the cells of a group are repeats of one experiment, which differ by seed alone.
//!
//! A test takes the spread within a group for chance. That is wrong if the cells also differ in a
//! parameter, in their code or in their command, or if one seed is counted twice.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use muster_client::Client;
use muster_proto::api::Recipe;
use muster_proto::plan::{Command, Setup};
use muster_proto::{Hash, Refusal, text};

use crate::show::results::{Group, Results, Row};

/// A metric's value for each seed. A seed is written as in `seed=3`.
pub type Sample = IndexMap<String, f64>;

/// How a cell was run, apart from its parameters. Each list has an entry for each unit of a joined row.
#[derive(Default)]
pub struct Procedure {
    code: Vec<Option<Hash>>,
    commands: Vec<(Command, BTreeMap<String, String>, Option<Setup>)>,
}

impl Procedure {
    /// Asks the pool, since `retry --set` can give one cell a command of its own.
    fn of(client: &Client, row: &Row) -> Result<Procedure, Refusal> {
        let mut procedure = Procedure::default();
        for (job, unit) in row.units() {
            let path = format!("/jobs/{job}/units/{unit}/recipe");
            let Recipe {
                snapshot,
                spec,
                setup,
                ..
            } = client.get(&path, &[])?;
            procedure.code.push(snapshot);
            procedure
                .commands
                .push((spec.run.clone(), spec.env.clone(), setup));
        }
        Ok(procedure)
    }

    pub fn has_same_code(&self, other: &Procedure) -> bool {
        self.code == other.code
    }

    pub fn has_same_command(&self, other: &Procedure) -> bool {
        self.commands == other.commands
    }
}

/// What a group's cells are to each other.
pub enum Likeness {
    /// They differ by seed alone, and were all run in this way.
    Repeats(Procedure),
    /// They differ in more. The text says in what, and what to do.
    Mixed(String),
}

impl Likeness {
    pub fn of(
        group: &Group<'_>,
        results: &Results,
        client: &Client,
        allows_mixed_code: bool,
    ) -> Result<Likeness, Refusal> {
        let varying = results.varying_parameters(&group.rows);
        if !varying.is_empty() {
            return Ok(Likeness::Mixed(format!(
                "differ in {}, not by seed alone; add that to --by, fix it with --where, or name it with --seed if it only counts repeats",
                text::some_of(&varying, 5)
            )));
        }
        let mut done = group.done();
        let Some(first_row) = done.next() else {
            return Ok(Likeness::Repeats(Procedure::default()));
        };
        let first = Procedure::of(client, first_row)?;
        for row in done {
            let other = Procedure::of(client, row)?;
            if !first.has_same_command(&other) {
                return Ok(Likeness::Mixed(
                    "were run with different commands, `env` or `setup`; keep them apart with --where, or by adding `job` to --by".to_owned(),
                ));
            }
            if !allows_mixed_code && !first.has_same_code(&other) {
                return Ok(Likeness::Mixed(
                    "come from different versions of the code; keep them apart with --where code=…, or pass --allow-mixed-code if the change cannot matter".to_owned(),
                ));
            }
        }
        Ok(Likeness::Repeats(first))
    }
}

/// Returns each seed's value. A seed that ran twice with the same result, as under `reuse`, counts once.
/// With two results it is refused, in words that go on from "the cells".
pub fn sample(group: &Group<'_>, seeds: &[String], metric: &str) -> Result<Sample, String> {
    let mut sample = Sample::new();
    for row in group.done() {
        let Some(value) = row.metric(metric) else {
            continue;
        };
        let params = &row.unit.params;
        let own_seeds = seeds.iter().filter(|key| !group.params.contains_key(*key));
        let seed = crate::show::pairs(own_seeds.filter_map(|key| Some((key, params.get(key)?))));
        let earlier = sample.insert(seed.clone(), value);
        if earlier.is_some_and(|earlier| earlier.to_bits() != value.to_bits()) {
            return Err(if seed.is_empty() {
                "have no seed that tells them apart; give the matrix a parameter `seed`".to_owned()
            } else {
                format!(
                    "have {seed} twice, with different results; keep one with --where, or add `job` to --by"
                )
            });
        }
    }
    Ok(sample)
}
