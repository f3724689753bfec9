//! The cells of a matrix, stored as axes so that a million cells take a few kilobytes.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// A cell's parameters, as the text that was typed.
pub type Params = IndexMap<String, String>;

/// Keys that vary together. A row may lack a key, as after an `include`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Axis {
    /// The names of the parameters.
    pub keys: Vec<String>,
    /// The values that the keys take together, each row in the order of `keys`.
    pub rows: Vec<Vec<Option<String>>>,
}

impl Axis {
    /// Makes an axis of one key.
    pub fn single(key: String, values: Vec<String>) -> Axis {
        Axis {
            keys: vec![key],
            rows: values.into_iter().map(|value| vec![Some(value)]).collect(),
        }
    }
}

/// Every combination of one row from each axis, the last axis varying fastest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cells {
    /// The axes that are crossed.
    pub axes: Vec<Axis>,
}

impl Cells {
    /// One cell with these parameters, which lacks the keys in `absent`.
    pub fn only(params: &Params, absent: &[String]) -> Cells {
        let keys: Vec<String> = params.keys().chain(absent).cloned().collect();
        let row = keys.iter().map(|key| params.get(key).cloned()).collect();
        Cells {
            axes: vec![Axis {
                keys,
                rows: vec![row],
            }],
        }
    }

    /// The first `count` cells, spelt out as one axis.
    pub fn first(&self, count: u64) -> Cells {
        let rows = (0..count)
            .map(|cell| self.row(cell).cloned().collect())
            .collect();
        Cells {
            axes: vec![Axis {
                keys: self.keys().map(str::to_owned).collect(),
                rows,
            }],
        }
    }

    /// How many cells there are, or `u64::MAX` if there are more than that.
    pub fn count(&self) -> u64 {
        self.axes.iter().fold(1, |count, axis| {
            count.saturating_mul(axis.rows.len() as u64)
        })
    }

    /// The names of all parameters, axis by axis.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.axes
            .iter()
            .flat_map(|axis| &axis.keys)
            .map(String::as_str)
    }

    /// Every value that `key` takes.
    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let columns = self
            .axes
            .iter()
            .filter_map(move |axis| Some((axis, axis.keys.iter().position(|it| it == key)?)));
        columns.flat_map(|(axis, at)| {
            axis.rows
                .iter()
                .filter_map(move |row| row.get(at)?.as_deref())
        })
    }

    /// The values of one cell, in the order of [`Cells::keys`].
    pub fn row(&self, cell: u64) -> impl Iterator<Item = &Option<String>> {
        let mut stride = self.count();
        self.axes.iter().flat_map(move |axis| {
            let rows = axis.rows.len() as u64;
            stride /= rows;
            &axis.rows[(cell / stride % rows) as usize]
        })
    }

    /// The parameters of the cell with this number, without the keys that it lacks.
    pub fn params(&self, cell: u64) -> Params {
        self.keys()
            .zip(self.row(cell))
            .filter_map(|(key, value)| Some((key.to_owned(), value.clone()?)))
            .collect()
    }
}
