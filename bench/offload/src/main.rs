//! The time of a pass over a model that does not fit, over the least that any policy could take.
//!
//! All times are modelled, so they are the same on every machine, and a missed target fails the run.

mod engine;
mod peers;
mod timed;

use anyhow::{Result, ensure};
use engine::{Engine, Shape};
use stowage::Request;

/// The time to copy a unit over the time to compute it.
const RATIOS: [f64; 6] = [0.5, 1.0, 2.0, 4.0, 10.0, 100.0];
const PERCENTS: [u64; 3] = [25, 50, 75];
const WARM_UP: u64 = 3;
const PASSES: u64 = 4;

/// The time of a steady pass over the bound.
fn steady(shape: &Shape, room: u64, ratio: f64) -> Result<f64> {
    let engine = Engine::new(shape, room, ratio)?;
    let timed = &engine.timed;
    (0..WARM_UP).try_for_each(|_| engine.pass())?;
    let (start, waits, calls) = (
        timed.now(),
        timed.host_waits(),
        timed.dry.modelled_driver_time(),
    );
    (0..PASSES).try_for_each(|_| engine.pass())?;
    ensure!(
        timed.host_waits() == waits + PASSES,
        "the host waited within a steady pass"
    );
    ensure!(
        timed.dry.modelled_driver_time() == calls,
        "a steady pass mapped memory"
    );
    Ok((timed.now() - start) / PASSES as f64 / shape.bound(room, ratio))
}

/// A cache grows until the room has fallen from 75% to 25%, and shrinks again, twice: once step by
/// step, and once all at once. Returns the time of all passes over the sum of their bounds, and the
/// same for the worst pass that does not follow the sudden fall at once: that one must
/// upload all that comes back.
fn beside_a_cache(shape: &Shape, ratio: f64, steps: u64) -> Result<[f64; 2]> {
    let (limit, most) = (shape.bytes() * 3 / 4, shape.bytes() / 2);
    let engine = Engine::new(shape, limit, ratio)?;
    let mut cache = engine
        .pool
        .growable(Request::new(most).stream(&engine.stream))?;
    (0..WARM_UP).try_for_each(|_| engine.pass())?;
    let (mut total, mut bounds, mut worst) = (0.0, 0.0, 0.0f64);
    let sizes = (0..steps)
        .chain((0..=steps).rev())
        .chain(1..=steps)
        .chain([0; 10]);
    for (pass, step) in (0..).zip(sizes) {
        let (start, token) = (engine.timed.now(), shape.cache_bytes_per_token);
        cache.resize(most * step / steps / token * token)?;
        engine.pass()?;
        let (time, bound) = (
            engine.timed.now() - start,
            shape.bound(limit - cache.size(), ratio),
        );
        (total, bounds) = (total + time, bounds + bound);
        if pass != 3 * steps + 1 {
            worst = worst.max(time / bound);
        }
    }
    Ok([total / bounds, worst])
}

/// The usual ratios, and then the hardest.
fn ratios(shape: &Shape, room: u64) -> impl Iterator<Item = f64> {
    RATIOS.into_iter().chain([shape.hardest_ratio(room)])
}

fn header(first_columns: &str) {
    let ratios = RATIOS.map(|ratio| format!(" {ratio} |")).concat();
    let rule = "---|".repeat(first_columns.matches('|').count() - 1);
    println!(
        "\n{first_columns}{ratios} Balanced |\n|{rule}{}",
        "--:|".repeat(RATIOS.len() + 1)
    );
}

/// Prints a row, and returns its highest figure.
fn row(first_columns: &str, figures: impl IntoIterator<Item = f64>) -> f64 {
    let figures = Vec::from_iter(figures);
    let cells = String::from_iter(figures.iter().map(|figure| format!(" {figure:.2} |")));
    println!("{first_columns}{cells}");
    figures.into_iter().fold(0.0, f64::max)
}

fn main() -> Result<()> {
    let (mut worst_steady, mut worst_changing) = (0.0f64, 0.0f64);
    println!("A pass over the bound. The columns are the time to copy over the time to compute.");
    println!("Balanced is the ratio at which the copies and kernels of a pass take equally long.");
    header("| Model | Room | Policy |");
    for shape in &Shape::all() {
        for percent in PERCENTS {
            let room = shape.bytes() * percent / 100;
            let start = |policy| format!("| {} | {percent}% | {policy} |", shape.name);
            let ours: Result<Vec<_>> = ratios(shape, room)
                .map(|ratio| steady(shape, room, ratio))
                .collect();
            worst_steady = worst_steady.max(row(&start("Stowage"), ours?));
            let of = |peer: fn(&Shape, u64, f64) -> f64| {
                ratios(shape, room)
                    .map(move |ratio| peer(shape, room, ratio) / shape.bound(room, ratio))
            };
            row(
                &start("least recently used"),
                of(peers::least_recently_used),
            );
            row(&start("first layers resident"), of(peers::first_resident));
        }
    }
    header("| Model | A cache changes in each pass by | Figure |");
    for shape in &Shape::all() {
        for steps in [500, 50] {
            let run = |ratio| beside_a_cache(shape, ratio, steps);
            let runs: Vec<_> =
                (ratios(shape, shape.bytes() * 3 / 4).map(run)).collect::<Result<_>>()?;
            let start = format!(
                "| {} | {}% of the weights |",
                shape.name,
                50.0 / steps as f64
            );
            let all = row(
                &format!("{start} all passes |"),
                runs.iter().map(|run| run[0]),
            );
            row(
                &format!("{start} the worst pass |"),
                runs.iter().map(|run| run[1]),
            );
            worst_changing = worst_changing.max(all);
        }
    }
    println!(
        "\nAt worst {worst_steady:.3} in a steady pass (target 1.15), and {worst_changing:.3} beside the cache (target 1.2)."
    );
    ensure!(
        worst_steady <= 1.15 && worst_changing <= 1.2,
        "a target was missed"
    );
    Ok(())
}

#[test]
fn the_smaller_model_is_near_the_bound_where_that_is_hardest() {
    let [shape, _] = &Shape::all();
    for percent in PERCENTS {
        let room = shape.bytes() * percent / 100;
        let figure = steady(shape, room, shape.hardest_ratio(room)).unwrap();
        assert!((0.99..=1.15).contains(&figure), "{figure} with {percent}%");
    }
    let [all, _] = beside_a_cache(shape, 4.0, 50).unwrap();
    assert!((0.99..=1.2).contains(&all), "{all}");
}
