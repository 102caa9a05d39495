//! Whether a file in a shared folder is this user's alone.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;

/// The id that this process's files get.
pub fn user() -> u32 {
    // SAFETY: it takes nothing, and cannot fail.
    unsafe { libc::geteuid() }
}

/// Refuses another user's file, and one whose mode has any of the forbidden bits.
pub fn check_private(metadata: &Metadata, forbidden_mode: u32) -> io::Result<()> {
    let (owner, mode) = (metadata.uid(), metadata.mode() & 0o777);
    let fault = if owner != user() {
        format!("it belongs to user {owner}")
    } else if mode & forbidden_mode != 0 {
        format!("its mode, {mode:o}, opens it to other users")
    } else {
        return Ok(());
    };
    Err(io::Error::other(fault))
}
