//! One table, in any of the formats.

use std::io::{self, Write};

use comfy_table::presets;

use super::{Stdout, plain};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
}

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

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// For a screen, without the columns that have nothing in them.
    pub fn print(mut self) -> io::Result<()> {
        let is_used: Vec<bool> = (0..self.header.len())
            .map(|at| self.rows.iter().any(|row| !row[at].is_empty()))
            .collect();
        for row in self.rows.iter_mut().chain([&mut self.header]) {
            let mut is_used = is_used.iter();
            row.retain(|_| is_used.next() == Some(&true));
        }
        self.print_as(Format::Table)
    }

    pub fn print_as(&self, format: Format) -> io::Result<()> {
        let mut out = io::BufWriter::new(Stdout);
        let lines = || std::iter::once(&self.header).chain(&self.rows);
        if format == Format::Csv {
            let mut writer = csv::Writer::from_writer(Vec::new());
            lines().try_for_each(|row| {
                writer.write_record(row.iter().map(|cell| for_spreadsheet(cell)))
            })?;
            out.write_all(&writer.into_inner().map_err(io::Error::other)?)?;
            return out.flush();
        }
        let escape = if format == Format::Markdown {
            for_markdown
        } else {
            plain
        };
        let mut table = comfy_table::Table::new();
        table.load_style(if format == Format::Markdown {
            presets::ASCII_MARKDOWN
        } else {
            presets::NOTHING
        });
        table.set_header(self.header.iter().map(|name| escape(name)));
        table.add_rows(
            self.rows
                .iter()
                .map(|row| row.iter().map(|cell| escape(cell))),
        );
        if format != Format::Markdown {
            table
                .column_iter_mut()
                .for_each(|column| _ = column.set_padding((0, 2)));
        }
        table
            .lines()
            .try_for_each(|line| writeln!(out, "{}", line.trim_end()))?;
        out.flush()
    }
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
pub fn for_spreadsheet(cell: &str) -> String {
    let is_formula =
        cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err();
    if is_formula {
        format!("'{cell}")
    } else {
        cell.to_owned()
    }
}

pub fn for_markdown(cell: &str) -> String {
    let letters: Vec<char> = plain(cell).chars().collect();
    let is_inside_a_word = |at: usize| {
        at > 0
            && letters[at - 1].is_alphanumeric()
            && letters.get(at + 1).is_some_and(|it| it.is_alphanumeric())
    };
    let escaped = |(at, &letter): (usize, &char)| {
        let is_markup = r"\|<>[]*`&~$".contains(letter) || (letter == '_' && !is_inside_a_word(at));
        is_markup.then_some('\\').into_iter().chain([letter])
    };
    letters.iter().enumerate().flat_map(escaped).collect()
}
