//! What a server needs of its allocator, each case against its target.
//!
//! A missed target for memory or driver calls fails the run. Times are only reported.

mod caches;
mod graphs;
mod growth;
mod row;
mod scaling;
mod sleep;

use anyhow::{Result, ensure};

fn main() -> Result<()> {
    println!("| Case | Measured | Target | |\n|---|---|---|---|");
    let cases = [
        caches::churn,
        caches::prefix,
        growth::run,
        sleep::run,
        graphs::run,
        scaling::run,
    ];
    let mut misses = 0;
    for case in cases {
        for row in case()? {
            println!("{row}");
            misses += usize::from(row.fails_the_run());
        }
    }
    ensure!(
        misses == 0,
        "{misses} targets for memory or driver calls were missed"
    );
    Ok(())
}
