//! Where the groups' files are, and what they are called.

use crate::ownership::{check_private, user};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use stowage_core::{DeviceInfo, Error, ErrorKind, Result};

const VARIABLE: &str = "STOWAGE_GROUP_FOLDER";
const SUFFIX: &str = ".group";

/// The folder is in memory, and containers that share `/dev/shm` share it.
pub fn folder() -> PathBuf {
    match std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        Some(path) => std::path::absolute(&path).unwrap_or(path.into()),
        None => format!("/dev/shm/stowage-{}", user()).into(),
    }
}

/// Makes the folder if need be, and checks that no other user can put files in it.
pub fn prepare(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    // A link's mode lets everybody write, so a link is refused too.
    let checked = made.and_then(|()| check_private(&folder.symlink_metadata()?, 0o022));
    checked.map_err(|error| {
        let message =
            format!("cannot keep groups in {folder:?}: {error}; set {VARIABLE} to another folder");
        Error::new(ErrorKind::Unavailable, message)
    })
}

/// One physical device has one name, whichever API reaches it and however it is numbered.
pub fn file_name(group: &str, info: &DeviceInfo) -> String {
    let device = match info.uuid {
        Some(uuid) => format!("{:032x}", u128::from_be_bytes(uuid)),
        None if info.platform == "host" => "host".into(),
        None => {
            let platform = info
                .platform
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            format!("{platform}-{}", info.ordinal)
        }
    };
    format!("{group}@{device}{SUFFIX}")
}

/// The group's name and the device's.
pub fn parse_file_name(path: &Path) -> Option<(&str, &str)> {
    (path.file_name()?.to_str()?.strip_suffix(SUFFIX))?.split_once('@')
}
