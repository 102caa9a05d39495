//! The files that this crate reads and writes.

mod lifetimes;
mod other_files;
mod profiles;
mod pytorch;
mod report;
mod traces;
