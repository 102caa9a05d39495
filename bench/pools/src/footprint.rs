//! Peak bytes held over peak bytes live, beside models of the peers' policies.

use crate::output::{at_most, geometric_mean, row, table, worst};
use crate::replay::{Bench, Replay};
use crate::sets::{Sets, Traces, generated};
use anyhow::Result;
use stowage::Policy;
use stowage_bench::models::Model;
use stowage_bench::workloads::Workload;
use stowage_trace::{Event, Trace};

const PASSES: usize = 10;
/// The factors by which ten passes scale their sizes.
const SCALES: [f64; PASSES] = [0.85, 0.73, 0.97, 0.79, 1.0, 0.7, 0.91, 0.76, 0.94, 0.82];
const LAG: u64 = 2000;
/// The limits that are tried, as multiples of the peak of live bytes.
const LIMITS: [f64; 9] = [1.02, 1.025, 1.03, 1.05, 1.07, 1.1, 1.15, 1.2, 1.5];
/// What making one page costs expandable segments, as `Dry` counts it.
const PAGE_MS: f64 = 0.23;

#[derive(Clone, Copy)]
struct Held {
    first: f64,
    first_ms: f64,
    /// The peak over ten passes, repeated and scaled.
    repeated: f64,
    scaled: f64,
    tenth_ms_a_step: f64,
    tenth_calls: u64,
    lagging: f64,
    host_waits: u64,
    /// The least of [`LIMITS`] that it completes under, as it does under all above.
    least_limit: f64,
}

struct Figures {
    name: &'static str,
    paged: Held,
    bfc: Held,
    paged_host: Option<Held>,
    /// In the order of `Model::ALL`, which starts with PyTorch's default and its expandable segments.
    models: [f64; 5],
    expandable_ms: f64,
}

fn held(trace: &Trace, policy: Policy, bench: Bench) -> Result<Held> {
    let replay = |bench, limit| Replay::new(trace, policy, bench, limit);
    let (repeated, scaled) = (replay(bench, None)?, replay(bench, None)?);
    let lagging = replay(
        if bench == Bench::Host {
            bench
        } else {
            Bench::Dry(LAG)
        },
        None,
    )?;
    let mut after = Vec::new();
    for scale in SCALES {
        repeated.pass(1.0)?;
        after.push((
            repeated.ratio(),
            repeated.driver_ms(),
            repeated.driver_calls(),
        ));
        scaled.pass(scale)?;
    }
    lagging.pass(1.0)?;
    let steps = trace
        .events()
        .iter()
        .filter(|event| matches!(event, Event::Step))
        .count();
    let completes = |&limit: &f64| {
        replay(bench, Some(limit))
            .and_then(|replay| replay.pass(1.0))
            .is_ok()
    };
    let (ninth, tenth) = (after[PASSES - 2], after[PASSES - 1]);
    Ok(Held {
        first: after[0].0,
        first_ms: after[0].1,
        repeated: tenth.0,
        scaled: scaled.ratio(),
        tenth_ms_a_step: (tenth.1 - ninth.1) / steps.max(1) as f64,
        tenth_calls: tenth.2 - ninth.2,
        lagging: lagging.ratio(),
        host_waits: lagging.host_waits(),
        least_limit: LIMITS
            .into_iter()
            .rev()
            .take_while(completes)
            .last()
            .unwrap_or(f64::INFINITY),
    })
}

fn measure(traces: &Traces, on_host: bool) -> Result<Vec<Figures>> {
    let figures = |(name, trace): &(&'static str, Trace)| {
        let models = Model::ALL.map(|model| model.replay(trace));
        Ok(Figures {
            name,
            paged: held(trace, Policy::PAGED, Bench::Dry(0))?,
            bfc: held(trace, Policy::BFC, Bench::Dry(0))?,
            paged_host: on_host
                .then(|| held(trace, Policy::PAGED, Bench::Host))
                .transpose()?,
            models: models
                .map(|model| model.peak_held_bytes as f64 / trace.peak_live_bytes() as f64),
            expandable_ms: models[1].driver_calls as f64 * PAGE_MS,
        })
    };
    traces.iter().map(figures).collect()
}

type Pick = fn(&Figures) -> Option<Held>;

fn show(set: &str, all: &[Figures]) {
    let columns = [
        "Trace",
        "first pass",
        "its driver ms",
        "ten passes",
        "ten, scaled",
        "tenth: driver ms a step",
        "tenth: driver calls",
        "lagging",
        "its host waits",
        "least limit",
    ];
    let pools: [(_, Pick); 3] = [
        ("paged on dry", |figures| Some(figures.paged)),
        ("paged on the host", |figures| figures.paged_host),
        ("bfc on dry", |figures| Some(figures.bfc)),
    ];
    for (pool, held) in pools
        .into_iter()
        .filter(|(_, held)| all.iter().any(|one| held(one).is_some()))
    {
        table(
            &format!("{pool}, {set}: peak held over peak live"),
            &columns,
        );
        for (name, held) in all
            .iter()
            .filter_map(|figures| Some((figures.name, held(figures)?)))
        {
            let cells = [
                (held.first, 3),
                (held.first_ms, 0),
                (held.repeated, 3),
                (held.scaled, 3),
                (held.tenth_ms_a_step, 2),
                (held.tenth_calls as f64, 0),
                (held.lagging, 3),
                (held.host_waits as f64, 0),
                (held.least_limit, 3),
            ];
            row(
                name,
                cells.map(|(figure, digits)| format!("{figure:.digits$}")),
            );
        }
    }
    let peers = [
        &["Trace"][..],
        &Model::ALL.map(Model::label),
        &["expandable: driver ms"],
    ];
    table(&format!("The peers, {set}"), &peers.concat());
    for figures in all {
        let ratios = figures.models.map(|ratio| format!("{ratio:.3}"));
        row(
            figures.name,
            ratios
                .into_iter()
                .chain([format!("{:.0}", figures.expandable_ms)]),
        );
    }
    println!();
}

fn judge_large(all: &[Figures]) {
    let mean = geometric_mean(all.iter().map(|figures| figures.paged.first));
    at_most("paged, mean", mean, 1.010);
    judge_shifting(all);
}

fn judge_shifting(all: &[Figures]) {
    let worst = |figure: fn(&Figures) -> f64| worst(all.iter().map(figure));
    let above = worst(|f| f.paged.first - f.models[1]);
    at_most("paged above expandable segments", above, 0.005);
    let longer = worst(|f| f.paged.first_ms - f.expandable_ms);
    at_most("paged, driver ms beyond theirs", longer, 500.0);
    at_most("paged, least limit", worst(|f| f.paged.least_limit), 1.03);
    at_most(
        "bfc, mean",
        geometric_mean(all.iter().map(|f| f.bfc.first)),
        1.13,
    );
    judge_bfc(all);
}

/// `dry` frees as CUDA does, so `bfc` keeps its regions there, as PyTorch's default does.
fn judge_bfc(all: &[Figures]) {
    let each = |figure: fn(&Figures) -> f64| all.iter().map(figure);
    at_most(
        "bfc over PyTorch's default, mean",
        geometric_mean(each(|f| f.bfc.first / f.models[0])),
        1.0,
    );
    at_most(
        "bfc above PyTorch's default",
        worst(each(|f| f.bfc.first - f.models[0])),
        0.01,
    );
}

fn judge_small(all: &[Figures]) {
    let ten_passes = |held: Held| held.repeated.max(held.scaled);
    let on_dry = || all.iter().map(|figures| ten_passes(figures.paged));
    let on_host = || {
        all.iter()
            .filter_map(|figures| figures.paged_host.map(ten_passes))
    };
    at_most(
        "paged on dry, ten passes, mean",
        geometric_mean(on_dry()),
        1.03,
    );
    at_most("paged on dry, ten passes, worst", worst(on_dry()), 1.06);
    at_most(
        "paged on the host, ten passes, mean",
        geometric_mean(on_host()),
        1.03,
    );
    at_most(
        "paged on the host, ten passes, worst",
        worst(on_host()),
        1.06,
    );
    judge_bfc(all);
}

type Judge = fn(&[Figures]);

pub fn run(sets: &Sets) -> Result<()> {
    let (small, large, shifting): (Judge, Judge, Judge) =
        (judge_small, judge_large, judge_shifting);
    for (set, traces, judge) in [
        ("small traces", &sets.small, small),
        ("small traces, held out", &sets.small_held_out, small),
        ("large traces", &sets.large, large),
        ("large traces, held out", &sets.large_held_out, large),
        ("shifting traces", &sets.shifting, shifting),
        (
            "shifting traces, held out",
            &sets.shifting_held_out,
            shifting,
        ),
    ] {
        if traces.is_empty() {
            continue;
        }
        let figures = measure(traces, set.starts_with("small"))?;
        show(set, &figures);
        judge(&figures);
    }
    Ok(())
}

/// Workloads that are made to be hard for a pool.
pub fn run_stress() -> Result<()> {
    let workloads = generated(&Workload::STRESS, 1);
    show("stress workloads", &measure(&workloads, true)?);
    Ok(())
}
