//! The held bytes that `paged` reports, beside what the kernel says is resident.

use crate::contenders::host_pool;
use crate::output::{at_most, row, table, worst};
use crate::sets::Traces;
use crate::timing::empty_slots;
use anyhow::{Context, Result};
use stowage::Policy;
use stowage_trace::Event;

fn resident_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")
        .context("resident memory is read from Linux's /proc")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))
        .context("the kernel gives no RssAnon")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0)
}

pub fn run(traces: &Traces) -> Result<()> {
    table(
        "MiB of the paged pool on the host, with every page touched",
        &[
            "Trace",
            "held at the end",
            "resident",
            "held after trim",
            "resident",
            "live",
        ],
    );
    let mut gaps = Vec::new();
    for (name, trace) in traces {
        let (pool, mut slots) = (host_pool(Policy::PAGED), empty_slots(trace));
        let before = resident_bytes()?;
        for event in trace.events() {
            match *event {
                Event::Alloc { slot, size, .. } => {
                    let buffer = slots[slot as usize].insert(pool.allocate(size)?);
                    buffer
                        .as_mut_slice()?
                        .iter_mut()
                        .step_by(4096)
                        .for_each(|byte| *byte = 1);
                }
                Event::Free { slot, .. } => slots[slot as usize] = None,
                _ => {}
            }
        }
        let at_end = [pool.held_bytes() as f64, resident_bytes()? - before];
        pool.trim()?;
        let trimmed = [pool.held_bytes() as f64, resident_bytes()? - before];
        let cells = at_end
            .into_iter()
            .chain(trimmed)
            .chain([pool.stats().live_bytes as f64]);
        row(
            name,
            cells.map(|bytes| format!("{:.0}", bytes / f64::from(1 << 20))),
        );
        gaps.extend([at_end, trimmed].map(|[held, resident]| (resident - held).abs() / at_end[0]));
    }
    println!();
    at_most(
        "the gap between held and resident, over held",
        worst(gaps),
        0.02,
    );
    Ok(())
}
