//! Makes the cells of a sweep file, as its `method`, its `run_cap` and its metric's `target` say.

use super::{UNIT_ID, field, parameters, scalars};
use crate::formats::limits;
use crate::formats::plan::{Cells, Launch, Objective};
use crate::formats::search::{SEED_KEY, Search, Space};
use crate::readers::document::Node;
use crate::readers::fields::{At, Positive, given, required};
use crate::readers::matrix::{Matrix, Sample};
use crate::readers::search::SearchFields;
use crate::readers::{Options, PlanError, Result};
use crate::util::text;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Grid,
    Random,
    Bayes,
}

/// A sweep's parameters, with the way in which cells are made of them.
pub struct Parameters {
    method: Method,
    matrix: Matrix,
    pub launch: Launch,
}

/// A sweep's cells, with the search that draws them or that watches for their target.
pub struct SweepCells {
    pub cells: Cells,
    pub search: Option<Search>,
    /// How many leaders the search confirms.
    pub top: u32,
}

impl SweepCells {
    fn unconfirmed(cells: Cells, search: Option<Search>) -> SweepCells {
        SweepCells {
            cells,
            search,
            top: 0,
        }
    }
}

pub fn read(sweep: &Node, notes: &mut Vec<String>) -> Result<Parameters> {
    let method = field::<String>(sweep, "method")?;
    let line = method.as_ref().map_or(sweep.line, |method| method.line);
    let method = match &required(method, line, "the sweep", "method")?[..] {
        "grid" => Method::Grid,
        "random" => Method::Random,
        "bayes" => Method::Bayes,
        other => {
            let message = format!("the method `{other}` is not supported");
            let remedy = text::suggest(other, ["grid", "random", "bayes"]);
            return Err(PlanError::new(line, message, remedy));
        }
    };
    let mut reader = parameters::Reader {
        is_grid: method == Method::Grid,
        matrix: Matrix::at(line),
        launch: Launch::default(),
        notes,
    };
    let listed = field(sweep, "parameters")?;
    reader.parameters(
        &required(listed, sweep.line, "the sweep", "parameters")?,
        &[],
    )?;
    Ok(Parameters {
        method,
        matrix: reader.matrix,
        launch: reader.launch,
    })
}

impl Parameters {
    /// Refuses the flags of a search that this sweep cannot follow.
    fn check_flags(&self, flags: &SearchFields, objective: Option<&Objective>) -> Result<()> {
        let write_metric = "write `metric: {name: loss, goal: minimize}` in the file";
        let (message, remedy) = if flags.metric.is_some() {
            (
                "--minimize and --maximize do not go with a W&B sweep file",
                "leave the flag out; the file's `metric` and `method: bayes` make a search",
            )
        } else if flags.confirm.is_some() && self.method != Method::Bayes {
            (
                "--confirm-top and --confirm-seeds go only with a search",
                "write `method: bayes` in the file",
            )
        } else if flags.target.is_some() && objective.is_none() {
            ("--target needs a metric to go by", write_metric)
        } else {
            return Ok(());
        };
        Err(PlanError::new(0, message, remedy))
    }

    /// Makes the cells. `flags` holds what the command line says of the search.
    pub fn cells(
        mut self,
        sweep: &Node,
        objective: Option<&Objective>,
        mut flags: SearchFields,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<SweepCells> {
        self.check_flags(&flags, objective)?;
        let run_cap = field::<Positive>(&scalars::respelt(sweep), "run_cap")?;
        let count = options.count.or(run_cap.map(|cap| cap.value.0));
        let target =
            given(flags.target.take()).or_else(|| objective.and_then(|_| target(sweep, notes)));
        let endless = |kind: &str| {
            let remedy = "add `run_cap: 20`, or pass --count 20";
            PlanError::new(
                self.matrix.line,
                format!("a {kind} sweep has no end"),
                remedy,
            )
        };
        match self.method {
            Method::Bayes => {
                let count = count.ok_or_else(|| endless("Bayesian"))?;
                return self.search(objective, count, target, flags, options, notes);
            }
            Method::Random => {
                self.matrix.sample = Some(Sample {
                    count: count.ok_or_else(|| endless("random"))?,
                    seed: options.seed.unwrap_or(0),
                });
            }
            Method::Grid => {}
        }
        let cells = match (self.matrix.cells()?, count) {
            (cells, Some(count)) if u64::from(count) < cells.count() => cells.first(count.into()),
            (cells, _) => cells,
        };
        let Some((objective, target)) = objective.zip(target) else {
            return Ok(SweepCells::unconfirmed(cells, None));
        };
        if cells.count() > limits::SEARCH_CELLS.into() || !options.existing.is_empty() {
            notes.push(format!(
                "every cell runs, since a target is used only in a new job of up to {} cells",
                limits::SEARCH_CELLS
            ));
            return Ok(SweepCells::unconfirmed(cells, None));
        }
        let search = Search {
            unit: UNIT_ID.to_owned(),
            objective: objective.clone(),
            target: Some(target),
            seed: 0,
            space: Space::default(),
            confirm: None,
        };
        Ok(SweepCells::unconfirmed(cells, Some(search)))
    }

    fn search(
        self,
        objective: Option<&Objective>,
        count: u32,
        target: Option<f64>,
        flags: SearchFields,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<SweepCells> {
        let line = self.matrix.line;
        let Some(Objective { metric, goal }) = objective.cloned() else {
            return Err(PlanError::new(
                line,
                "`method: bayes` has no metric to go by",
                "add `metric: {name: loss, goal: minimize}`",
            ));
        };
        if flags.confirm.is_some() && !self.matrix.keys.contains_key(SEED_KEY) {
            notes.push(format!(
                "to confirm the leaders, every cell gets the parameter `{SEED_KEY}`, which the program must accept"
            ));
        }
        let fields = SearchFields {
            line,
            metric: Some(At {
                line,
                value: metric,
            }),
            goal: Some(At { line, value: goal }),
            count: Some(At {
                line,
                value: Positive(count),
            }),
            target: target.map(|value| At { line, value }),
            ..flags
        };
        let read = fields.read(UNIT_ID, self.matrix, options)?;
        notes.extend(read.notes);
        Ok(SweepCells {
            cells: read.cells,
            search: Some(read.search),
            top: read.top,
        })
    }
}

fn target(sweep: &Node, notes: &mut Vec<String>) -> Option<f64> {
    match field(&scalars::respelt(sweep.get("metric")?), "target") {
        Ok(target) => given(target),
        Err(error) => {
            notes.push(format!(
                "line {}: `target` is not a number, and is passed over",
                error.line
            ));
            None
        }
    }
}
