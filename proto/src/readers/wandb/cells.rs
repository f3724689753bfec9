//! Makes the cells of a sweep file, as its `method`, its `run_cap` and its metric's `target` say.

use super::{UNIT_ID, field, parameters, scalars};
use crate::formats::limits;
use crate::formats::plan::{Cells, Launch, Objective};
use crate::formats::search::{Search, Space};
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
    /// Returns the cells, with the search that draws them or that watches for their target.
    pub fn cells(
        mut self,
        sweep: &Node,
        objective: Option<&Objective>,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<(Cells, Option<Search>)> {
        let run_cap = field::<Positive>(&scalars::respelt(sweep), "run_cap")?;
        let count = options.count.or(run_cap.map(|cap| cap.value.0));
        let target = objective.and_then(|_| target(sweep, notes));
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
                return self.search(objective, count, target, options, notes);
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
            return Ok((cells, None));
        };
        if cells.count() > limits::SEARCH_CELLS.into() || !options.existing.is_empty() {
            notes.push(format!(
                "every cell runs, since `metric.target` is used only in a new job of up to {} cells",
                limits::SEARCH_CELLS
            ));
            return Ok((cells, None));
        }
        let search = Search {
            unit: UNIT_ID.to_owned(),
            objective: objective.clone(),
            target: Some(target),
            seed: 0,
            space: Space::default(),
            confirm: None,
        };
        Ok((cells, Some(search)))
    }

    fn search(
        self,
        objective: Option<&Objective>,
        count: u32,
        target: Option<f64>,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<(Cells, Option<Search>)> {
        let line = self.matrix.line;
        let Some(Objective { metric, goal }) = objective.cloned() else {
            return Err(PlanError::new(
                line,
                "`method: bayes` has no metric to go by",
                "add `metric: {name: loss, goal: minimize}`",
            ));
        };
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
            ..SearchFields::default()
        };
        let read = fields.read(UNIT_ID, self.matrix, options)?;
        notes.extend(read.notes);
        Ok((read.cells, Some(read.search)))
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
