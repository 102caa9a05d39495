//! `stowage explain`, and what the other commands make of a job that ran out of memory.

mod causes;
mod dead_ends;
mod growth;
mod job;
mod messages;
mod verdicts;
