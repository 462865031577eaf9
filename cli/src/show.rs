//! Printing. Data goes to standard output, and remarks on progress to standard error.

pub mod run;
pub mod trace;

use std::io::Write;

use comfy_table::{CellAlignment, Table};
use console::style;
use evalfarm_model::text::{excerpt, printable};
use evalfarm_report::{Block, Page};
use serde::Serialize;

use crate::args::Format;
use crate::{Error, Result};

/// Between the columns of a table.
const GAP: u16 = 2;

/// `text` is written as it is, so whatever came from outside must be made printable first.
pub fn out(text: impl AsRef<str>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout
        .write_all(text.as_ref().as_bytes())
        .and_then(|()| stdout.flush())
        .map_err(Error::Output)
}

pub fn remark(line: impl AsRef<str>) {
    writeln!(std::io::stderr(), "{}", printable(line.as_ref())).ok();
}

pub fn json(data: &impl Serialize) -> Result<()> {
    out(serde_json::to_string_pretty(data).expect("data has only string keys") + "\n")
}

impl Format {
    pub fn print<T: Serialize>(self, data: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        match self {
            Self::Text | Self::Markdown => self.plain(&text(data)),
            Self::Json => json(data),
        }
    }

    /// Text that has no page of its own is a code block in Markdown.
    pub fn plain(self, text: &str) -> Result<()> {
        let indented = |line| format!("    {}\n", console::strip_ansi_codes(line));
        if self == Self::Markdown {
            out(text.lines().map(indented).collect::<String>())
        } else {
            out(text)
        }
    }

    pub fn page<T: Serialize>(self, data: &T, page: impl FnOnce(&T) -> Page) -> Result<()> {
        match self {
            Self::Text => out(text(&page(data))),
            Self::Markdown => out(printable(&page(data).markdown())),
            Self::Json => json(data),
        }
    }
}

pub fn text(page: &Page) -> String {
    let block = |block: &Block| match block {
        Block::Title(text) => format!("{}\n\n", style(excerpt(text, 500)).bold()),
        Block::Heading(text) => format!("{}\n", style(excerpt(text, 500)).bold()),
        Block::Text(text) => format!("{}\n\n", printable(text)),
        Block::Table { columns, rows } => aligned(columns, rows.iter().cloned()) + "\n",
    };
    page.0
        .iter()
        .map(block)
        .collect::<String>()
        .trim_end()
        .to_owned()
        + "\n"
}

pub fn table<const N: usize>(
    columns: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    aligned(&columns, rows.into_iter().map(Vec::from))
}

/// A table that is wider than the terminal goes on below, with its first column repeated.
fn aligned(columns: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let header = columns.iter().map(|&name| name.to_owned()).collect();
    let lines: Vec<Vec<String>> = [header]
        .into_iter()
        .chain(rows.map(|row| row.iter().map(|cell| excerpt(cell, 200)).collect()))
        .collect();
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| console::measure_text_width(&line[column]) + GAP as usize)
            .max()
            .unwrap_or(0)
    };
    let room = console::Term::stdout()
        .size_checked()
        .map_or(usize::MAX, |(_, columns)| usize::from(columns + GAP));
    let mut parts = vec![vec![0]];
    for column in 1..columns.len() {
        match parts.last_mut().filter(|part| {
            part.len() == 1
                || part
                    .iter()
                    .chain([&column])
                    .map(|&column| width(column))
                    .sum::<usize>()
                    <= room
        }) {
            Some(part) => part.push(column),
            None => parts.push(vec![0, column]),
        }
    }
    parts
        .iter()
        .map(|part| laid_out(&lines, part))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Columns of figures are aligned to the right.
fn laid_out(lines: &[Vec<String>], columns: &[usize]) -> String {
    let mut table = Table::new();
    table.load_preset(comfy_table::presets::NOTHING).add_rows(
        lines
            .iter()
            .map(|line| columns.iter().map(|&column| &line[column])),
    );
    for (laid, &column) in table.column_iter_mut().zip(columns) {
        let is_figure = |cell: &str| {
            cell.is_empty() || cell.starts_with(|c: char| c.is_ascii_digit() || c == '-')
        };
        let holds_figures = lines[1..].iter().all(|line| is_figure(&line[column]));
        laid.set_padding((0, GAP));
        laid.set_cell_alignment(if holds_figures {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    table.trim_fmt() + "\n"
}

/// As JSON, a folder's runs are an array, and one file's run is an object.
pub fn runs(
    format: Format,
    runs: &[evalfarm_proto::Run],
    is_batch: bool,
    text: impl Fn(&evalfarm_proto::Run) -> String,
) -> Result<()> {
    match (format, runs) {
        (Format::Text | Format::Markdown, _) => {
            runs.iter().try_for_each(|run| format.plain(&text(run)))
        }
        (Format::Json, [run]) if !is_batch => json(run),
        (Format::Json, _) => json(&runs),
    }
}
