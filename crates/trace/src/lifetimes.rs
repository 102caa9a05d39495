//! Buffers with known lifetimes, for a planner: minimalloc's CSV, or any trace.
//!
//! ```
//! # mod stowage { pub use stowage_trace as trace; }
//! use stowage::trace::lifetimes;
//!
//! let buffers = lifetimes::from_reader("id,lower,upper,size\na,0,2,64\nb,1,3,32\n".as_bytes())?;
//! let mut csv = Vec::new();
//! lifetimes::write(&mut csv, &buffers, &[0, 64], None)?;
//! assert_eq!(csv, b"id,lower,upper,size,offset\na,0,2,64,0\nb,1,3,32,64\n");
//! # Ok::<(), stowage_trace::Error>(())
//! ```

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use hashbrown::HashSet;

use crate::formats::{self, Choice, Content};
use crate::interner::Interner;
use crate::table::{Layout, Table};
use crate::{Error, Event, Trace, cell, input, rows};

static LAYOUT: Layout = Layout {
    columns: &["id", "lower", "upper", "size", "alignment"],
    required: 4,
};
const ID: usize = 0;
const LOWER: usize = 1;
const UPPER: usize = 2;
const SIZE: usize = 3;
const ALIGNMENT: usize = 4;

const MAX_BUFFERS: usize = 10_000_000;

/// A buffer that is live from `lower` up to, but not at, `upper`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lifetime {
    /// What the file calls it.
    pub id: String,
    /// The first time at which it is live.
    pub lower: u64,
    /// The first time at which it is dead again. A file's is never below `lower`.
    pub upper: u64,
    /// Its bytes; may be 0.
    pub size: u64,
    /// What its offset must be a multiple of: 1 unless the file says more.
    pub alignment: u64,
}

impl Lifetime {
    /// A buffer with an alignment of 1.
    pub fn new(id: impl Into<String>, lower: u64, upper: u64, size: u64) -> Self {
        Self {
            id: id.into(),
            lower,
            upper,
            size,
            alignment: 1,
        }
    }
}

/// Reads a table of lifetimes, or whatever [`Trace::read`] does. The content tells which it is.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<Lifetime>, Error> {
    input::with_file(path.as_ref(), from_reader)
}

/// Reads what [`read`] does from any source.
pub fn from_reader(reader: impl Read) -> Result<Vec<Lifetime>, Error> {
    match formats::open(reader, &[&LAYOUT, &rows::LAYOUT, &crate::rmm::LAYOUT])? {
        Content::Table(table) if *table.layout == LAYOUT => read_rows(*table),
        Content::Table(table) => Ok(from_trace(&rows::read(*table)?)),
        Content::Devices(traces) => Ok(from_trace(&formats::choose(traces, Choice::Obvious)?)),
    }
}

/// The buffers of a trace, in order of allocation, with event indices for times.
///
/// Streams are ignored: the events are taken to run in order. An id that the trace uses again gets
/// `@` and its `lower` appended.
pub fn from_trace(trace: &Trace) -> Vec<Lifetime> {
    let end = trace.events.len() as u64;
    let mut buffers: Vec<Lifetime> = Vec::with_capacity(trace.labels.len());
    let mut in_slot = vec![0; trace.slot_count];
    let mut seen = HashSet::new();
    for (time, &event) in (0..).zip(&trace.events) {
        match event {
            Event::Alloc { slot, size, .. } => {
                let key = trace.labels[buffers.len()].id;
                let id = trace.id_text(key);
                in_slot[slot as usize] = buffers.len();
                buffers.push(Lifetime::new(
                    if seen.insert(key) {
                        id
                    } else {
                        format!("{id}@{time}")
                    },
                    time,
                    end,
                    size,
                ));
            }
            Event::Free { slot, .. } => buffers[in_slot[slot as usize]].upper = time,
            Event::Use { .. } | Event::Step => {}
        }
    }
    buffers
}

/// Writes `buffers` as CSV, each with its offset and, if `arenas` is given, its arena.
///
/// There is an `alignment` column if some buffer's is not 1. Fails, writing nothing, unless the
/// slices have one length.
pub fn write(
    out: impl Write,
    buffers: &[Lifetime],
    offsets: &[u64],
    arenas: Option<&[usize]>,
) -> io::Result<()> {
    if offsets.len() != buffers.len() || arenas.is_some_and(|arenas| arenas.len() != buffers.len())
    {
        let cause = format!(
            "each of the {} buffers needs one offset, and one arena if any has",
            buffers.len()
        );
        return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
    }
    let aligned = buffers.iter().any(|buffer| buffer.alignment != 1);
    let mut out = BufWriter::new(out);
    let columns = &LAYOUT.columns[..LAYOUT.required + usize::from(aligned)];
    writeln!(
        out,
        "{},offset{}",
        columns.join(","),
        if arenas.is_some() { ",arena" } else { "" }
    )?;
    let mut id = Vec::new();
    for (index, buffer) in buffers.iter().enumerate() {
        id.clear();
        cell::push_text(&mut id, &buffer.id);
        out.write_all(&id)?;
        let alignment = aligned.then_some(buffer.alignment);
        let arena = arenas.map(|arenas| arenas[index] as u64);
        let numbers = [
            Some(buffer.lower),
            Some(buffer.upper),
            Some(buffer.size),
            alignment,
            Some(offsets[index]),
            arena,
        ];
        for number in numbers.into_iter().flatten() {
            write!(out, ",{number}")?;
        }
        writeln!(out)?;
    }
    out.flush()
}

fn read_rows(table: Table) -> Result<Vec<Lifetime>, Error> {
    let (mut buffers, mut ids, mut lines) = (Vec::new(), Interner::default(), Vec::new());
    let mut total_size = 0;
    table.for_each_row(|row| {
        if buffers.len() == MAX_BUFFERS {
            return Err(Error::new(format!(
                "the table has more than the limit of {MAX_BUFFERS} buffers"
            )));
        }
        let mut buffer = Lifetime::new(
            row.required_text(ID)?,
            row.number(LOWER)?,
            row.number(UPPER)?,
            row.number(SIZE)?,
        );
        if let Some(line) = lines.get(ids.intern(&buffer.id) as usize) {
            return Err(row.bad_cell(ID, &format!("is already used on line {line}")));
        }
        if total_size == u128::from(buffer.size) && buffers.len() > 1 && is_total(&buffer.id) {
            return Err(row.bad_cell(
                ID,
                "is the sum of the rows above, not a buffer; delete the row",
            ));
        }
        total_size += u128::from(buffer.size);
        if buffer.upper < buffer.lower {
            return Err(row.bad_cell(UPPER, &format!("is below lower {}", buffer.lower)));
        }
        if row.text(ALIGNMENT)?.is_some() {
            buffer.alignment = row.number(ALIGNMENT)?;
        }
        if buffer.alignment == 0 {
            return Err(row.bad_cell(ALIGNMENT, "must be at least 1"));
        }
        lines.push(row.line());
        buffers.push(buffer);
        Ok(())
    })?;
    if buffers.is_empty() {
        return Err(Error::new(
            "the table is empty: it has a header but no buffer",
        ));
    }
    Ok(buffers)
}

fn is_total(id: &str) -> bool {
    let id = id.to_lowercase();
    id.contains("total") || id.trim_end_matches(':') == "sum"
}
