//! One memory limit for the processes of one user on a device, with no daemon.
//!
//! Programs use this through the `group` settings of the `stowage` crate.
//!
//! A group has one file for each device. Its accounts are not the file's bytes but the kernel's locks
//! on it: what a member holds is the length of its lock. So the accounts end with their process, and
//! no damage to the file changes them. The bytes carry only requests for memory, their answers, and
//! what members say of themselves. No member ever waits for a lock.

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod linux;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
use linux as system;
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod ownership;
mod view;

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
mod system {
    use super::*;

    fn unsupported<T>() -> Result<T> {
        let message = "groups of processes need 64-bit Linux";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub fn join(_: &Device, _: &Terms) -> Result<()> {
        unsupported()
    }

    pub fn survey() -> Result<Vec<GroupView>> {
        unsupported()
    }

    pub fn remove_if_unused(_: &GroupView) -> Result<()> {
        unsupported()
    }
}

use stowage_core::{Device, Error, ErrorKind, Result};
pub use view::{BudgetView, Description, GroupView, HolderView, MemberView, Terms};

/// Makes a device a member of a group, until it is dropped. It must hold no memory yet.
pub fn join(device: &Device, terms: &Terms) -> Result<()> {
    check_name(&terms.name)?;
    // One device may serve several platforms.
    if device.group() == Some(&terms.name) {
        return Ok(());
    }
    system::join(device, terms)
}

/// Reads every group of this user, on every device, in the order of their files' names.
pub fn survey() -> Result<Vec<GroupView>> {
    system::survey()
}

/// Deletes a group's file, unless the group has a member.
pub fn remove_if_unused(group: &GroupView) -> Result<()> {
    system::remove_if_unused(group)
}

/// Refuses a name that could not be part of a file's.
pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=64).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    let message = format!("{name:?} is not a group's name: use 1 to 64 of A-Z a-z 0-9 . _ -");
    Err(Error::new(ErrorKind::InvalidInput, message))
}
