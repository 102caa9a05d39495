//! What a recorder must know of its process: forks, rivals for a file, and the limit on file sizes.

use std::fs::File;
use std::path::{Path, PathBuf};
pub use system::{Owner, largest_file};

/// `run.csv` becomes `run.pid123.csv`.
pub fn own_path(path: &Path) -> PathBuf {
    let mut extension = std::ffi::OsString::from(format!("pid{}", std::process::id()));
    if let Some(old) = path.extension() {
        extension.extend([".".as_ref(), old]);
    }
    path.with_extension(extension)
}

/// Opens a file for writing and keeps other recorders from it, unless one has it already.
#[cfg(not(windows))]
pub fn claim(path: &Path) -> std::io::Result<Option<File>> {
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    // A file system without locks gives another error.
    let is_taken = matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock));
    Ok((!is_taken).then_some(file))
}

/// A lock would keep readers out too.
#[cfg(windows)]
pub fn claim(path: &Path) -> std::io::Result<Option<File>> {
    use std::os::windows::fs::OpenOptionsExt;
    const SHARE_READ_AND_DELETE: u32 = 1 | 4;
    const SHARING_VIOLATION: i32 = 32;
    let mut options = File::options();
    options.write(true).create(true).truncate(false);
    match options.share_mode(SHARE_READ_AND_DELETE).open(path) {
        Err(error) if error.raw_os_error() == Some(SHARING_VIOLATION) => Ok(None),
        opened => opened.map(Some),
    }
}

#[cfg(unix)]
mod system {
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::sync::atomic::{AtomicBool, AtomicU32};

    /// Rises in the child of each fork. Asking for the process's id would cost a system call.
    static GENERATION: AtomicU32 = AtomicU32::new(0);

    /// The process that made something.
    #[derive(Clone, Copy)]
    pub struct Owner(u32);

    impl Owner {
        pub fn this_process() -> std::io::Result<Self> {
            extern "C" fn in_child() {
                GENERATION.fetch_add(1, Relaxed);
            }
            // Not a `Once`, which a fork could leave locked. Registering twice does no harm.
            static REGISTERED: AtomicBool = AtomicBool::new(false);
            if !REGISTERED.load(Acquire) {
                // SAFETY: the handler only touches an atomic, which a forked child may do.
                match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
                    0 => REGISTERED.store(true, Release),
                    code => return Err(std::io::Error::from_raw_os_error(code)),
                }
            }
            Ok(Self(GENERATION.load(Relaxed)))
        }

        #[inline]
        pub fn is_this_process(self) -> bool {
            self.0 == GENERATION.load(Relaxed)
        }
    }

    /// `ulimit -f`. A write past it raises SIGXFSZ, which kills the process.
    pub fn largest_file() -> u64 {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: 0,
        };
        // SAFETY: the pointer is to a local.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        limit.rlim_cur as _
    }
}

/// Windows has no fork and no limit on a file's size.
#[cfg(not(unix))]
mod system {
    #[derive(Clone, Copy)]
    pub struct Owner;

    impl Owner {
        pub fn this_process() -> std::io::Result<Self> {
            Ok(Self)
        }

        pub fn is_this_process(self) -> bool {
            true
        }
    }

    pub fn largest_file() -> u64 {
        u64::MAX
    }
}
