//! The `stowage` program, as a user runs it.

mod explain;
mod plan;
mod replay;
mod run;
