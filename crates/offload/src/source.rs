//! Where the copy of a weight lies.

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use stowage_core::{Error, Result, SharedBuffer, Size};

/// The bytes of one weight, outside the device.
#[derive(Clone)]
pub struct Source {
    pub(crate) kind: Kind,
    pub(crate) size: u64,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Pinned(SharedBuffer),
    Memory(Arc<dyn AsRef<[u8]> + Send + Sync>),
    File(WeightFile, u64),
}

/// An open file of weights. Replacing or deleting it does no harm. Once its size or its time of
/// modification has changed, reading from it is an error.
#[derive(Debug, Clone)]
pub struct WeightFile(Arc<OpenFile>);

#[derive(Debug)]
struct OpenFile {
    file: File,
    path: PathBuf,
    size: u64,
    modified: Option<SystemTime>,
}

impl Source {
    /// A buffer in the [pinned](stowage_core::Space::Pinned) space of the weights' device.
    pub fn pinned(buffer: SharedBuffer) -> Self {
        let size = buffer.size();
        Self {
            kind: Kind::Pinned(buffer),
            size,
        }
    }

    /// Ordinary memory. It is dropped as soon as it has been copied to pinned memory.
    pub fn memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let size = bytes.as_ref().len() as u64;
        Self {
            kind: Kind::Memory(Arc::new(bytes)),
            size,
        }
    }

    pub(crate) fn pinned_buffer(&self) -> Option<&SharedBuffer> {
        match &self.kind {
            Kind::Pinned(buffer) => Some(buffer),
            _ => None,
        }
    }

    pub(crate) fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        let all = match &self.kind {
            Kind::File(file, start) => return file.read(start + offset, data),
            Kind::Memory(bytes) => (**bytes).as_ref(),
            Kind::Pinned(buffer) => buffer.as_slice()?,
        };
        let bytes = (all.get(offset as usize..)).and_then(|rest| rest.get(..data.len()));
        data.copy_from_slice(bytes.ok_or_else(|| Error::invalid("a weight's memory has shrunk"))?);
        Ok(())
    }
}

impl WeightFile {
    /// Opens a file, and keeps it open.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            // Opening a pipe would wait for its writer.
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a plain file"));
            }
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            let (size, modified) = (metadata.len(), metadata.modified().ok());
            Ok(OpenFile {
                file,
                path: path.into(),
                size,
                modified,
            })
        };
        let file = open().map_err(|error| unreadable(path, &error))?;
        Ok(Self(Arc::new(file)))
    }

    /// The `size` bytes at `offset`, which are read each time that they are uploaded.
    pub fn part(&self, offset: u64, size: u64) -> Result<Source> {
        if offset.checked_add(size).is_none_or(|end| end > self.0.size) {
            let (path, whole) = (self.0.path.display(), self.0.size);
            return Err(Error::invalid(format!(
                "{path} has {whole} bytes, and so lacks the {size} at offset {offset}; was it cut short?"
            )));
        }
        Ok(Source {
            kind: Kind::File(self.clone(), offset),
            size,
        })
    }

    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        let OpenFile {
            file,
            path,
            size,
            modified,
        } = &*self.0;
        let read = read_exact_at(file, data, offset);
        // Afterwards, so that a write during the read shows too.
        let now = file.metadata().map_err(|error| unreadable(path, &error))?;
        let change = match now.len() {
            len if len < *size => format!("was cut short, from {size} bytes to {len},"),
            len if len > *size || now.modified().ok() != *modified => "has changed".into(),
            _ => return read.map_err(|error| unreadable(path, &error)),
        };
        let path = path.display();
        Err(Error::invalid(format!(
            "{path} {change} since it was opened; load the weights again"
        )))
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::invalid(format!(
        "cannot read weights from {}: {error}",
        path.display()
    ))
}

#[cfg(unix)]
fn read_exact_at(file: &File, data: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, data, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, data: &mut [u8], offset: u64) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    let mut done = 0;
    while done < data.len() {
        match file.seek_read(&mut data[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = Size(self.size);
        match &self.kind {
            Kind::Pinned(_) => write!(f, "Source({size} pinned)"),
            Kind::Memory(_) => write!(f, "Source({size} in memory)"),
            Kind::File(file, _) => write!(f, "Source({size} in {})", file.0.path.display()),
        }
    }
}
