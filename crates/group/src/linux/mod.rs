//! Groups on Linux, whose locks can belong to an open file and not to a process id.

mod accounts;
mod descriptor;
mod duty;
mod file;
mod folder;
mod member;
mod messages;
mod seat;
mod survey;

pub use duty::join;
pub use survey::{remove_if_unused, survey};
