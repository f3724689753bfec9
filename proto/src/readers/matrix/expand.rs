//! Expands a matrix to its cells: cross, `zip`, `exclude`, `sample` and `include`, in that order.

use std::collections::HashSet;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Matrix, Sample, Values, too_many_values};
use crate::formats::limits;
use crate::formats::plan::{Axis, Cells};
use crate::readers::fields::At;
use crate::readers::{PlanError, Result};
use crate::util::text;

type Row = Vec<Option<String>>;

impl Matrix {
    /// Expands the matrix to its cells.
    pub fn cells(&self) -> Result<Cells> {
        let crossed = Cells { axes: self.axes()? };
        if self.sample.is_none()
            && let Some((key, values)) = self.drawn_keys().next()
        {
            return Err(PlanError::new(
                values.line,
                format!("`{key}` is a distribution, but nothing says how many cells to draw"),
                "add `sample: {count: 20}` to the matrix, or pass --count",
            ));
        }
        let count = self
            .sample
            .map_or(crossed.count(), |sample| sample.count.into());
        self.check_size(&crossed, count)?;
        if self.is_plain() && !self.keys.is_empty() {
            return Ok(crossed);
        }
        self.check_table_size(count)?;
        let mut table = self.table(&crossed)?;
        self.include_in(&mut table);
        if table.rows.is_empty() {
            return Err(PlanError::new(
                self.line,
                "this matrix has no cells",
                "give it values, or exclude less",
            ));
        }
        Ok(Cells { axes: vec![table] })
    }

    /// Whether the cells are every combination of the axes, and so need not be spelt out.
    fn is_plain(&self) -> bool {
        self.sample.is_none() && self.include.is_empty() && self.exclude.is_empty()
    }

    /// The keys whose values are drawn at random, and not crossed.
    fn drawn_keys(&self) -> impl Iterator<Item = (&String, &At<Values>)> {
        self.keys
            .iter()
            .filter(|(_, values)| !matches!(values.value, Values::Listed(_)))
    }

    /// Refuses `count` cells if they are too many for a job, or too large to spell out.
    fn check_size(&self, crossed: &Cells, count: u64) -> Result<()> {
        let mean_row_bytes = |axis: &Axis| {
            let values = axis.rows.iter().flatten().flatten();
            // In JSON each value has two quotes and a comma.
            values.map(|value| value.len() + 3).sum::<usize>() / axis.rows.len()
        };
        let cell_bytes: usize = crossed.axes.iter().map(mean_row_bytes).sum();
        if count > limits::UNITS_PER_JOB
            || (!self.is_plain() && count * cell_bytes as u64 > limits::RESOLVED_PLAN_BYTES)
        {
            return Err(PlanError::new(
                self.line,
                format!(
                    "this matrix is too large: it has {count} cells, and a job at most 1000000"
                ),
                "use fewer values, or draw some with `sample: {count: N}`",
            ));
        }
        Ok(())
    }

    /// Refuses a table of `count` cells that `include` would give too many values.
    fn check_table_size(&self, count: u64) -> Result<()> {
        let included = self.include.iter().flat_map(|cell| cell.value.keys());
        let columns: HashSet<&String> = self.keys.keys().chain(included).collect();
        if (count as usize + self.include.len()) * columns.len() > limits::TABLE_VALUES {
            return Err(too_many_values(self.line, limits::TABLE_VALUES));
        }
        Ok(())
    }

    /// Spells out the cells that `exclude` and `sample` leave, with one row for each.
    fn table(&self, crossed: &Cells) -> Result<Axis> {
        let drawn_keys = self.drawn_keys().map(|(key, _)| key.as_str());
        let keys: Vec<String> = crossed.keys().chain(drawn_keys).map(Into::into).collect();
        let exclusions = self.exclusions(&keys)?;
        let is_kept = |row: &Row| {
            !exclusions
                .iter()
                .any(|exclusion| has_values(row, exclusion))
        };
        let rows = if self.keys.is_empty() {
            Vec::new()
        } else if let Some(sample) = self.sample {
            let drawn = self.drawn_keys().map(|(_, values)| &values.value).collect();
            draw(crossed, drawn, sample, is_kept)
        } else {
            (0..crossed.count())
                .map(|cell| crossed.row(cell).cloned().collect())
                .filter(is_kept)
                .collect()
        };
        Ok(Axis { keys, rows })
    }

    fn unknown_key(&self, line: u32, setting: &str, key: &str) -> PlanError {
        let remedy = text::suggest(key, self.keys.keys().map(String::as_str));
        PlanError::new(
            line,
            format!("`{setting}` names `{key}`, which is not a list of this matrix"),
            remedy,
        )
    }

    /// The values of `key`, if it is a list of this matrix.
    fn listed(&self, key: &str) -> Option<&Vec<String>> {
        match &self.keys.get(key)?.value {
            Values::Listed(values) => Some(values),
            _ => None,
        }
    }

    /// Refuses a `zip` of keys that are not lists of one length, or that are zipped elsewhere too.
    fn check_zips(&self) -> Result<()> {
        let mut zipped = HashSet::new();
        for At { line, value: keys } in &self.zip {
            for key in keys {
                let Some(values) = self.listed(key) else {
                    return Err(self.unknown_key(*line, "zip", key));
                };
                if !zipped.insert(key) {
                    return Err(PlanError::new(
                        *line,
                        format!("`{key}` is zipped twice"),
                        "join the two lists",
                    ));
                }
                let first = &keys[0];
                if self.listed(first).map(Vec::len) != Some(values.len()) {
                    return Err(PlanError::new(
                        *line,
                        format!("`{first}` and `{key}` are zipped, but differ in length"),
                        "give both the same number of values",
                    ));
                }
            }
        }
        Ok(())
    }

    /// An axis for each listed key. Zipped keys share the axis of whichever comes first.
    pub(super) fn axes(&self) -> Result<Vec<Axis>> {
        self.check_zips()?;
        let mut axes: Vec<Axis> = Vec::new();
        for key in self.keys.keys() {
            let Some(values) = self.listed(key) else {
                continue;
            };
            if let Some(zip) = self.zip.iter().find(|zip| zip.value.contains(key))
                && let Some(axis) = axes
                    .iter_mut()
                    .find(|axis| zip.value.contains(&axis.keys[0]))
            {
                axis.keys.push(key.clone());
                for (row, value) in axis.rows.iter_mut().zip(values) {
                    row.push(Some(value.clone()));
                }
            } else {
                axes.push(Axis::single(key.clone(), values.clone()));
            }
        }
        Ok(axes)
    }

    /// Each `exclude` as values in the columns `keys`. Values match as text, so one that matches
    /// nothing is refused.
    pub(super) fn exclusions(&self, keys: &[String]) -> Result<Vec<Vec<ColumnValue<'_>>>> {
        let mut exclusions = Vec::new();
        for At {
            line,
            value: params,
        } in &self.exclude
        {
            let mut exclusion = Vec::new();
            for (key, value) in params {
                let column = keys.iter().position(|known| known == key);
                let Some((column, known)) = column.zip(self.listed(key)) else {
                    return Err(self.unknown_key(*line, "exclude", key));
                };
                if !known.contains(value) {
                    return Err(PlanError::new(
                        *line,
                        format!("`exclude` names {key}={value}, which no cell has"),
                        format!("write it as the list does: {}", text::some_of(known, 10)),
                    ));
                }
                exclusion.push(ColumnValue { column, value });
            }
            exclusions.push(exclusion);
        }
        Ok(exclusions)
    }

    /// Applies each `include`. It extends every crossed cell of which it would change no crossed
    /// value. If there is none, it becomes a cell of its own.
    fn include_in(&self, table: &mut Axis) {
        let crossed_keys = table.keys.len();
        let crossed_rows = table.rows.len();
        for At { value: params, .. } in &self.include {
            let mut values = Vec::new();
            for (key, value) in params {
                let column = find_or_add_column(table, key);
                values.push(ColumnValue { column, value });
            }
            let mut crossed_values = values.clone();
            crossed_values.retain(|given| given.column < crossed_keys);
            let mut has_extended = false;
            for row in &mut table.rows[..crossed_rows] {
                if has_values(row, &crossed_values) {
                    set_values(row, &values);
                    has_extended = true;
                }
            }
            if !has_extended {
                let mut row = vec![None; table.keys.len()];
                set_values(&mut row, &values);
                table.rows.push(row);
            }
        }
    }
}

/// One value that an `include` or an `exclude` names, with its column in the table of cells.
#[derive(Clone, Copy)]
pub(super) struct ColumnValue<'a> {
    column: usize,
    value: &'a str,
}

fn has_values(row: &Row, values: &[ColumnValue]) -> bool {
    values
        .iter()
        .all(|given| row[given.column].as_deref() == Some(given.value))
}

fn set_values(row: &mut Row, values: &[ColumnValue]) {
    for given in values {
        row[given.column] = Some(given.value.to_owned());
    }
}

fn find_or_add_column(table: &mut Axis, key: &str) -> usize {
    if let Some(column) = table.keys.iter().position(|known| known == key) {
        return column;
    }
    table.keys.push(key.to_owned());
    for row in &mut table.rows {
        row.push(None);
    }
    table.keys.len() - 1
}

/// Draws the cells of a sample. Where all keys are lists, no cell comes twice.
fn draw(
    crossed: &Cells,
    drawn: Vec<&Values>,
    sample: Sample,
    is_kept: impl Fn(&Row) -> bool,
) -> Vec<Row> {
    let mut rng = ChaCha8Rng::seed_from_u64(sample.seed);
    let count = sample.count as usize;
    if drawn.is_empty() && crossed.count() <= limits::UNITS_PER_JOB {
        let mut cells: Vec<u64> = (0..crossed.count()).collect();
        cells.shuffle(&mut rng);
        return cells
            .into_iter()
            .map(|cell| crossed.row(cell).cloned().collect())
            .filter(is_kept)
            .take(count)
            .collect();
    }
    let one = |_| {
        let mut row = Row::new();
        for axis in &crossed.axes {
            row.extend_from_slice(&axis.rows[rng.random_range(0..axis.rows.len() as u64) as usize]);
        }
        row.extend(drawn.iter().map(|values| match values {
            Values::Drawn(distribution) => Some(distribution.draw(&mut rng)),
            Values::Weighted(values, odds) => Some(values[rng.sample(odds)].clone()),
            Values::Listed(_) => None,
        }));
        row
    };
    let mut seen = HashSet::new();
    let is_new = |row: &Row| !drawn.is_empty() || seen.insert(row.clone());
    // Bounded, since `exclude` may leave nothing to draw.
    (0..count * 20 + 1000)
        .map(one)
        .filter(is_kept)
        .filter(is_new)
        .take(count)
        .collect()
}
