//! The temporary folders of a run. Their paths are absolute, since the command may change its directory.

use anyhow::{Context, Result, ensure};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use stowage_group::ownership::{check_private, user};
use tempfile::TempDir;

/// The command's Pythons and Vulkan loaders take code from this one, and a daemon may still look
/// there when it has gone. So it lies in a folder of the user's, where no other can make it again.
pub fn for_code() -> Result<TempDir> {
    let parent = system_folder()?.join(format!("stowage-{}", user()));
    let made = DirBuilder::new().mode(0o755).create(&parent);
    let found = (parent.symlink_metadata()).or_else(|error| made.and(Err(error)));
    let found = found.with_context(|| format!("cannot make the folder {parent:?}"))?;
    ensure!(
        found.is_dir() && check_private(&found, 0o022).is_ok(),
        "{parent:?} must be a folder that only you can write; remove it, or set TMPDIR to another folder"
    );
    new_in(&parent, "stowage-run-")
}

pub fn for_recordings() -> Result<TempDir> {
    new_in(&system_folder()?, "stowage-explain-")
}

fn system_folder() -> Result<PathBuf> {
    std::path::absolute(std::env::temp_dir()).context("cannot find the temporary folder")
}

fn new_in(parent: &Path, prefix: &str) -> Result<TempDir> {
    TempDir::with_prefix_in(prefix, parent).context("cannot make a temporary folder")
}
