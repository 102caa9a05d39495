//! The last events of a pool, and the buffers that were live before them.

use super::row_file::RowFile;
use crate::TraceWriter;
use hashbrown::HashMap;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::Path;
use stowage_pool::Event;

/// No buffer has this id, so it is free for the request that failed.
const FAILED_REQUEST: u64 = 0;
const BUFFER: usize = 8 << 10;

struct Row {
    id: u64,
    stream: u64,
    op: Op,
}

enum Op {
    Alloc { size: u64, name: Option<Box<str>> },
    Use,
    Free,
}

pub struct Ring {
    capacity: usize,
    rows: VecDeque<Row>,
    /// The allocations that have left `rows` and whose frees have not, each with its place in order.
    earlier: HashMap<u64, (u64, Row)>,
    left: u64,
}

impl Ring {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            rows: VecDeque::new(),
            earlier: HashMap::new(),
            left: 0,
        }
    }

    pub fn observe(&mut self, event: Event<'_>, path: &Path) -> io::Result<()> {
        let (id, stream, op) = match event {
            Event::Alloc {
                id,
                size,
                stream,
                name,
                ..
            } => (
                id,
                stream,
                Op::Alloc {
                    size,
                    name: name.map(Into::into),
                },
            ),
            Event::Use { id, stream, .. } => (id, stream, Op::Use),
            Event::Free { id, stream, .. } => (id, stream, Op::Free),
            Event::OutOfMemory {
                size, stream, name, ..
            } => {
                return self.write(
                    path,
                    &Row {
                        id: FAILED_REQUEST,
                        stream: stream.into(),
                        op: Op::Alloc {
                            size,
                            name: name.map(Into::into),
                        },
                    },
                );
            }
            _ => return Ok(()),
        };
        self.rows.push_back(Row {
            id,
            stream: stream.into(),
            op,
        });
        if self.rows.len() > self.capacity
            && let Some(row) = self.rows.pop_front()
        {
            self.left += 1;
            match row.op {
                Op::Alloc { .. } => drop(self.earlier.insert(row.id, (self.left, row))),
                Op::Free => drop(self.earlier.remove(&row.id)),
                Op::Use => {}
            }
        }
        Ok(())
    }

    fn write(&self, path: &Path, failed: &Row) -> io::Result<()> {
        let mut writer = TraceWriter::new(RowFile::create(path, BUFFER)?)?;
        let mut earlier: Vec<_> = self.earlier.values().collect();
        earlier.sort_by_key(|(order, _)| order);
        for Row { id, stream, op } in earlier
            .into_iter()
            .map(|(_, row)| row)
            .chain(&self.rows)
            .chain([failed])
        {
            match op {
                Op::Alloc { size, name } => writer.alloc(*id, *size, *stream, name.as_deref()),
                Op::Use => writer.use_on(*id, *stream),
                Op::Free => writer.free(*id, *stream),
            }?;
        }
        writer.into_inner().flush()
    }
}
