//! Times the steps of a long run.

use anyhow::{Context, Result};
use std::time::Instant;

#[derive(Default)]
pub struct Steps(Vec<(String, f64)>);

impl Steps {
    /// Runs `all`, and prints the times of its steps even if one has failed.
    pub fn timed(all: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (mut steps, start) = (Self::default(), Instant::now());
        let result = all(&mut steps);
        println!("\n| Step | Seconds |\n|---|--:|");
        for (name, seconds) in &steps.0 {
            println!("| {name} | {seconds:.0} |");
        }
        println!("| In all | {:.0} |", start.elapsed().as_secs_f64());
        result
    }

    pub fn run<T>(&mut self, name: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
        println!("\n== {name}");
        let start = Instant::now();
        let result = step().with_context(|| format!("the step {name:?} failed"));
        self.0.push((name.into(), start.elapsed().as_secs_f64()));
        result
    }
}
