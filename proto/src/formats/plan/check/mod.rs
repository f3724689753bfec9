//! Validates a whole resolved plan. The CLI runs these checks so that it can name the line at fault, and the
//! coordinator runs them again before it accepts the plan.

mod graph;
mod search;
mod spec;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Block, Cells, Params, Plan, globs, imported_need, template};
use crate::Refusal;
use crate::formats::files::to_json;
use crate::formats::ids::parse_name;
use crate::formats::limits;
use crate::util::text;
use spec::{SoundSettings, check_command};

/// What is wrong, and with which field of which entry of `units`.
#[derive(Clone, Debug)]
pub struct CheckError {
    /// The position of the entry in `units`. It is absent if no one entry is to blame.
    pub block: Option<usize>,
    /// The name of the field, as a plan file spells it.
    pub field: &'static str,
    /// What is wrong.
    pub message: String,
    /// What the plan's author can do about it.
    pub remedy: String,
}

fn refuse<T>(
    field: &'static str,
    message: impl Into<String>,
    remedy: impl Into<String>,
) -> Result<T, CheckError> {
    Err(CheckError {
        block: None,
        field,
        message: message.into(),
        remedy: remedy.into(),
    })
}

/// Splits a parser's `cause: remedy`.
fn parsed<T>(field: &'static str, result: Result<T, String>) -> Result<T, CheckError> {
    result.or_else(|why| {
        let (message, remedy) = text::split_remedy(&why);
        refuse(field, message, remedy)
    })
}

impl From<CheckError> for Refusal {
    fn from(error: CheckError) -> Refusal {
        Refusal::bad_input(error.message, error.remedy)
    }
}

/// What an added plan must know of each entry that its job already has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// The entry's id.
    pub id: String,
    /// Its cells, which may be those that it follows with `each`. They are absent for a single
    /// unit.
    pub cells: Option<std::sync::Arc<Cells>>,
}

impl Plan {
    /// Checks the plan as an addition to `existing`, and gives each block's cells: its own, or
    /// those that it follows with `each`.
    pub fn check(&self, existing: &[Outline]) -> Result<Vec<Outline>, CheckError> {
        if self.units.is_empty() {
            return refuse(
                "units",
                "the plan has no units",
                "add `units`, each with an `id` and a `run`",
            );
        }
        self.check_settings()?;
        if let Some(search) = &self.search {
            self.check_search(search, !existing.is_empty())?;
        }
        self.check_units(existing)
    }

    /// Checks all of the plan but its units.
    pub fn check_settings(&self) -> Result<(), CheckError> {
        if let Some(crate::formats::attention::Notify::Run(command)) = &self.notify {
            check_command(command, None).map_err(|error| CheckError {
                field: "notify",
                ..error
            })?;
        }
        if self.name.is_empty() || self.name.len() > 200 || self.name.contains(char::is_control) {
            return refuse(
                "name",
                "the name is empty, too long or not one line",
                "use one line of up to 200 bytes",
            );
        }
        if self.max_parallel == Some(0) || self.max_gpus == Some(0) {
            return refuse(
                "max_parallel",
                "a cap of 0 lets nothing run",
                "use 1 or more",
            );
        }
        if let Some(setup) = &self.setup {
            check_command(&setup.run, None).map_err(|error| CheckError {
                field: "setup",
                ..error
            })?;
            parsed("setup", globs(&setup.files, &Params::new()))?;
        }
        Ok(())
    }

    fn check_units(&self, existing: &[Outline]) -> Result<Vec<Outline>, CheckError> {
        self.check_imports()?;
        let existing = [&self.imports[..], existing].concat();
        let mut outlines = existing.clone();
        outlines.extend(self.units.iter().map(|block| Outline {
            id: block.id.clone(),
            cells: block.cells.clone(),
        }));
        let edges = self.edges(&outlines)?;
        let mut sound = SoundSettings::default();
        for index in self.order(&edges, existing.len())? {
            let block = &self.units[index];
            if block.each.is_some() {
                outlines[existing.len() + index].cells = outlines[edges[index][0]].cells.clone();
            }
            let cells = outlines[existing.len() + index].cells.as_deref();
            check_block(block, cells)
                .and_then(|()| sound.check(block, cells))
                .and_then(|()| block.spec.check_cap(self.max_gpus))
                .map_err(|error| self.blame(index, error))?;
        }
        let total = outlines[self.imports.len()..]
            .iter()
            .map(Outline::count)
            .fold(0, u64::saturating_add);
        if total > limits::UNITS_PER_JOB {
            let message = format!(
                "the job would have {total} units, and the limit is {}",
                limits::UNITS_PER_JOB
            );
            return refuse("units", message, "split it into several jobs");
        }
        outlines.drain(..existing.len());
        Ok(outlines)
    }

    fn check_imports(&self) -> Result<(), CheckError> {
        let mut seen = HashSet::new();
        for import in &self.imports {
            if imported_need(&import.id).is_none() || !seen.insert(&import.id) {
                let message = format!("the import `{}` is malformed", import.id);
                return refuse("needs", message, "submit it with `muster`");
            }
            import.cells.as_deref().map_or(Ok(()), check_cells)?;
        }
        Ok(())
    }

    fn blame(&self, index: usize, error: CheckError) -> CheckError {
        CheckError {
            block: Some(index),
            message: format!("unit `{}`: {}", self.units[index].id, error.message),
            ..error
        }
    }
}

/// Checks an entry's id and its cells.
fn check_block(block: &Block, cells: Option<&Cells>) -> Result<(), CheckError> {
    parsed("id", parse_name(&block.id))?;
    if let Some(own) = &block.cells {
        check_cells(own)?;
    }
    match &block.each {
        Some(_) if block.cells.is_some() => {
            return refuse(
                "each",
                "it has both `each` and a `matrix`",
                "remove one: `each` brings its own cells",
            );
        }
        Some(id) if cells.is_none() => {
            return refuse(
                "each",
                format!("`{id}` has no cells"),
                format!("write `needs: [{id}]` instead"),
            );
        }
        Some(id) if block.needs.contains(id) => {
            return refuse(
                "needs",
                format!("`{id}` is in both `each` and `needs`"),
                "remove it from `needs`",
            );
        }
        _ => {}
    }
    if block.spec.stop_early.is_some() && cells.is_none() {
        return refuse(
            "stop_early",
            "`stop_early` compares cells, and it has none",
            "give it a `matrix`",
        );
    }
    Ok(())
}

impl Outline {
    /// How many units the entry stands for.
    pub fn count(&self) -> u64 {
        self.cells.as_ref().map_or(1, |cells| cells.count())
    }
}

fn check_cells(cells: &Cells) -> Result<(), CheckError> {
    let mut keys: Vec<&str> = cells.keys().collect();
    if let Some(key) = keys.iter().find(|key| !template::is_key(key)) {
        return refuse(
            "matrix",
            format!("`{key}` cannot be a parameter's name"),
            "use letters, digits, `_`, `-` and `.`",
        );
    }
    keys.sort_unstable();
    let is_ragged = cells
        .axes
        .iter()
        .any(|axis| axis.rows.iter().any(|row| row.len() != axis.keys.len()));
    if is_ragged || cells.count() == 0 || keys.windows(2).any(|pair| pair[0] == pair[1]) {
        return refuse(
            "matrix",
            "its matrix is malformed",
            "submit it with `muster`",
        );
    }
    let rows = || cells.axes.iter().map(|axis| axis.rows.iter());
    let longest: usize = rows()
        .map(|rows| rows.map(|row| to_json(row).len()).max().unwrap_or(0))
        .sum();
    if longest + to_json(&keys).len() > limits::UNIT_BYTES {
        return refuse(
            "matrix",
            "a cell's parameters exceed 64 KiB",
            "put long values in a file, and pass its name",
        );
    }
    let mut values = rows().flatten().flatten().flatten();
    if values.any(|value| value.contains('\0')) {
        return refuse(
            "matrix",
            "a program cannot be given a NUL character",
            "remove it",
        );
    }
    Ok(())
}
