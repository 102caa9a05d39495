//! Peak bytes held over peak bytes live, beside models of the peers' policies.

use crate::Traces;
use crate::contenders::host;
use crate::output::{at_most, geometric_mean, row, table, worst};
use crate::timing::empty_slots;
use std::time::Duration;
use stowage::{Device, Dry, Policy, Pool, Space};
use stowage_bench::models::Model;
use stowage_bench::workloads::Workload;
use stowage_trace::{Event, Trace};

/// No policy mends these two, so they are held to the peers' figures instead of a limit.
const HOPELESS: [&str; 2] = ["many-small", "just-over"];

#[derive(Clone, Copy)]
pub struct Held {
    pub first: f64,
    pub first_calls: u64,
    /// The peak over ten passes.
    pub settled: f64,
    pub tenth_calls: u64,
}

pub struct Figures {
    pub name: &'static str,
    pub bfc: Held,
    pub paged_dry: Held,
    pub paged_host: Held,
    /// In the order of `Model::ALL`, which starts with PyTorch's default and its expandable segments.
    pub models: [f64; 5],
}

fn dry() -> Device {
    Device::new(Dry::new(0)).expect("dry is a valid device")
}

/// Replays once, and frees what is left.
fn replay(pool: &Pool, trace: &Trace) -> stowage::Result<()> {
    let mut slots = empty_slots(trace);
    for event in trace.events() {
        match *event {
            Event::Alloc { slot, size, .. } => slots[slot as usize] = Some(pool.allocate(size)?),
            Event::Free { slot, .. } => slots[slot as usize] = None,
            _ => {}
        }
    }
    Ok(())
}

fn held(policy: Policy, device: Device, trace: &Trace) -> anyhow::Result<Held> {
    let pool = policy.pool(&device)?;
    let stats = (0..10)
        .map(|_| replay(&pool, trace).map(|()| pool.stats()))
        .collect::<Result<Vec<_>, _>>()?;
    let ratio = |pass: usize| stats[pass].peak_held_bytes as f64 / trace.peak_live_bytes() as f64;
    Ok(Held {
        first: ratio(0),
        first_calls: stats[0].driver_calls,
        settled: ratio(9),
        tenth_calls: stats[9].driver_calls - stats[8].driver_calls,
    })
}

/// Prints and counts the traces that do not complete under a limit of `ratio` times their peak.
fn failures<'a>(
    policy: Policy,
    device: fn() -> Device,
    ratio: f64,
    traces: impl Iterator<Item = &'a (&'static str, Trace)>,
) -> anyhow::Result<f64> {
    let mut failures = 0.0;
    for (name, trace) in traces {
        let device = device();
        device.set_retry_timeout(Duration::ZERO);
        device.set_limit(
            Space::Device,
            Some((trace.peak_live_bytes() as f64 * ratio) as u64),
        )?;
        if replay(&policy.pool(&device)?, trace).is_err() {
            println!(
                "  ({name} does not complete on {} under {ratio})",
                device.info()
            );
            failures += 1.0;
        }
    }
    Ok(failures)
}

fn measure(traces: &Traces) -> anyhow::Result<Vec<Figures>> {
    let figures = |(name, trace): &(&'static str, Trace)| {
        Ok(Figures {
            name,
            bfc: held(Policy::BFC, dry(), trace)?,
            paged_dry: held(Policy::PAGED, dry(), trace)?,
            paged_host: held(Policy::PAGED, host(), trace)?,
            models: Model::ALL.map(|model| {
                model.replay(trace).peak_held_bytes as f64 / trace.peak_live_bytes() as f64
            }),
        })
    };
    traces.iter().map(figures).collect()
}

pub fn run(traces: &Traces, chart: Option<&std::path::Path>) -> anyhow::Result<()> {
    let workloads: Traces = Workload::ALL
        .iter()
        .map(|workload| (workload.name(), workload.generate(1)))
        .collect();
    let (real, stress) = (measure(traces)?, measure(&workloads)?);
    if let Some(path) = chart {
        std::fs::write(path, crate::chart::svg(&real)?)?;
    }
    let ours = ["Trace", "bfc, dry", "paged, dry", "paged, host"];
    let pools = |figures: &Figures| [figures.bfc, figures.paged_dry, figures.paged_host];
    table(
        "Peak held over peak live, first pass (driver calls)",
        &[&ours[..], &Model::ALL.map(Model::label)].concat(),
    );
    for figures in real.iter().chain(&stress) {
        let cells = pools(figures).map(|held| format!("{:.3} ({})", held.first, held.first_calls));
        row(
            figures.name,
            cells
                .into_iter()
                .chain(figures.models.map(|ratio| format!("{ratio:.3}"))),
        );
    }
    table(
        "Peak held over peak live, ten passes (driver calls of the tenth)",
        &ours,
    );
    for figures in real.iter().chain(&stress) {
        row(
            figures.name,
            pools(figures).map(|held| format!("{:.3} ({})", held.settled, held.tenth_calls)),
        );
    }
    println!();
    let each = |figure: fn(&Figures) -> f64| real.iter().map(figure);
    at_most(
        "bfc over PyTorch's default, worst trace",
        worst(each(|f| f.bfc.first / f.models[0])),
        0.999,
    );
    at_most("bfc, worst trace", worst(each(|f| f.bfc.first)), 1.15);
    at_most(
        "bfc, geometric mean",
        geometric_mean(each(|f| f.bfc.first)),
        1.09,
    );
    at_most(
        "bfc, most driver calls",
        worst(each(|f| f.bfc.first_calls as f64)),
        200.0,
    );
    at_most(
        "bfc, traces failing under 1.2x",
        failures(Policy::BFC, dry, 1.2, traces.iter())?,
        0.0,
    );
    at_most(
        "paged on dry over expandable segments, worst trace",
        worst(each(|f| f.paged_dry.first / f.models[1])),
        0.999,
    );
    at_most(
        "paged on dry, geometric mean",
        geometric_mean(each(|f| f.paged_dry.first)),
        1.05,
    );
    at_most(
        "paged on dry, most driver calls",
        worst(each(|f| f.paged_dry.first_calls as f64)),
        300.0,
    );
    at_most(
        "paged on dry, most driver calls in the tenth pass",
        worst(each(|f| f.paged_dry.tenth_calls as f64)),
        15.0,
    );
    at_most(
        "paged on dry, traces failing under 1.10x",
        failures(Policy::PAGED, dry, 1.1, traces.iter())?,
        0.0,
    );
    at_most(
        "paged on the host, geometric mean",
        geometric_mean(each(|f| f.paged_host.first)),
        1.025,
    );
    let hopeful = || {
        workloads
            .iter()
            .filter(|(name, _)| !HOPELESS.contains(name))
    };
    at_most(
        "paged on dry, workloads failing under 1.10x",
        failures(Policy::PAGED, dry, 1.1, hopeful())?,
        0.0,
    );
    at_most(
        "paged on the host, traces and workloads failing under 1.05x",
        failures(Policy::PAGED, host, 1.05, traces.iter().chain(hopeful()))?,
        0.0,
    );
    let hopeless = stress.iter().filter(|f| HOPELESS.contains(&f.name));
    at_most(
        "paged on the host over PyTorch's better policy, many-small and just-over",
        worst(hopeless.map(|f| f.paged_host.first / f.models[0].min(f.models[1]))),
        1.0,
    );
    Ok(())
}
