//! Opens a group's file, and checks that it is one.

use super::accounts::Accounts;
use super::descriptor::Descriptor;
use super::messages::{FILE_SIZE, Messages};
use crate::ownership::check_private;
use std::fs::{Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use stowage_core::{Error, ErrorKind};

pub struct GroupFile {
    descriptor: Descriptor,
    identity: (u64, u64),
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl GroupFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, &mut OpenOptions::new())
    }

    pub fn open_or_create(path: &Path) -> io::Result<Self> {
        let mut most = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the pointer is to a local.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut most) };
        // A write past that limit would kill the process.
        if most.rlim_cur < FILE_SIZE {
            let message = format!("`ulimit -f` must allow a file of {FILE_SIZE} bytes");
            return Err(io::Error::other(message));
        }
        let file = Self::open_with(path, OpenOptions::new().create(true).mode(0o600))?;
        file.messages().write_header()?;
        Ok(file)
    }

    fn open_with(path: &Path, options: &mut OpenOptions) -> io::Result<Self> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let descriptor =
            Descriptor::open(path, options.read(true).write(true).custom_flags(flags))?;
        let metadata = descriptor.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        check_private(&metadata, 0o077)?;
        Messages(&descriptor).check_header()?;
        Ok(Self {
            descriptor,
            identity: identity(&metadata),
        })
    }

    /// False once it has been deleted or replaced.
    pub fn is_at(&self, path: &Path) -> bool {
        (path.symlink_metadata()).is_ok_and(|found| identity(&found) == self.identity)
    }

    pub fn accounts(&self) -> Accounts<'_> {
        Accounts(&self.descriptor)
    }

    pub fn messages(&self) -> Messages<'_> {
        Messages(&self.descriptor)
    }
}

pub fn unusable(path: &Path, error: &io::Error) -> Error {
    let message = format!("cannot use the group's file {path:?}: {error}");
    Error::new(ErrorKind::Unavailable, message)
}
