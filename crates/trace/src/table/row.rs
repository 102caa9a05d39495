//! The cells of one row, and the lines of the file around it.

use std::io::Read;

use csv_core::{ReadRecordResult, ReaderBuilder};

use crate::Error;
use crate::input::Input;

pub(super) const MAX_ROW_BYTES: usize = 64 << 10;
pub(super) const MAX_COLUMNS: usize = 1024;

pub(super) struct Row {
    pub(super) bytes: Vec<u8>,
    pub(super) ends: Vec<usize>,
    pub(super) len: usize,
}

impl Row {
    pub(super) fn cell(&self, position: usize) -> &[u8] {
        match position {
            _ if position >= self.len => &[],
            0 => &self.bytes[..self.ends[0]],
            _ => &self.bytes[self.ends[position - 1]..self.ends[position]],
        }
    }

    pub(super) fn is_empty_from(&self, position: usize) -> bool {
        (position..self.len).all(|position| self.cell(position).trim_ascii().is_empty())
    }

    pub(super) fn find<'a>(&'a self, column: &'a str) -> impl Iterator<Item = usize> + 'a {
        (0..self.len).filter(move |&at| {
            String::from_utf8_lossy(self.cell(at))
                .trim()
                .eq_ignore_ascii_case(column)
        })
    }

    /// Splits one line, or leaves no cells if it has too many.
    pub(super) fn split(&mut self, line: &[u8], separator: u8) {
        let mut parser = ReaderBuilder::new().delimiter(separator).build();
        let (result, _, _, len) =
            parser.read_record(&[line, b"\n"].concat(), &mut self.bytes, &mut self.ends);
        self.len = if result == ReadRecordResult::Record {
            len
        } else {
            0
        };
    }
}

/// Counts LF, CRLF and lone CR alike.
#[derive(Default)]
pub(super) struct LineCounter {
    pub(super) ended: u64,
    last_byte: u8,
}

impl LineCounter {
    pub(super) fn count(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.ended += u64::from(byte == b'\r' || (byte == b'\n' && self.last_byte != b'\r'));
            self.last_byte = byte;
        }
    }
}

pub(super) fn too_long() -> String {
    format!(
        "the row is longer than the limit of {} KiB",
        MAX_ROW_BYTES >> 10
    )
}

/// One line above the rows, where quotes need not pair up.
pub(super) fn read_line(input: &mut Input, lines: &mut LineCounter) -> Result<Vec<u8>, Error> {
    let mut line = Vec::new();
    for byte in input.bytes() {
        let byte = byte?;
        lines.count(&[byte]);
        match byte {
            b'\r' | b'\n' => break,
            0 => {
                return Err(Error::new(
                    "the file is not CSV text in UTF-8: it has a NUL byte",
                ));
            }
            _ if line.len() == MAX_ROW_BYTES => return Err(Error::new(too_long())),
            _ => line.push(byte),
        }
    }
    Ok(line)
}
