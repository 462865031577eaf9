//! Printing. Data goes to standard output, and remarks on progress to standard error.

pub mod run;
pub mod trace;

use std::io::Write;

use comfy_table::{CellAlignment, Table};
use evalfarm_core::text::{excerpt, printable};
use serde::Serialize;

use crate::args::Format;
use crate::{Error, Result};

/// `text` is written as it is, so whatever came from outside must be made printable first.
pub fn out(text: impl AsRef<str>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(text.as_ref().as_bytes()).and_then(|()| stdout.flush()).map_err(Error::Output)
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
            Self::Text => out(text(data)),
            Self::Json => json(data),
        }
    }
}

/// Columns of figures are aligned to the right.
pub fn table<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let (mut table, mut holds_figures) = (Table::new(), [true; N]);
    table.load_preset(comfy_table::presets::NOTHING).set_header(columns);
    for row in rows {
        for (cell, holds_figures) in row.iter().zip(&mut holds_figures) {
            *holds_figures &= cell.is_empty() || cell.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        }
        table.add_row(row.map(|cell| excerpt(&cell, 200)));
    }
    for (column, holds_figures) in table.column_iter_mut().zip(holds_figures) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if holds_figures { CellAlignment::Right } else { CellAlignment::Left });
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
        (Format::Text, _) => runs.iter().try_for_each(|run| out(text(run))),
        (Format::Json, [run]) if !is_batch => json(run),
        (Format::Json, _) => json(&runs),
    }
}
