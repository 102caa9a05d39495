//! `stowage explain`: why a job ran out of memory, who holds it, and what would help.

mod answer;
mod changes;
mod diagnosis;
mod findings;
mod folder;
mod growth;
mod headline;
mod help;
mod holders;
mod json;
mod message;
mod outlook;
mod private;
mod remedies;
mod replay;
mod room;
mod steps;
mod why;

pub use findings::Explanation;
#[cfg(target_os = "linux")]
pub use folder::explain_folder;

use crate::args::parse_size;
use crate::progress::Progress;
use crate::source::Choice;
use crate::text::printable_json;
use anyhow::{Context, Result};
use serde_json::Value;
use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use stowage_trace::Trace;
use stowage_trace::logs::{self, Contents, Message};

/// The ranks of a job mostly fail alike, so the later ones get a line each.
const MOST_WHOLE_MESSAGES: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// An error message or a log, a PyTorch memory snapshot or profile, a trace, or a pool snapshot;
    /// plain or gzipped [default: the standard input]
    file: Option<PathBuf>,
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
    let mut contents = read(args)?;
    if let Some(choice) = args.snapshot_device {
        match &mut contents {
            Contents::Traces(traces) => {
                choice.keep(traces, |trace| trace.origin().device.as_deref())
            }
            Contents::Messages(messages) => {
                choice.keep(messages, |message| message.device.as_deref())
            }
        }?;
    }
    match contents {
        Contents::Traces(traces) => explain_traces(traces, args),
        Contents::Messages(messages) => explain_messages(messages, args),
    }
}

fn read(args: &Args) -> Result<Contents> {
    if let Some(path) = args.file.as_ref().filter(|path| path.as_os_str() != "-") {
        let _spinner = Progress::spinner("reading");
        return Ok(logs::read(path)?);
    }
    if io::stdin().is_terminal() {
        eprintln!("Paste the error or the log, and end it with Ctrl-D on a line of its own.");
    }
    logs::from_reader(io::stdin().lock()).context("the standard input")
}

fn explain_messages(messages: Vec<Message>, args: &Args) -> Result<()> {
    let answers = messages
        .into_iter()
        .map(|one| message::Answer::to(one, args.capacity));
    let mut out = io::stdout().lock();
    if args.json {
        let objects: Value = answers.map(|answer| answer.json()).collect();
        return Ok(writeln!(out, "{}", printable_json(&objects))?);
    }
    for (index, answer) in answers.enumerate() {
        let gap = if (1..=MOST_WHOLE_MESSAGES).contains(&index) {
            "\n\n"
        } else {
            ""
        };
        match index < MOST_WHOLE_MESSAGES {
            true => write!(out, "{gap}{answer}"),
            false => writeln!(out, "{gap}{}", answer.headline()),
        }?;
    }
    Ok(())
}

fn explain_traces(traces: Vec<Trace>, args: &Args) -> Result<()> {
    let mut explanations = traces
        .into_iter()
        .map(|trace| Ok(Explanation::of(trace, args.capacity)?.1))
        .collect::<Result<Vec<_>>>()?;
    let mut out = io::stdout().lock();
    if args.json {
        let objects: Value = explanations.iter().map(json::object).collect();
        return Ok(writeln!(out, "{}", printable_json(&objects))?);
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
