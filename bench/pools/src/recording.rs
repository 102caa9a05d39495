//! What recording adds to each event.

use crate::output::{at_most, row, table, worst};
use crate::sets::Traces;
use crate::timing::{pass, race};
use anyhow::Result;
use stowage::{Backend, Platform, Pool};

fn pool(settings: &str) -> Result<Pool> {
    Ok(Platform::builder()
        .ignore_environment()
        .backend(Backend::Host)
        .settings(settings)
        .build()?
        .pool(0)?
        .clone())
}

pub fn run(traces: &Traces) -> Result<()> {
    table(
        "Nanoseconds that recording adds to an event",
        &["Trace", "to a file", "to a ring of 100,000"],
    );
    let mut costs = Vec::new();
    for (name, trace) in traces {
        let folder = tempfile::tempdir()?;
        let record = format!("record={}", folder.path().join("run.csv").display());
        let pools = [
            pool("")?,
            pool(&record)?,
            pool(&format!("{record},record_last=100000"))?,
        ];
        let [plain, file, ring] = race(pools.map(|pool| pass(pool, trace)), 5);
        row(
            name,
            [file, ring].map(|time| format!("{:.0}", time - plain)),
        );
        // A file takes a system call for each event, whose cost is the machine's.
        costs.push(ring - plain);
    }
    println!();
    at_most(
        "nanoseconds that recording to a ring adds, worst",
        worst(costs),
        100.0,
    );
    Ok(())
}
