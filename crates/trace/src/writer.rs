use std::io::{self, Write};

use crate::{FORMAT_VERSION, cell, rows};

const MAX_NAME_BYTES: usize = 1024;

/// Writes a CSV trace. Each row is one `write_all` of a whole line, and allocates nothing.
///
/// It neither buffers nor checks that ids are live.
///
/// ```
/// use stowage_trace::{Trace, TraceWriter};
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
        self.start(b"alloc,", id, Some(size), stream);
        if let Some(name) = name {
            cell::push_text(
                &mut self.row,
                &name[..name.floor_char_boundary(MAX_NAME_BYTES)],
            );
        }
        self.end()
    }

    /// Writes a `free` row.
    pub fn free(&mut self, id: u64, stream: u64) -> io::Result<()> {
        self.start(b"free,", id, None, stream);
        self.end()
    }

    /// Writes a `use` row: buffer `id` is also used on `stream`.
    pub fn use_on(&mut self, id: u64, stream: u64) -> io::Result<()> {
        self.start(b"use,", id, None, stream);
        self.end()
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

    #[inline]
    fn start(&mut self, op: &[u8], id: u64, size: Option<u64>, stream: u64) {
        self.row.clear();
        self.row.extend_from_slice(op);
        for number in [Some(id), size, Some(stream)] {
            if let Some(number) = number {
                self.row
                    .extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            }
            self.row.push(b',');
        }
    }

    fn end(&mut self) -> io::Result<()> {
        self.row.push(b'\n');
        self.out.write_all(&self.row)
    }
}
