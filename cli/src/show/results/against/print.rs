//! Prints the comparisons with a baseline, and the notes that a reader needs to judge them.

use std::io;

use indexmap::IndexMap;
use muster_proto::text;

use super::Comparisons;
use super::comparison::{Comparison, Method, Verdict};
use crate::show::results::format_value;
use crate::show::{self, Format, Table, number};

impl Verdict {
    fn in_words(self) -> &'static str {
        match self {
            Verdict::Baseline => "baseline",
            Verdict::Higher => "higher",
            Verdict::Lower => "lower",
            Verdict::NoClearDifference => "no clear difference",
            Verdict::TooFewSeeds => "too few seeds to tell",
            Verdict::NoVariance => "no variance",
            Verdict::NotTested => "not tested",
        }
    }
}

fn three_digits(value: f64) -> String {
    let rounded = number(format!("{value:.2e}").parse().unwrap_or(value));
    rounded.replace("00e", "e")
}

fn signed(value: f64) -> String {
    let sign = if value > 0.0 { "+" } else { "" };
    format!("{sign}{}", three_digits(value))
}

impl Comparison {
    fn test_in_words(&self) -> String {
        match self.test {
            Some(Method::Paired) => format!("paired, {} seeds", self.seeds),
            Some(Method::Welch) => "Welch".to_owned(),
            None => String::new(),
        }
    }

    /// Returns the headings and the cells that follow the group's keys.
    fn cells(&self, format: Format) -> Vec<(&'static str, String)> {
        let figure = |value: Option<f64>| show::or_empty(value.map(|it| format_value(format, it)));
        let interval = self.result.map(|result| result.interval);
        let mut cells = vec![
            ("metric", self.metric.clone()),
            ("n", self.n.to_string()),
            ("failed", self.failed.to_string()),
            ("stopped", self.stopped.to_string()),
            ("mean", figure(self.mean)),
        ];
        if format == Format::Csv {
            cells.extend([
                ("difference", figure(self.difference)),
                ("ci95_low", figure(interval.map(|[low, _]| low))),
                ("ci95_high", figure(interval.map(|[_, high]| high))),
                ("p", figure(self.result.map(|result| result.p))),
                ("p_corrected", figure(self.p_corrected)),
            ]);
        } else {
            let bracketed = |[low, high]: [f64; 2]| format!("[{}, {}]", signed(low), signed(high));
            cells.extend([
                ("difference", show::or_empty(self.difference.map(signed))),
                ("95% interval", show::or_empty(interval.map(bracketed))),
                (
                    "p (Holm)",
                    show::or_empty(self.p_corrected.map(three_digits)),
                ),
            ]);
        }
        cells.push(("test", self.test_in_words()));
        cells.push(("verdict", self.verdict.in_words().to_owned()));
        cells
    }
}

impl Comparisons {
    pub fn print(&self, format: Format) -> io::Result<()> {
        if format == Format::Json {
            return show::json(&self.rows);
        }
        let Some(first) = self.rows.first() else {
            return Ok(());
        };
        let has_several_matrices = self.rows.iter().any(|row| row.unit != first.unit);
        let mut headings = Vec::from_iter(has_several_matrices.then_some("unit"));
        headings.extend(self.by.iter().map(String::as_str));
        headings.extend(first.cells(format).into_iter().map(|(heading, _)| heading));
        let mut table = Table::new(headings);
        for row in &self.rows {
            let mut line = Vec::from_iter(has_several_matrices.then(|| row.unit.clone()));
            line.extend(
                self.by
                    .iter()
                    .map(|key| show::or_empty(row.params.get(key))),
            );
            line.extend(row.cells(format).into_iter().map(|(_, cell)| cell));
            table.row(line);
        }
        match format {
            Format::Table => table.print(),
            _ => table.print_as(format),
        }
    }

    /// Returns each remark once, with the groups to which it applies.
    fn remarks(&self, remark: impl Fn(&Comparison) -> Option<String>) -> Vec<String> {
        let mut groups = IndexMap::<String, indexmap::IndexSet<String>>::new();
        for row in &self.rows {
            if let Some(remark) = remark(row) {
                groups
                    .entry(remark)
                    .or_default()
                    .insert(show::pairs(&row.params));
            }
        }
        let sentence = |(remark, groups)| format!("{}: {remark}", text::some_of(groups, 3));
        groups.into_iter().map(sentence).collect()
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.remarks(|row| row.reason.clone());
        notes.extend(self.remarks(|row| {
            let is_weak = row.verdict == Verdict::TooFewSeeds && row.result.is_some();
            is_weak.then(|| "so few seeds can hide even a large difference; run more".to_owned())
        }));
        notes.extend(self.remarks(|row| {
            let others = text::some_of(&row.also_differs, 5);
            (!others.is_empty()).then(|| format!("the baseline also differs in {others}"))
        }));
        notes.extend(self.remarks(|row| {
            let warning =
                "cells that failed or were stopped do not count, which may flatter the mean";
            (row.failed + row.stopped > 0).then(|| warning.to_owned())
        }));
        notes.extend(self.remarks(|row| {
            let is_partial = row.pairs.is_some_and(|pairs| pairs < row.n);
            is_partial.then(|| "the difference leaves out seeds that the baseline lacks".to_owned())
        }));
        if self.is_filtered_by_outcome {
            notes.push(
                "--where has chosen cells by their outcome, which biases the tests".to_owned(),
            );
        }
        if self.tests > 1 {
            notes.push(format!(
                "the p-values are corrected for {} comparisons; each interval is of its own difference alone",
                self.tests
            ));
        }
        notes
    }
}
