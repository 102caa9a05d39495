//! The `stowage` program: one module for each subcommand, and a few that they share.

mod args;
mod check;
mod devices;
mod explain;
mod fit;
mod plan;
mod player;
mod progress;
mod replay;
mod report;
#[cfg(target_os = "linux")]
mod run;
mod source;
mod text;
mod top;
mod verify;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Parser;

/// Tools of the Stowage device memory allocator.
#[derive(Parser)]
#[command(name = "stowage", version)]
enum Command {
    /// Run a command under one memory limit, which covers its Python engines, Vulkan and OpenCL
    #[cfg(target_os = "linux")]
    Run(run::Args),
    /// Show the groups of processes on each device, and what holds their memory
    Top(top::Args),
    /// Say why a job ran out of memory, who holds it, and what would help
    Explain(explain::Args),
    /// Serve a trace's allocations from a device, and compare the pools
    Replay(replay::Args),
    /// Find the smallest limit under which each pool completes a trace
    Fit(fit::Args),
    /// Draw a trace's memory over time, as one HTML page
    Report(report::Args),
    /// Pack buffers whose lifetimes are known into one arena
    Plan(plan::Args),
    /// List the devices of this machine, and why a backend is missing
    Devices,
    /// Run the conformance suite on a device
    Check(check::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        #[cfg(target_os = "linux")]
        Command::Run(args) => return run::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Fit(args) => fit::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Devices => devices::run(),
        Command::Check(args) => check::run(&args),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` has seen enough.
    if error.downcast_ref().map(io::Error::kind) != Some(ErrorKind::BrokenPipe) {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}
