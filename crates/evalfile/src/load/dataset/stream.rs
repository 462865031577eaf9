//! A dataset's bytes, with every line ending in `\n` and a limit on what one row may hold in memory.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use crate::files::decoded;

const MAX_ROW_MEBIBYTES: usize = 16;

pub struct Stream {
    inner: Box<dyn Read>,
    after_carriage_return: bool,
    /// Bytes read since the last row ended. Whoever parses the rows resets it.
    pub row_bytes: Rc<Cell<usize>>,
}

impl Stream {
    pub fn new(reader: Box<dyn Read + Send>) -> Self {
        Self {
            inner: Box::new(decoded(reader)),
            after_carriage_return: false,
            row_bytes: Rc::default(),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row_bytes.get() > MAX_ROW_MEBIBYTES << 20 {
            let message = format!(
                "a row is over the limit of {MAX_ROW_MEBIBYTES} MiB; is a quote left open?"
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        loop {
            let read = self.inner.read(buffer)?;
            let mut kept = 0;
            for index in 0..read {
                let byte = buffer[index];
                if byte != b'\n' || !self.after_carriage_return {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_carriage_return = byte == b'\r';
            }
            if kept > 0 || read == 0 {
                self.row_bytes.set(self.row_bytes.get() + kept);
                return Ok(kept);
            }
        }
    }
}

pub fn count_line_breaks(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}
