//! Records a pool's events as a trace.

#[cfg_attr(unix, expect(unsafe_code, reason = "it calls the C library"))]
mod process;
mod ring;
mod row_file;

use crate::TraceWriter;
use parking_lot::Mutex;
use process::Owner;
use ring::Ring;
use row_file::RowFile;
use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
use std::path::{Path, PathBuf};
use std::{fmt, io};
use stowage_pool::{Event, Observer};

/// An [`Observer`] that writes a trace. If writing fails, it warns once and stops, and what it
/// has written can be read. In a forked child it records nothing.
pub struct Recorder {
    path: PathBuf,
    owner: Owner,
    sink: Mutex<Sink>,
}

enum Sink {
    File(TraceWriter<RowFile>),
    Ring(Ring),
    Failed,
}

impl Recorder {
    /// Writes every event at once, so that the trace is whole even if the process is killed.
    ///
    /// If another recorder has `run.csv`, this one records to `run.pid123.csv`.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let (path, owner) = (path.as_ref(), Owner::this_process()?);
        if path.exists() && !path.is_file() {
            let message = "it exists, and is not a plain file";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
        }
        let sink = match RowFile::create(path, 0).and_then(TraceWriter::new) {
            // A program that can outlive a full disk can also start with one.
            Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) => {
                warn_of_stop(path, &error);
                Sink::Failed
            }
            file => Sink::File(file?),
        };
        Ok(Self {
            path: path.into(),
            owner,
            sink: sink.into(),
        })
    }

    /// Keeps the last `events` in memory, and writes the file each time that the pool runs out.
    /// That trace starts with the buffers that were live before those events, and ends with the
    /// request that failed.
    pub fn ring(path: impl AsRef<Path>, events: usize) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        // A wrong folder is reported now, not at the failure that was to be recorded.
        path.parent()
            .map_or(Ok(()), |folder| folder.read_dir().map(drop))?;
        Ok(Self {
            path,
            owner: Owner::this_process()?,
            sink: Sink::Ring(Ring::new(events)).into(),
        })
    }
}

impl Observer for Recorder {
    fn observe(&self, event: Event<'_>) {
        // A child shares the parent's file, and its copy of the lock may be held for ever.
        if !self.owner.is_this_process() {
            return;
        }
        let mut sink = self.sink.lock();
        let written = match (&mut *sink, event) {
            (
                Sink::File(file),
                Event::Alloc {
                    id,
                    size,
                    stream,
                    name,
                    ..
                },
            ) => file.alloc(id, size, stream.into(), name),
            (Sink::File(file), Event::Use { id, stream, .. }) => file.use_on(id, stream.into()),
            (Sink::File(file), Event::Free { id, stream, .. }) => file.free(id, stream.into()),
            (Sink::Ring(ring), event) => ring.observe(event, &self.path),
            _ => Ok(()),
        };
        if let Err(error) = written {
            *sink = Sink::Failed;
            drop(sink);
            warn_of_stop(&self.path, &error);
        }
    }
}

fn warn_of_stop(path: &Path, error: &io::Error) {
    tracing::warn!(path = %path.display(), %error, "recording has stopped");
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if !self.owner.is_this_process() {
            // Closing would cut the parent's file short, and the fork may have caught a ring midway.
            std::mem::forget(std::mem::replace(self.sink.get_mut(), Sink::Failed));
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recorder({})", self.path.display())
    }
}
