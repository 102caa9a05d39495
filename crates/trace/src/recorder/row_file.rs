//! A file that can be read up to its last whole row, even after a kill or on a full disk.
//!
//! It is written with system calls. A store into a mapping would be quicker, but has no way to fail
//! except by killing the program.

use super::process;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// The file is kept about this much longer than its rows, at no cost in blocks.
const PADDING: u64 = 64 << 10;

/// Each `write` is one row. Until it is dropped, NUL bytes follow the rows, by which a reader knows
/// one that a kill has cut short.
pub struct RowFile {
    file: File,
    written: u64,
    padded: u64,
    /// Rows are held back until they have this many bytes.
    buffer: usize,
    rows: Vec<u8>,
}

impl RowFile {
    /// Empties the file at `path`. If another recorder has that, this process's id joins the name.
    pub fn create(path: &Path, buffer: usize) -> io::Result<Self> {
        let file = match process::claim(path)? {
            Some(file) => file,
            None => process::claim(&process::own_path(path))?.ok_or(io::ErrorKind::ResourceBusy)?,
        };
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        Ok(Self {
            file,
            written: 0,
            padded: 0,
            buffer,
            rows: Vec::new(),
        })
    }
}

impl Write for RowFile {
    fn write(&mut self, row: &[u8]) -> io::Result<usize> {
        let end = self.written + (self.rows.len() + row.len()) as u64;
        if end >= self.padded {
            let largest = process::largest_file();
            if end >= largest {
                return self.flush().and(Err(io::ErrorKind::FileTooLarge.into()));
            }
            self.padded = largest.min(end + PADDING);
            // A pipe has no length, and a full disk fails the write as well.
            let _ = self.file.set_len(self.padded);
        }
        self.rows.extend(row);
        // The header goes alone, so that it survives a failure of the rows after it.
        if self.written == 0 || self.rows.len() >= self.buffer {
            self.flush()?;
        }
        Ok(row.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.rows)?;
        self.written += self.rows.len() as u64;
        self.rows.clear();
        Ok(())
    }
}

impl Drop for RowFile {
    fn drop(&mut self) {
        // If this fails the padding stays, and readers skip it.
        let _ = self.file.set_len(self.written);
        // Closing is not enough while a forked child has the file open too.
        let _ = self.file.unlock();
    }
}
