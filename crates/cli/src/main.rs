//! The `stowage` program: one module for each subcommand.

mod plan;

use std::process::ExitCode;

use clap::Parser;

/// Tools of the Stowage device memory allocator.
#[derive(Parser)]
#[command(name = "stowage", version)]
enum Command {
    /// Pack buffers whose lifetimes are known into one arena
    Plan(plan::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Plan(args) => plan::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
