//! Expands a matrix to its cells: cross, `zip`, `exclude`, `sample` and `include`, in that order.

use std::collections::HashSet;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Matrix, Values, too_many_values};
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
        let drawn: Vec<_> = self
            .keys
            .iter()
            .filter(|(_, it)| !matches!(it.value, Values::Listed(_)))
            .collect();
        if let (Some((key, at)), None) = (drawn.first(), self.sample) {
            let message =
                format!("`{key}` is a distribution, but nothing says how many cells to draw");
            return Err(PlanError::new(
                at.line,
                message,
                "add `sample: {count: 20}` to the matrix, or pass --count",
            ));
        }
        let count = self
            .sample
            .map_or(crossed.count(), |(count, _)| count.into());
        let value_bytes = |axis: &Axis| {
            axis.rows
                .iter()
                .flatten()
                .flatten()
                .map(|it| it.len() + 3)
                .sum::<usize>()
        };
        let row_bytes: usize = crossed
            .axes
            .iter()
            .map(|axis| value_bytes(axis) / axis.rows.len())
            .sum();
        let is_plain = self.sample.is_none() && self.include.is_empty() && self.exclude.is_empty();
        if count > limits::UNITS_PER_JOB
            || (!is_plain && count * row_bytes as u64 > limits::RESOLVED_PLAN_BYTES)
        {
            let message = format!(
                "this matrix is too large: it has {count} cells, and a job at most 1000000"
            );
            return Err(PlanError::new(
                self.line,
                message,
                "use fewer values, or draw some with `sample: {count: N}`",
            ));
        }
        if is_plain && !self.keys.is_empty() {
            return Ok(crossed);
        }
        let included = self.include.iter().flat_map(|it| it.value.keys());
        let columns = self
            .keys
            .keys()
            .chain(included)
            .collect::<HashSet<_>>()
            .len();
        if (count as usize + self.include.len()) * columns > limits::TABLE_VALUES {
            return Err(too_many_values(self.line, limits::TABLE_VALUES));
        }
        let keys: Vec<String> = crossed
            .keys()
            .chain(drawn.iter().map(|(key, _)| &key[..]))
            .map(Into::into)
            .collect();
        let excluded = self.exclusions(&keys)?;
        let is_kept = |row: &Row| {
            !excluded
                .iter()
                .any(|all| all.iter().all(|(at, it)| row[*at].as_ref() == Some(it)))
        };
        let rows = match self.sample {
            _ if self.keys.is_empty() => Vec::new(),
            Some(sample) => draw(
                &crossed,
                drawn.iter().map(|(_, at)| &at.value).collect(),
                sample,
                is_kept,
            ),
            None => (0..count)
                .map(|cell| crossed.row(cell).cloned().collect())
                .filter(is_kept)
                .collect(),
        };
        let mut table = Axis { keys, rows };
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

    fn unknown_key(&self, line: u32, user: &str, key: &str) -> PlanError {
        let remedy = text::suggest(key, self.keys.keys().map(String::as_str));
        PlanError::new(
            line,
            format!("`{user}` names `{key}`, which is not a list of this matrix"),
            remedy,
        )
    }

    /// An axis for each listed key. Zipped keys share the axis of whichever comes first.
    fn axes(&self) -> Result<Vec<Axis>> {
        let listed = |key: &str| match &self.keys.get(key)?.value {
            Values::Listed(values) => Some(values),
            _ => None,
        };
        let mut zipped = HashSet::new();
        for At { line, value: keys } in &self.zip {
            for key in keys {
                let length = listed(key)
                    .ok_or_else(|| self.unknown_key(*line, "zip", key))?
                    .len();
                if !zipped.insert(key) {
                    return Err(PlanError::new(
                        *line,
                        format!("`{key}` is zipped twice"),
                        "join the two lists",
                    ));
                }
                if listed(&keys[0]).is_some_and(|first| first.len() != length) {
                    let message =
                        format!("`{}` and `{key}` are zipped, but differ in length", keys[0]);
                    return Err(PlanError::new(
                        *line,
                        message,
                        "give both the same number of values",
                    ));
                }
            }
        }
        let mut axes: Vec<Axis> = Vec::new();
        for (key, values) in self.keys.keys().filter_map(|key| Some((key, listed(key)?))) {
            let partners = self.zip.iter().find(|keys| keys.value.contains(key));
            match partners.and_then(|keys| {
                axes.iter_mut()
                    .find(|axis| keys.value.contains(&axis.keys[0]))
            }) {
                Some(axis) => {
                    axis.keys.push(key.clone());
                    axis.rows
                        .iter_mut()
                        .zip(values)
                        .for_each(|(row, value)| row.push(Some(value.clone())));
                }
                None => axes.push(Axis::single(key.clone(), values.clone())),
            }
        }
        Ok(axes)
    }

    /// Each `exclude` as columns and values. Values match as text, so one that matches nothing is refused.
    fn exclusions(&self, keys: &[String]) -> Result<Vec<Vec<(usize, String)>>> {
        let column = |line: u32, key: &String, value: &String| {
            let (
                Some(at),
                Some(At {
                    value: Values::Listed(known),
                    ..
                }),
            ) = (keys.iter().position(|it| it == key), self.keys.get(key))
            else {
                return Err(self.unknown_key(line, "exclude", key));
            };
            if !known.contains(value) {
                let remedy = format!("write it as the list does: {}", text::some_of(known, 10));
                return Err(PlanError::new(
                    line,
                    format!("`exclude` names {key}={value}, which no cell has"),
                    remedy,
                ));
            }
            Ok((at, value.clone()))
        };
        self.exclude
            .iter()
            .map(|at| {
                at.value
                    .iter()
                    .map(|(key, value)| column(at.line, key, value))
                    .collect()
            })
            .collect()
    }

    /// An `include` extends every crossed cell of which it would change no crossed value. If there
    /// is none, it becomes a cell of its own.
    fn include_in(&self, table: &mut Axis) {
        let crossed_keys = table.keys.len();
        let crossed_rows = table.rows.len();
        for At { value: params, .. } in &self.include {
            let mut columns = Vec::new();
            for (key, value) in params {
                let known = table.keys.iter().position(|it| it == key);
                columns.push((known.unwrap_or(table.keys.len()), Some(value.clone())));
                if known.is_none() {
                    table.keys.push(key.clone());
                    table.rows.iter_mut().for_each(|row| row.push(None));
                }
            }
            let fill = |row: &mut Row| {
                columns
                    .iter()
                    .for_each(|(at, value)| row[*at].clone_from(value))
            };
            let agrees = |row: &&mut Row| {
                columns
                    .iter()
                    .all(|(at, value)| *at >= crossed_keys || row[*at] == *value)
            };
            if table.rows[..crossed_rows]
                .iter_mut()
                .filter(agrees)
                .map(fill)
                .count()
                == 0
            {
                let mut row = vec![None; table.keys.len()];
                fill(&mut row);
                table.rows.push(row);
            }
        }
    }
}

/// Up to `count` cells. Where all keys are lists, no cell comes twice.
fn draw(
    crossed: &Cells,
    drawn: Vec<&Values>,
    (count, seed): (u32, u64),
    is_kept: impl Fn(&Row) -> bool,
) -> Vec<Row> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let count = count as usize;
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
