//! Replays the recorded traces on each GPU backend: a warm `bfc` pool beside that backend's peers.

mod opencl;
mod replay;
mod vulkan;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use replay::{Peer, warm};
use std::path::PathBuf;
use stowage_core::{Device, ErrorKind};
use stowage_pool::Policy;
use stowage_trace::Trace;

/// Times a warm bfc pool beside raw driver calls and gpu-allocator, on the recorded traces.
#[derive(Parser)]
struct Options {
    /// The folder of the recorded traces.
    #[arg(long, default_value = "traces")]
    traces: PathBuf,
    /// The ordinal of each backend's device.
    #[arg(long, default_value_t = 0)]
    device: u32,
}

/// A backend, and what `bfc` is compared with on it.
struct Backend {
    name: &'static str,
    open: fn(u32) -> stowage_core::Result<Device>,
    peers: &'static [Peer],
}

const BACKENDS: [Backend; 2] = [opencl::BACKEND, vulkan::BACKEND];

fn main() -> Result<()> {
    let options = Options::parse();
    let traces = stowage_bench::recorded_traces(&options.traces)?;
    let mut misses = Vec::new();
    for backend in BACKENDS {
        match (backend.open)(options.device) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                ensure!(
                    std::env::var("CI").as_deref() != Ok("true"),
                    "{}: {error}",
                    backend.name
                );
                println!("{}: skipped: {error}\n", backend.name);
            }
            device => misses.extend(compare(&device?, backend.peers, &traces)?),
        }
    }
    ensure!(misses.is_empty(), "{}", misses.join("\n"));
    Ok(())
}

/// Prints one table, and returns the targets that were missed.
fn compare(device: &Device, peers: &[Peer], traces: &[(&str, Trace)]) -> Result<Vec<String>> {
    let info = device.info();
    println!(
        "{info} ({}): ns per event, and times that of bfc",
        info.name
    );
    print!("{:<18}{:>8}", "trace", "bfc");
    peers.iter().for_each(|peer| print!("{:>26}", peer.name));
    println!();

    let mut misses = Vec::new();
    for (name, trace) in traces {
        let ours = warm(Policy::BFC, device, trace).with_context(|| format!("bfc on {name}"))?;
        print!("{name:<18}{ours:>8.1}");
        for peer in peers {
            let theirs = match (peer.time)(device, trace) {
                // As `paged` is, on a driver without sparse buffers.
                Err(error) if is_unsupported(&error) => {
                    print!("{:>26}", "unsupported");
                    continue;
                }
                time => time.with_context(|| format!("{} on {name}", peer.name))?,
            };
            let ratio = theirs / ours;
            print!("{theirs:>17.1}{ratio:>8.1}x");
            if let Some(target) = peer.target.filter(|&target| ratio < target) {
                misses.push(format!(
                    "on {name}, bfc is {ratio:.1}x as fast as {}; the target is {target}x",
                    peer.name
                ));
            }
        }
        println!();
    }
    println!();
    Ok(misses)
}

fn is_unsupported(error: &anyhow::Error) -> bool {
    let ours = error.downcast_ref::<stowage_core::Error>();
    ours.is_some_and(|error| error.kind() == ErrorKind::Unsupported)
}
