use std::io::{self, Write};

use crate::{FORMAT_VERSION, cell, rows};

const MAX_NAME_BYTES: usize = 1024;
/// Where in `row` the name starts. The cells before it are written backwards from here, so that
/// digits land in place without a copy.
const NAME_START: usize = 80;

const DIGIT_PAIRS: [[u8; 2]; 100] = {
    let mut pairs = [[0; 2]; 100];
    let mut number = 0;
    while number < 100 {
        pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
        number += 1;
    }
    pairs
};

/// Writes a CSV trace. Each row is one `write_all` of a whole line, and allocates nothing.
///
/// It neither buffers nor checks that ids are live.
///
/// ```
/// # mod stowage { pub use stowage_trace as trace; }
/// use stowage::trace::{Trace, TraceWriter};
///
/// let mut writer = TraceWriter::new(Vec::new())?;
/// writer.alloc(1, 4096, 0, Some("=weights"))?;
/// writer.free(1, 0)?;
/// let trace = Trace::from_reader(&writer.into_inner()[..])?;
/// assert_eq!(trace.name(0), Some("=weights"));
/// # Ok::<(), stowage_trace::Error>(())
/// ```
#[derive(Debug)]
pub struct TraceWriter<W> {
    out: W,
    row: Vec<u8>,
}

impl<W: Write> TraceWriter<W> {
    /// Writes the header and the version row.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(
            format!(
                "{}\nversion,{FORMAT_VERSION},,,\n",
                rows::LAYOUT.columns.join(",")
            )
            .as_bytes(),
        )?;
        Ok(Self {
            out,
            row: Vec::with_capacity(3 * MAX_NAME_BYTES + 128),
        })
    }

    /// Writes an `alloc` row. A name is cut to 1,024 bytes, and a NUL in it becomes U+FFFD.
    pub fn alloc(&mut self, id: u64, size: u64, stream: u64, name: Option<&str>) -> io::Result<()> {
        let start = self.numbers(b"alloc,", id, Some(size), stream);
        if let Some(name) = name {
            cell::push_text(
                &mut self.row,
                &name[..name.floor_char_boundary(MAX_NAME_BYTES)],
            );
        }
        self.end(start)
    }

    /// Writes a `free` row.
    pub fn free(&mut self, id: u64, stream: u64) -> io::Result<()> {
        let start = self.numbers(b"free,", id, None, stream);
        self.end(start)
    }

    /// Writes a `use` row: buffer `id` is also used on `stream`.
    pub fn use_on(&mut self, id: u64, stream: u64) -> io::Result<()> {
        let start = self.numbers(b"use,", id, None, stream);
        self.end(start)
    }

    /// Writes a `step` row.
    pub fn step(&mut self) -> io::Result<()> {
        self.out.write_all(b"step,,,,\n")
    }

    /// The destination, to flush it for instance.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    /// Gives the destination back, without flushing it.
    pub fn into_inner(self) -> W {
        self.out
    }

    /// Writes the cells before the name, and returns where the row starts.
    #[inline(always)]
    fn numbers(&mut self, op: &[u8], id: u64, size: Option<u64>, stream: u64) -> usize {
        self.row.resize(NAME_START, 0);
        let row = &mut self.row[..NAME_START];
        let mut start = prepend_cell(row, NAME_START, Some(stream));
        start = prepend_cell(row, start, size);
        start = prepend_cell(row, start, Some(id)) - op.len();
        row[start..][..op.len()].copy_from_slice(op);
        start
    }

    #[inline]
    fn end(&mut self, start: usize) -> io::Result<()> {
        self.row.push(b'\n');
        self.out.write_all(&self.row[start..])
    }
}

/// Writes a cell and its comma so that they end at `end`, and returns where they start.
#[inline(always)]
fn prepend_cell(row: &mut [u8], end: usize, number: Option<u64>) -> usize {
    let mut start = end - 1;
    row[start] = b',';
    let Some(mut number) = number else {
        return start;
    };
    while number >= 100 {
        start -= 2;
        row[start..start + 2].copy_from_slice(&DIGIT_PAIRS[(number % 100) as usize]);
        number /= 100;
    }
    row[start - 2..start].copy_from_slice(&DIGIT_PAIRS[number as usize]);
    start - 1 - usize::from(number >= 10)
}
