//! Runs the planner beside the largest-first greedy, and prints a Markdown table.

mod baseline;
mod problems;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use stowage_plan::{Error, Planner, check};

use problems::Problem;

/// Compares Stowage's planner with the largest-first greedy.
#[derive(Parser)]
struct Args {
    /// Folders of lifetime tables or traces; with none, generated problems are used
    folders: Vec<PathBuf>,
    /// Time for each problem [default: 30 with a capacity, else 10]
    #[arg(long)]
    seconds: Option<u64>,
    /// The planner's seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut problems = if args.folders.is_empty() {
        problems::generated()
    } else {
        Vec::new()
    };
    for folder in &args.folders {
        problems.extend(problems::in_folder(folder)?);
    }
    println!("Sizes are multiples of the lower bound.\n");
    println!("| Problem | Buffers | Greedy | ms | First plan | ms | Final plan | ms | Outcome |");
    println!("|---|--:|--:|--:|--:|--:|--:|--:|---|");
    for problem in &problems {
        println!(
            "{}",
            measure(problem, &args).with_context(|| problem.name.clone())?
        );
    }
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (work(), started.elapsed())
}

/// One row of the table.
fn measure(problem: &Problem, args: &Args) -> Result<String> {
    let Problem {
        name,
        buffers,
        capacity,
    } = problem;
    let (first, first_time) = timed(|| Planner::new().steps(0).plan(buffers));
    let first = first?;

    let (greedy, greedy_time) = timed(|| baseline::largest_first(buffers));
    let (placements, greedy_bytes) = greedy?;
    check(buffers, &placements, &[greedy_bytes]).context("the greedy's plan is invalid")?;

    let seconds = args
        .seconds
        .unwrap_or(if capacity.is_some() { 30 } else { 10 });
    let mut planner = Planner::new()
        .seed(args.seed)
        .time_limit(Duration::from_secs(seconds));
    if let Some(bytes) = *capacity {
        planner = planner.capacity(bytes);
    }
    let (last, last_time) = timed(|| planner.plan(buffers));
    let (last_bytes, outcome) = match last {
        Ok(plan) if capacity.is_some() => (plan.arena_bytes(), "fits"),
        Ok(plan) if plan.is_optimal() => (plan.arena_bytes(), "optimal"),
        Ok(plan) => (plan.arena_bytes(), "time limit"),
        Err(Error::OutOfTime { best_bytes, .. }) => (best_bytes, "does not fit in time"),
        Err(Error::Impossible { .. }) => (first.arena_bytes(), "impossible"),
        Err(error) => return Err(error.into()),
    };

    let cells = |bytes: u64, time: Duration| {
        let ratio = bytes as f64 / first.lower_bound_bytes().max(1) as f64;
        format!("{ratio:.4} | {:.1}", time.as_secs_f64() * 1e3)
    };
    Ok(format!(
        "| {name} | {} | {} | {} | {} | {outcome} |",
        buffers.len(),
        cells(greedy_bytes, greedy_time),
        cells(first.arena_bytes(), first_time),
        cells(last_bytes, last_time),
    ))
}
