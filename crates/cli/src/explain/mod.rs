//! `stowage explain`: why a job ran out of memory, who holds it, and what would help.

mod answer;
mod diagnosis;
mod findings;
mod folder;
mod growth;
mod holders;
mod json;
mod remedies;
mod steps;
mod why;

pub use findings::Explanation;
#[cfg(target_os = "linux")]
pub use folder::explain_folder;

use crate::args::parse_size;
use crate::source::{self, Choice};
use anyhow::Result;
use serde_json::Value;
use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A PyTorch memory snapshot or profile, a trace, or a pool snapshot; plain or gzipped
    file: PathBuf,
    /// Explain only this device of the file: a GPU's ordinal, or cpu
    #[arg(long, alias = "device", value_name = "N")]
    snapshot_device: Option<Choice>,
    /// The device's memory, or the limit that the job ran under, where the file does not say
    #[arg(long, alias = "limit", value_name = "SIZE", value_parser = parse_size)]
    capacity: Option<u64>,
    /// Print an array with one object for each device
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let traces = match args.snapshot_device {
        None => source::read_all(&args.file)?,
        choice => vec![source::read(&args.file, choice)?],
    };
    let mut explanations = traces
        .into_iter()
        .map(|trace| Ok(Explanation::of(trace, args.capacity)?.1))
        .collect::<Result<Vec<_>>>()?;
    let mut out = io::stdout().lock();
    if args.json {
        let objects: Value = explanations.iter().map(json::object).collect();
        return Ok(writeln!(out, "{objects:#}")?);
    }
    explanations.sort_by_key(|explanation| explanation.diagnosis.is_none());
    let mut said = HashSet::new();
    for explanation in &mut explanations {
        explanation
            .origin
            .notes
            .retain(|note| said.insert(note.clone()));
    }
    let answers = Vec::from_iter(explanations.iter().map(Explanation::to_string));
    write!(out, "{}", answers.join("\n\n"))?;
    if answers.len() > 1 {
        let count = answers.len();
        writeln!(
            out,
            "\nThe file has {count} devices; choose one with --snapshot-device."
        )?;
    }
    Ok(())
}
