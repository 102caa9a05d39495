//! The speed and footprint of Stowage's pools, beside their peers in the same run.

mod contenders;
mod fairness;
mod footprint;
mod growth;
mod heap;
mod options;
mod output;
mod recording;
mod replay;
mod resident;
mod scaling;
mod sets;
mod speed;
mod threads;
mod timing;
mod touched;

use clap::{Parser, ValueEnum};
use sets::Sets;
use std::path::PathBuf;

#[derive(Parser)]
struct Args {
    /// The parts to run; all by default
    parts: Vec<Part>,
    /// Use these traces instead of the recorded ones
    #[arg(long)]
    trace: Vec<PathBuf>,
    /// Only write the held-out shifting workloads to this folder, as traces
    #[arg(long)]
    save_shifting: Option<PathBuf>,
    /// Replay only this pool or peer, for a profiler to watch
    #[arg(long)]
    profile: Option<String>,
    /// The passes of --profile
    #[arg(long, default_value_t = 100)]
    passes: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Resident,
    Footprint,
    Stress,
    Speed,
    Options,
    Touched,
    Growth,
    Fairness,
    Scaling,
    Threads,
    Recording,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if let Some(folder) = args.save_shifting {
        return sets::save_shifting(&folder);
    }
    let sets = match args.trace.is_empty() {
        true => Sets::recorded()?,
        false => Sets::of(&args.trace)?,
    };
    let traces = &sets.small;
    if let Some(contender) = args.profile {
        return speed::profile(&sets, &contender, args.passes);
    }
    for part in if args.parts.is_empty() {
        Part::value_variants()
    } else {
        &args.parts
    } {
        match part {
            Part::Footprint => footprint::run(&sets)?,
            Part::Stress => footprint::run_stress()?,
            Part::Resident => resident::run(traces)?,
            Part::Options => options::run(traces)?,
            Part::Touched => touched::run(traces),
            Part::Growth => growth::run()?,
            Part::Fairness => fairness::run()?,
            Part::Scaling => scaling::run(),
            Part::Threads => threads::run(&sets)?,
            Part::Recording => recording::run(traces)?,
            Part::Speed => speed::run(&sets)?,
        }
    }
    Ok(())
}
