//! A file that has every write the moment it is made, with no system call.

use memmap2::{MmapOptions, MmapRaw};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

const CHUNK: u64 = 1 << 20;

/// Until it is dropped, NUL bytes follow what is written, which tells a reader where it ends.
pub struct MappedFile {
    file: File,
    /// From `start` to the end of the file.
    window: Option<MmapRaw>,
    start: u64,
    written: u64,
    padded: u64,
}

impl MappedFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        // A new file, not the old one cut short: another recorder may have that mapped.
        if path.is_file() {
            std::fs::remove_file(path)?;
        }
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(path)?;
        Ok(Self {
            file,
            window: None,
            start: 0,
            written: 0,
            padded: 0,
        })
    }

    #[cold]
    fn grow(&mut self, bytes: u64) -> io::Result<()> {
        // Written out, so that a full disk is an error here and not a fault in the mapping.
        let padding = vec![0; (CHUNK + bytes) as usize];
        self.file.write_all(&padding)?;
        self.padded += padding.len() as u64;
        let len = (self.padded - self.written) as usize;
        self.window = Some(
            MmapOptions::new()
                .offset(self.written)
                .len(len)
                .populate()
                .map_raw(&self.file)?,
        );
        self.start = self.written;
        Ok(())
    }
}

impl Write for MappedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written + bytes.len() as u64 >= self.padded {
            self.grow(bytes.len() as u64)?;
        }
        let Some(window) = &self.window else {
            return Ok(0);
        };
        let to = window
            .as_mut_ptr()
            .wrapping_add((self.written - self.start) as usize);
        for (at, &byte) in bytes.iter().enumerate() {
            // SAFETY: the window reaches `padded`, beyond these bytes. They are stored in order, so
            // a kill leaves the start of a row and then only padding.
            unsafe { to.add(at).write_volatile(byte) };
        }
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        self.window = None;
        // If this fails the padding stays, and readers skip it.
        let _ = self.file.set_len(self.written);
    }
}
