//! Prints a table for a screen, or as CSV, Markdown or LaTeX.

use std::io::{self, Write};

use comfy_table::presets;

use super::{Stdout, for_markdown, latex, plain};

/// The formats in which results can be printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
    Latex,
}

/// A header and rows of text, which are escaped when they are printed.
pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl ToString>) -> Table {
        Table {
            header: header.into_iter().map(|name| name.to_string()).collect(),
            rows: Vec::new(),
        }
    }

    /// Adds a row, which has a cell for each column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Prints the table for a screen, without the columns that have nothing in them.
    pub fn print(mut self) -> io::Result<()> {
        self.drop_empty_columns();
        self.print_as(Format::Table)
    }

    /// Returns the lines that [`Table::print`] would print.
    pub fn into_lines(mut self) -> Vec<String> {
        self.drop_empty_columns();
        let table = self.lay_out(Format::Table);
        let lines = table.lines();
        lines.map(|line| line.trim_end().to_owned()).collect()
    }

    fn drop_empty_columns(&mut self) {
        let is_used: Vec<bool> = (0..self.header.len())
            .map(|at| self.rows.iter().any(|row| !row[at].is_empty()))
            .collect();
        for row in self.rows.iter_mut().chain([&mut self.header]) {
            let mut is_used = is_used.iter();
            row.retain(|_| is_used.next() == Some(&true));
        }
    }

    /// Prints the table with all its columns. JSON has another shape, so callers print that themselves.
    pub fn print_as(&self, format: Format) -> io::Result<()> {
        let mut out = io::BufWriter::new(Stdout);
        if format == Format::Csv {
            out.write_all(&self.to_csv()?)?;
        } else if format == Format::Latex {
            out.write_all(latex::tabular(&self.header, &self.rows).as_bytes())?;
        } else {
            for line in self.lay_out(format).lines() {
                writeln!(out, "{}", line.trim_end())?;
            }
        }
        out.flush()
    }

    fn to_csv(&self) -> io::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in std::iter::once(&self.header).chain(&self.rows) {
            writer.write_record(row.iter().map(|cell| for_spreadsheet(cell)))?;
        }
        writer.into_inner().map_err(io::Error::other)
    }

    fn lay_out(&self, format: Format) -> comfy_table::Table {
        let is_markdown = format == Format::Markdown;
        let escape = if is_markdown { for_markdown } else { plain };
        let mut table = comfy_table::Table::new();
        table.set_header(self.header.iter().map(|name| escape(name)));
        for row in &self.rows {
            table.add_row(row.iter().map(|cell| escape(cell)));
        }
        if is_markdown {
            table.load_style(presets::ASCII_MARKDOWN);
        } else {
            table.load_style(presets::NOTHING);
            for column in table.column_iter_mut() {
                column.set_padding((0, 2));
            }
        }
        table
    }
}

/// Escapes a cell that begins like a formula, which a spreadsheet would otherwise run.
pub fn for_spreadsheet(cell: &str) -> String {
    let is_formula =
        cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err();
    if is_formula {
        format!("'{cell}")
    } else {
        cell.to_owned()
    }
}
