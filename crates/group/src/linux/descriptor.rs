//! A file that a forked child does not keep open. Its locks would otherwise outlive their owner.

use once_cell::race::OnceBox;
use std::fs::{File, OpenOptions};
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use stowage_core::Lock;
use stowage_core::internal::Process;

/// In a forked child it is closed, and may only be dropped.
pub struct Descriptor {
    file: ManuallyDrop<File>,
    process: Process,
}

static OPEN: OnceBox<Lock<Vec<RawFd>>> = OnceBox::new();

/// A fork waits for this lock, so no descriptor is open without being listed.
fn open_descriptors() -> &'static Lock<Vec<RawFd>> {
    OPEN.get_or_init(|| {
        // The first lock registers the handlers that release all locks, which so run before ours.
        let list = Box::default();
        // SAFETY: the handler never unwinds, and may be registered twice.
        unsafe { libc::pthread_atfork(None, None, Some(close_all)) };
        list
    })
}

extern "C" fn close_all() {
    if let Some(mut open) = OPEN.get().and_then(Lock::try_lock) {
        for descriptor in open.drain(..) {
            // SAFETY: its owner sees that the process has changed, and leaves it alone.
            unsafe { libc::close(descriptor) };
        }
    }
}

impl Descriptor {
    pub fn open(path: &Path, options: &OpenOptions) -> io::Result<Self> {
        let mut open = open_descriptors().lock();
        let file = ManuallyDrop::new(options.open(path)?);
        open.push(file.as_raw_fd());
        let process = Process::current();
        Ok(Self { file, process })
    }
}

impl Deref for Descriptor {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.process.is_current() {
            let mut open = open_descriptors().lock();
            open.retain(|&other| other != self.file.as_raw_fd());
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
