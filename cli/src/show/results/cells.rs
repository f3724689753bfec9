//! Prints results with a row for each cell.

use std::io;

use serde_json::json;

use super::row::{Column, Row, each_run_once};
use super::{Results, digits, finite, format_value};
use crate::show::{self, Format, Table};

impl Results {
    /// Prints up to `limit` cells. JSON has them all.
    pub fn print_cells(&self, format: Format, limit: usize) -> io::Result<()> {
        let rows = match self.best {
            Some(_) => self.best_of(each_run_once(&self.rows), |row, metric| row.metric(metric)),
            None => Vec::from_iter(&self.rows),
        };
        if format == Format::Json {
            return show::json(&Vec::from_iter(
                rows.iter().map(|row| self.cell_as_json(row)),
            ));
        }
        let columns = self.cell_columns(format);
        let ranking = self.order.as_ref().map(|order| &order.metric);
        let ranked = rows
            .iter()
            .take(limit)
            .filter_map(|row| row.metric(ranking?));
        let longer = digits::for_ties(ranked.collect());
        let mut table = Table::new(columns.iter().map(|column| self.heading(column)));
        for row in rows.iter().take(limit) {
            table.row(columns.iter().map(|column| {
                let text = match column {
                    Column::Metric(name) if format != Format::Csv => {
                        row.metric(name).map(|value| {
                            let tied = longer
                                .get(&value.to_bits())
                                .filter(|_| Some(name) == ranking);
                            tied.cloned().unwrap_or_else(|| format_value(format, value))
                        })
                    }
                    _ => row.text(column),
                };
                text.unwrap_or_default()
            }));
        }
        table.print_as(format)
    }

    fn cell_as_json(&self, row: &Row) -> serde_json::Value {
        let unit = &row.unit;
        let mut cell = json!({"unit": unit.id, "state": unit.state, "params": unit.params, "metrics": finite(&unit.metrics), "snapshot": unit.snapshot});
        if self.has_several_jobs {
            cell["job"] = json!(row.job);
        }
        if !row.joined.is_empty() {
            cell["joined"] = json!(row.joined);
        }
        cell
    }

    fn cell_columns(&self, format: Format) -> Vec<Column> {
        if let Some(columns) = &self.exact_columns {
            return Vec::from_iter(columns.iter().cloned());
        }
        let mut columns = Vec::new();
        if self.has_several_jobs {
            columns.push(Column::Job);
        }
        columns.push(Column::Unit);
        columns.extend(self.parameters.iter().cloned().map(Column::Parameter));
        let metrics = self.shown_metrics(format, false);
        columns.extend(metrics.into_iter().map(Column::Metric));
        columns.push(Column::State);
        if self.has_several_snapshots() {
            columns.push(Column::Code);
        }
        columns
    }

    /// A parameter or a metric gets a prefix if another column has its name.
    fn heading(&self, column: &Column) -> String {
        let name = column.name();
        let is_own_heading =
            ["unit", "state", "code"].contains(&name) || (name == "job" && self.has_several_jobs);
        let is_parameter_too =
            matches!(column, Column::Metric(_)) && self.parameters.contains(name);
        if is_own_heading || is_parameter_too {
            column.full_name()
        } else {
            name.to_owned()
        }
    }
}
