//! Turns a matrix into the space from which a search draws.

use super::{Matrix, Values};
use crate::formats::plan::Axis;
use crate::formats::search::{Dimension, Space};
use crate::readers::{PlanError, Result};

impl Matrix {
    /// Makes the space of the matrix's parameters, in the order in which they were written.
    pub fn space(&self) -> Result<Space> {
        if self.sample.is_some() {
            return Err(PlanError::new(
                self.line,
                "`sample` and `search` both choose the cells",
                "remove one of them",
            ));
        }
        if let Some(entry) = self.include.first() {
            return Err(PlanError::new(
                entry.line,
                "`include` does not go with `search`",
                "use `zip` for values that go together, or a unit of its own for a fixed cell",
            ));
        }
        let axes = self.axes()?;
        self.exclusions(&Vec::from_iter(self.keys.keys().cloned()))?;
        let dimension = |key: &String, values: &Values| match values {
            Values::Listed(_) => axes.iter().find(|axis| axis.keys[0] == *key).map(listed),
            Values::Weighted(values, odds) => Some(weighted(key, values, odds.weights())),
            Values::Drawn(distribution) => Some(Dimension::Drawn {
                key: key.clone(),
                distribution: distribution.clone(),
            }),
        };
        let keys = self.keys.iter();
        Ok(Space {
            dimensions: keys
                .filter_map(|(key, values)| dimension(key, &values.value))
                .collect(),
            exclude: self.exclude.iter().map(|it| it.value.clone()).collect(),
        })
    }
}

fn listed(axis: &Axis) -> Dimension {
    let values = |row: &Vec<Option<String>>| row.iter().flatten().cloned().collect();
    Dimension::Listed {
        keys: axis.keys.clone(),
        rows: axis.rows.iter().map(values).collect(),
        odds: vec![1.0; axis.rows.len()],
    }
}

fn weighted(key: &str, values: &[String], odds: impl Iterator<Item = f64>) -> Dimension {
    let rows = values.iter().map(|value| vec![value.clone()]);
    let (rows, odds) = rows.zip(odds).filter(|(_, odds)| *odds > 0.0).unzip();
    Dimension::Listed {
        keys: vec![key.to_owned()],
        rows,
        odds,
    }
}
