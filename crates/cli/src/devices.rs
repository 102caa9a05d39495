//! `stowage devices`: what is here, and why the rest is not.

use anyhow::Result;
use std::io::{self, Write};
use stowage::{Backend, Device, Policy, Pool, Size};

pub fn run() -> Result<()> {
    let mut out = io::stdout().lock();
    for &backend in Backend::ALL {
        match backend.count() {
            Err(error) => writeln!(out, "{backend}: missing: {error}")?,
            Ok(0) => writeln!(out, "{backend}: missing: the driver has no device")?,
            Ok(count) => (0..count).try_for_each(|ordinal| match backend.open(ordinal) {
                Ok(device) => writeln!(out, "{}", describe(&device)),
                Err(error) => writeln!(out, "{backend}:{ordinal}: does not open: {error}"),
            })?,
        }
    }
    Ok(())
}

fn describe(device: &Device) -> String {
    let info = device.info();
    let free = device
        .free_memory()
        .map_or(String::new(), |free| format!(", {} free", Size(free)));
    let pools: Vec<_> = Policy::supported_by(device)
        .into_iter()
        .map(Policy::name)
        .collect();
    let default = Policy::AUTO.pool(device);
    format!(
        "{info}: {}\n  {} in all{free}; largest allocation {}; alignment {}\n  pools: {} (default {})",
        info.name,
        Size(info.total_memory),
        Size(info.largest_allocation),
        Size(info.alignment),
        pools.join(", "),
        default.as_ref().map_or("none", Pool::name),
    )
}
