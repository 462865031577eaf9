//! JSON Lines, and JSON arrays read one row at a time.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Rows;
use super::columns;
use super::stream::{Stream, count_line_breaks};
use crate::load::cases::Stop;
use crate::load::problem::{At, Fault};

pub fn read_lines(stream: Stream, file: At, rows: &mut Rows) -> Result<(), Stop> {
    let row_bytes = stream.row_bytes.clone();
    let mut reader = BufReader::new(stream);
    let mut bytes = Vec::new();
    for line in 1.. {
        let at = file.on(line, 0);
        bytes.clear();
        row_bytes.set(0);
        match reader
            .read_until(b'\n', &mut bytes)
            .map(|_| str::from_utf8(&bytes))
        {
            Ok(Ok("")) => break,
            Ok(Ok(text)) if text.trim().is_empty() => {}
            Ok(Ok(text)) => add_row(text, at, "write one whole JSON object on each line", rows)?,
            Ok(Err(_)) => return rows.fail(Fault::not_utf8(at)),
            Err(error) => return rows.fail(Fault::unreadable(at, &error)),
        }
    }
    Ok(())
}

const ARRAY_HELP: &str =
    "write one list of objects, or name the file .jsonl if it has one object a line";

pub fn read_array(stream: Stream, file: At, rows: &mut Rows) -> Result<(), Stop> {
    let row_bytes = stream.row_bytes.clone();
    let line = Cell::new(1);
    let mut stopped = Ok(());
    let mut parser = serde_json::Deserializer::from_reader(LineCounter {
        inner: BufReader::new(stream),
        line: &line,
    });
    let parsed = parser.deserialize_seq(EachItem(|row: &str| {
        row_bytes.set(0);
        stopped = add_row(
            row,
            file.on(line.get() - count_line_breaks(row.as_bytes()), 0),
            ARRAY_HELP,
            rows,
        );
        stopped.is_ok()
    }));
    stopped?;
    match parsed.and_then(|()| parser.end()) {
        Ok(()) => Ok(()),
        Err(error) if error.is_io() => rows.fail(Fault::unreadable(file.on(line.get(), 0), &error)),
        Err(error) if reason(&error).contains("invalid unicode") => {
            rows.fail(Fault::not_utf8(file.on(error.line(), 0)))
        }
        Err(error) => {
            let message = format!("this is not a JSON list of rows: {}", reason(&error));
            rows.fail(Fault::new(
                file.on(error.line(), error.column()),
                message,
                ARRAY_HELP,
            ))
        }
    }
}

fn add_row(text: &str, at: At, help: &str, rows: &mut Rows) -> Result<(), Stop> {
    match serde_json::from_str(text.trim_start_matches('\u{FEFF}')) {
        Ok(Row(cells)) => rows.add_keyed(at, &cells),
        Err(error) => rows.fail(Fault::new(
            at,
            format!("this row is not a JSON object: {}", reason(&error)),
            help,
        )),
    }
}

/// The error without its position, which a [`Fault`] gives in its own way.
fn reason(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ")
        .map_or(text.as_str(), |(reason, _)| reason)
        .chars()
        .take(200)
        .collect()
}

struct LineCounter<'a, R> {
    inner: R,
    line: &'a Cell<usize>,
}

impl<R: Read> Read for LineCounter<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.line
            .set(self.line.get() + count_line_breaks(&buffer[..read]));
        Ok(read)
    }
}

/// Hands each item's JSON to a function, for as long as that returns true.
struct EachItem<F>(F);

impl<'de, F: FnMut(&str) -> bool> Visitor<'de> for EachItem<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items
            .next_element::<Box<RawValue>>()?
            .is_some_and(|item| (self.0)(item.get()))
        {}
        Ok(())
    }
}

/// Keys and values as text. A number keeps its spelling, so `1.50` and long ids come through whole.
struct Row<'a>(Vec<(Cow<'a, str>, columns::Cell<'a>)>);

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Row<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Row(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Row<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((Text(key), value)) = entries.next_entry::<Text, &RawValue>()? {
            self.0
                .push((key, cell(value.get()).map_err(de::Error::custom)?));
        }
        Ok(self)
    }
}

fn cell(json: &str) -> serde_json::Result<columns::Cell<'_>> {
    use columns::Cell;
    Ok(match json.as_bytes().first() {
        Some(b'"') => Cell::text(serde_json::from_str::<Text>(json)?.0),
        Some(b'[' | b'{') => {
            Cell::typed(serde_json::from_str::<serde_json::Value>(json)?.to_string())
        }
        Some(b'n') => Cell::typed(""),
        _ => Cell::typed(json),
    })
}
