//! Finds text after a cell's closing quote. The CSV parser accepts it, and a stray quote then swallows whole rows.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

#[derive(Clone, Copy)]
enum Place {
    CellStart,
    Unquoted,
    Quoted,
    /// A second quote here is an escaped one.
    AfterQuote,
    Padding,
}

/// Passes a table's bytes on unchanged.
pub struct QuoteWatcher<R> {
    inner: R,
    delimiter: u8,
    /// Whatever stands above the header is not read as rows.
    header_line: usize,
    place: Place,
    line: usize,
    opened_on: usize,
    /// The line on which the first such cell begins.
    pub stray: Rc<Cell<Option<usize>>>,
}

impl<R> QuoteWatcher<R> {
    pub fn new(inner: R, delimiter: u8, header_line: usize) -> Self {
        Self {
            inner,
            delimiter,
            header_line,
            place: Place::CellStart,
            line: 1,
            opened_on: 0,
            stray: Rc::default(),
        }
    }

    fn see(&mut self, byte: u8) {
        self.place = match (self.place, byte) {
            (Place::Quoted, b'"') => Place::AfterQuote,
            (Place::Quoted, _) | (Place::AfterQuote, b'"') => Place::Quoted,
            _ if byte == self.delimiter || byte == b'\n' => Place::CellStart,
            (Place::CellStart, b'"') => {
                self.opened_on = self.line;
                Place::Quoted
            }
            (Place::CellStart | Place::Unquoted, _) => Place::Unquoted,
            (Place::AfterQuote | Place::Padding, b' ' | b'\t' | 0xC2 | 0xA0) => Place::Padding,
            (Place::AfterQuote | Place::Padding, _) => {
                if self.line > self.header_line {
                    self.stray.set(self.stray.get().or(Some(self.opened_on)));
                }
                Place::Unquoted
            }
        };
        self.line += usize::from(byte == b'\n');
    }
}

impl<R: Read> Read for QuoteWatcher<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        buffer[..read].iter().for_each(|&byte| self.see(byte));
        Ok(read)
    }
}
