//! Prints results with a row for each cell.

use std::io;

use muster_proto::receipt::Metric;
use serde_json::json;

use super::{Results, finite, format_value, short_hash};
use crate::show::{self, Format, Table, number};

/// The headings that the table has of its own. A parameter or a metric of the same name gets a prefix.
const OWN_HEADINGS: [&str; 3] = ["unit", "state", "code"];

impl Results {
    /// Prints up to `limit` cells. JSON has them all.
    pub fn print_cells(&self, format: Format, limit: usize) -> io::Result<()> {
        if format == Format::Json {
            let rows = self.rows.iter().map(|row| {
                json!({"unit": row.id, "state": row.state, "params": row.params, "metrics": finite(&row.metrics), "snapshot": row.snapshot})
            });
            return show::json(&rows.collect::<Vec<_>>());
        }
        let metrics = self.shown_metrics(format, false);
        let unrounded = self.metric_that_rounding_blurs();
        let mut table = Table::new(self.cell_headings(&metrics));
        for row in self.rows.iter().take(limit) {
            let mut line = vec![row.id.clone()];
            for key in &self.parameters {
                line.push(row.params.get(key).cloned().unwrap_or_default());
            }
            for name in &metrics {
                line.push(match row.metrics.get(name) {
                    None => String::new(),
                    Some(value) if Some(name) == unrounded => value.to_string(),
                    Some(value) => format_value(format, value.0),
                });
            }
            line.push(row.state.to_string());
            if self.has_several_snapshots() {
                line.push(short_hash(&row.snapshot));
            }
            table.row(line);
        }
        table.print_as(format)
    }

    fn cell_headings(&self, metrics: &indexmap::IndexSet<String>) -> Vec<String> {
        let mut headings = vec!["unit".to_owned()];
        for key in &self.parameters {
            let clashes = OWN_HEADINGS.contains(&key.as_str());
            headings.push(if clashes {
                format!("param:{key}")
            } else {
                key.clone()
            });
        }
        for name in metrics {
            let clashes = OWN_HEADINGS.contains(&name.as_str()) || self.parameters.contains(name);
            headings.push(if clashes {
                format!("metric:{name}")
            } else {
                name.clone()
            });
        }
        headings.push("state".to_owned());
        if self.has_several_snapshots() {
            headings.push("code".to_owned());
        }
        headings
    }

    /// Returns the metric by which the rows are ordered, if rounding would hide a difference that ordered them.
    fn metric_that_rounding_blurs(&self) -> Option<&String> {
        let metric = &self.order.as_ref()?.metric;
        let values: Vec<&Metric> = self
            .rows
            .iter()
            .filter_map(|row| row.metrics.get(metric))
            .collect();
        values
            .windows(2)
            .any(|pair| pair[0] != pair[1] && number(pair[0].0) == number(pair[1].0))
            .then_some(metric)
    }
}
