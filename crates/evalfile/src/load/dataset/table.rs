//! CSV and TSV, as spreadsheets save them.

use std::cmp::Reverse;
use std::io::{Cursor, Read};

use csv::ByteRecord;

use super::columns::{Ambiguous, Cell, Source, find_column};
use super::quotes::QuoteWatcher;
use super::stream::{Stream, count_line_breaks};
use super::{ID_COLUMN, Rows};
use crate::load::cases::Stop;
use crate::load::problem::{At, Fault, suggest};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// In a file of one column, commas and semicolons are text.
const NO_DELIMITER: u8 = 0xFF;
const HEAD_BYTES: u64 = 256 << 10;
const HEADER_WITHIN_ROWS: usize = 30;
/// Put after the file as a last row. The parser accepts a quote that is never closed, which then swallows this.
const END_MARK: &[u8] = b"\n\0end\0\n";

struct Header {
    delimiter: u8,
    line: usize,
    names: Vec<String>,
}

fn reader<R: Read>(source: R, delimiter: u8) -> csv::Reader<impl Read> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(source.chain(END_MARK))
}

/// Reads a record and gives the line that it starts on. The record's own position would include blank lines before it.
fn next_record(
    reader: &mut csv::Reader<impl Read>,
    record: &mut ByteRecord,
) -> csv::Result<Option<usize>> {
    let found = reader.read_byte_record(record)?;
    Ok(found.then(|| {
        (reader.position().line() as usize - count_line_breaks(record.as_slice())).saturating_sub(1)
    }))
}

fn is_end_mark(record: &ByteRecord) -> bool {
    record.as_slice() == END_MARK.trim_ascii()
}

pub fn read(mut stream: Stream, file: At, rows: &mut Rows) -> Result<(), Stop> {
    let row_bytes = stream.row_bytes.clone();
    let mut head = Vec::new();
    if let Err(error) = stream.by_ref().take(HEAD_BYTES).read_to_end(&mut head) {
        return rows.fail(Fault::unreadable(file, &error));
    }
    let Some(header) = find_header(&head, rows) else {
        return Ok(());
    };
    let Some(layout) = Layout::of(&header, &head, file, rows) else {
        return Ok(());
    };
    rows.verifier.is_separated_by_semicolons = header.delimiter == b';';
    let watcher = QuoteWatcher::new(
        Cursor::new(head).chain(stream),
        header.delimiter,
        header.line,
    );
    let stray_quote = watcher.stray.clone();
    let mut reader = reader(watcher, header.delimiter);
    let mut record = ByteRecord::new();
    let (mut at, mut total) = (file, None);
    loop {
        match next_record(&mut reader, &mut record) {
            Ok(Some(line)) => at = file.on(line, 0),
            Ok(None) => break,
            Err(error) => {
                return rows.fail(Fault::unreadable(file.on(at.line as usize + 1, 0), &error));
            }
        }
        row_bytes.set(0);
        if let Some(line) = stray_quote.get() {
            let message = "a cell begins with a quote here, and goes on after the next quote";
            let help = r#"put the whole cell in quotes, and write each quote in it twice: """Dune"" is by whom?""#;
            return rows.fail(Fault::new(file.on(line, 0), message, help));
        }
        if record.as_slice().ends_with(END_MARK) {
            let help = "close it; inside quotes, write a quote twice";
            return rows.fail(Fault::new(
                file.on(at.line as usize + 1, 0),
                "a quote opens here and is never closed",
                help,
            ));
        }
        if at.line as usize <= header.line || is_end_mark(&record) {
            continue;
        }
        let Ok(cells) = record
            .iter()
            .map(|cell| str::from_utf8(cell).map(tidy))
            .collect::<Result<Vec<_>, _>>()
        else {
            return rows.fail(Fault::not_utf8(at));
        };
        // Exports that were joined end to end repeat their header.
        let repeats_header = cells.len() > 1 && cells == header.names;
        if !repeats_header && cells.iter().any(|cell| !cell.is_empty()) {
            total = looks_like_total(&cells).then_some(at);
            layout.add(&cells, at, rows)?;
        }
    }
    let help = "delete it, or move it up if it is a case";
    total.map_or(Ok(()), |at| {
        rows.fail(Fault::new(
            at,
            "this last row looks like a spreadsheet's total",
            help,
        ))
    })
}

/// The word, and beside it only figures and empty cells.
fn looks_like_total(cells: &[&str]) -> bool {
    let [first, rest @ ..] = cells else {
        return false;
    };
    ["total", "totals", "grand total"]
        .iter()
        .any(|word| first.trim_end_matches(':').eq_ignore_ascii_case(word))
        && !rest.is_empty()
        && rest.iter().all(|cell| !cell.contains(char::is_alphabetic))
}

/// Drops the padding around a cell, and the quotes that the parser took for text because padding came before them.
fn tidy(cell: &str) -> &str {
    let trimmed = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}');
    let unquoted = trimmed
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    unquoted
        .filter(|inside| cell.starts_with(' ') && !inside.contains('"'))
        .unwrap_or(trimmed)
}

/// The scenario says which columns there must be, so the header is the first row that has them, with the delimiter
/// that reveals them. Failing that it is the closest row, for the error message.
fn find_header(head: &[u8], rows: &Rows) -> Option<Header> {
    let mut candidates = Vec::new();
    let mut record = ByteRecord::new();
    for delimiter in DELIMITERS {
        let mut reader = reader(head, delimiter);
        for _ in 0..HEADER_WITHIN_ROWS {
            let Ok(Some(line)) = next_record(&mut reader, &mut record) else {
                break;
            };
            let names: Vec<_> = record
                .iter()
                .map(|cell| tidy(&String::from_utf8_lossy(cell)).to_owned())
                .collect();
            if !is_end_mark(&record) && names.iter().any(|name| !name.is_empty()) {
                candidates.push(Header {
                    delimiter: if names.len() == 1 {
                        NO_DELIMITER
                    } else {
                        delimiter
                    },
                    line,
                    names,
                });
            }
        }
    }
    candidates.into_iter().min_by_key(|header| {
        let names = header.names.iter().map(String::as_str);
        let is_missing = |name| matches!(Source::find(name, names.clone()), Ok(None));
        let missing = rows
            .variables
            .iter()
            .filter(|(name, _)| is_missing(name))
            .count();
        let width = Reverse(names.clone().filter(|name| !name.is_empty()).count());
        let has_any = missing < rows.variables.len();
        (
            missing,
            if has_any { Reverse(0) } else { width },
            header.line,
            width,
        )
    })
}

/// Where a row has what the scenario needs.
struct Layout<'a> {
    width: usize,
    id: Option<usize>,
    variables: Vec<Source<'a>>,
}

impl<'a> Layout<'a> {
    fn of(header: &Header, head: &[u8], file: At, rows: &mut Rows<'a, '_>) -> Option<Self> {
        let at = file.on(header.line, 0);
        let names = header.names.iter().map(String::as_str);
        let line = head
            .split(|&byte| byte == b'\n')
            .nth(header.line.saturating_sub(1))
            .unwrap_or_default();
        if str::from_utf8(line).is_err() || line.contains(&0) {
            rows.report.add(Fault::not_utf8(at));
            return None;
        }
        let mut variables = Vec::new();
        for &(name, used_at) in &rows.variables {
            match Source::find(name, names.clone()) {
                Ok(Some(source)) => variables.push(source),
                Ok(None) => {
                    let message = format!(
                        "there is no column `{name}` in the header on {}",
                        rows.report.describe(at)
                    );
                    let named = names.clone().filter(|name| !name.is_empty());
                    rows.report
                        .error(used_at, message, suggest(name, named, "add the column"));
                }
                Err(Ambiguous) => rows.report.add(Ambiguous::fault(name, at)),
            }
        }
        let id = find_column(ID_COLUMN, names)
            .map_err(|_| rows.report.add(Ambiguous::fault(ID_COLUMN, at)))
            .ok()?;
        (variables.len() == rows.variables.len()).then_some(Self {
            width: header.names.len(),
            id,
            variables,
        })
    }

    fn add(&self, cells: &[&str], at: At, rows: &mut Rows) -> Result<(), Stop> {
        let help = if self
            .variables
            .iter()
            .any(|source| source.column >= cells.len())
        {
            "give it a cell for each column, or delete it if it is a note"
        } else if cells.iter().skip(self.width).any(|cell| !cell.is_empty()) {
            "put quotes around a value that holds the delimiter, with no space before them"
        } else {
            let id = self.id.and_then(|column| cells.get(column)).unwrap_or(&"");
            return rows.add(at, id, &self.variables, |column| Cell::text(cells[column]));
        };
        rows.fail(Fault::new(
            at,
            format!(
                "the header has {} columns, but this row has {}",
                self.width,
                cells.len()
            ),
            help,
        ))
    }
}
