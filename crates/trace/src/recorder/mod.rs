//! Records a pool's events as a trace.

#[expect(unsafe_code, reason = "it stores into a mapping")]
mod mapped_file;
mod ring;

use crate::TraceWriter;
use mapped_file::MappedFile;
use parking_lot::Mutex;
use ring::Ring;
use std::path::{Path, PathBuf};
use std::{fmt, io};
use stowage_core::{Event, Observer};

/// An [`Observer`] that writes a trace. If writing fails, it logs that once and stops.
pub struct Recorder {
    path: PathBuf,
    sink: Mutex<Sink>,
}

enum Sink {
    File(TraceWriter<MappedFile>),
    Ring(Ring),
    Failed,
}

impl Recorder {
    /// Writes every event at once, so that the trace is whole even if the process is killed.
    ///
    /// The file is mapped into memory: a program that cuts it short meanwhile crashes this one.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let sink = Sink::File(TraceWriter::new(MappedFile::create(path.as_ref())?)?);
        Ok(Self {
            path: path.as_ref().into(),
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
            sink: Sink::Ring(Ring::new(events)).into(),
        })
    }
}

impl Observer for Recorder {
    fn observe(&self, event: Event<'_>) {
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
            tracing::error!(path = %self.path.display(), %error, "recording has stopped");
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Recorder({})", self.path.display())
    }
}
