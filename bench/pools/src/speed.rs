//! The time of an event with default settings, the driver's included, beside the peers'.

use crate::contenders::{MIMALLOC, ON_DEVICE, ON_HOST, Offset, RangeAlloc, Xalloc, host};
use crate::heap;
use crate::output::{at_most, geometric_mean, row, table, worst};
use crate::sets::{Sets, Traces};
use crate::timing::{self, Pass, WARM_UP, pass, race};
use anyhow::Result;
use std::time::{Duration, Instant};
use stowage::{Device, Dry, Policy, Pool};
use stowage_trace::{Event, Trace};

const PEERS: [&str; 4] = ["offset-allocator", "range-alloc", "xalloc", "mimalloc"];

/// A pool on the host, whose driver's time is real, or on `dry`, where it is modelled.
struct Subject {
    pool: Pool,
    dry: Dry,
}

impl Subject {
    fn new(policy: Policy, on_host: bool) -> Result<Self> {
        let dry = Dry::new(0);
        let device = if on_host {
            host()
        } else {
            Device::new(dry.clone())?
        };
        let pool = policy.pool(&device)?;
        Ok(Self { pool, dry })
    }

    fn pass(self, trace: &Trace) -> Pass<'_> {
        let mut on_the_cpu = pass(self.pool, trace);
        Box::new(move || {
            let (before, cpu) = (self.dry.modelled_driver_time(), on_the_cpu());
            let driver = self.dry.modelled_driver_time() - before;
            cpu + driver.as_nanos() as f64 / trace.event_count() as f64
        })
    }

    /// Plays a pass event by event. Returns the longest time of one, and the heap allocations of
    /// those that call no driver.
    fn watch(&self, trace: &Trace) -> (Duration, u64) {
        let (mut slots, mut slowest, mut heap_calls) =
            (timing::empty_slots(trace), Duration::ZERO, 0);
        let driver_calls = || self.pool.device().usage(self.pool.space()).driver_calls;
        for event in trace.events().iter().map(std::slice::from_ref::<Event>) {
            let (calls, modelled) = (driver_calls(), self.dry.modelled_driver_time());
            let (heap_before, start) = (heap::calls(), Instant::now());
            timing::run(&self.pool, event, &mut slots);
            slowest = slowest.max(start.elapsed() + (self.dry.modelled_driver_time() - modelled));
            heap_calls += (heap::calls() - heap_before) * u64::from(driver_calls() == calls);
        }
        (slowest, heap_calls)
    }
}

fn peers<const ALIGNMENT: u64>(trace: &Trace) -> [Pass<'_>; 4] {
    [
        pass(Offset::<ALIGNMENT>::new(trace.slot_count() as u32), trace),
        pass(RangeAlloc::<ALIGNMENT>::new(), trace),
        pass(Xalloc::<ALIGNMENT>::new(), trace),
        pass(MIMALLOC, trace),
    ]
}

fn peers_on(on_host: bool, trace: &Trace) -> [Pass<'_>; 4] {
    (if on_host {
        peers::<ON_HOST>
    } else {
        peers::<ON_DEVICE>
    })(trace)
}

/// Returns the default pool's time over the fastest peer's, for each trace.
fn compare(set: &str, traces: &Traces, on_host: bool) -> Result<Vec<f64>> {
    let ours = ["Trace", "default", "bfc"];
    let rest = [
        "default / fastest peer",
        "slowest call, us: first pass",
        "warm",
        "warm heap allocations",
    ];
    let title = format!("Warm nanoseconds per event, {set}");
    table(&title, &[&ours[..], &PEERS, &rest].concat());
    let mut ratios = Vec::new();
    for (name, trace) in traces {
        let [offset, range, xalloc, mut mimalloc] = peers_on(on_host, trace);
        let [auto, bfc] = [Policy::AUTO, Policy::BFC].map(|policy| Subject::new(policy, on_host));
        let [default, bfc, offset, range, xalloc] = race(
            [auto?.pass(trace), bfc?.pass(trace), offset, range, xalloc],
            21,
        );
        // It has few turns, since its system calls would take most of the benchmark's time.
        let mimalloc = (0..2).map(|_| mimalloc()).fold(f64::INFINITY, f64::min);
        let ratio = default / offset.min(range).min(xalloc).min(mimalloc);
        let watched = Subject::new(Policy::AUTO, on_host)?;
        let passes: Vec<_> = (0..=WARM_UP).map(|_| watched.watch(trace)).collect();
        let [first, warm] = [passes[0], passes[WARM_UP]];
        let times =
            [default, bfc, offset, range, xalloc, mimalloc].map(|time| format!("{time:.1}"));
        let counts =
            [first.0.as_micros(), warm.0.as_micros(), warm.1.into()].map(|count| count.to_string());
        row(
            name,
            times
                .into_iter()
                .chain([format!("{ratio:.2}")])
                .chain(counts),
        );
        ratios.push(ratio);
    }
    Ok(ratios)
}

pub fn run(sets: &Sets) -> Result<()> {
    let tuned_on = [("small traces", &sets.small), ("large traces", &sets.large)];
    let held_out = [
        ("small traces, held out", &sets.small_held_out),
        ("large traces, held out", &sets.large_held_out),
    ];
    for pair in [tuned_on, held_out] {
        let mut ratios = Vec::new();
        for (set, traces) in pair.into_iter().filter(|(_, traces)| !traces.is_empty()) {
            ratios.extend(compare(set, traces, set.starts_with("small"))?);
        }
        if !ratios.is_empty() {
            println!();
            at_most(
                "over the fastest peer, mean",
                geometric_mean(ratios.clone()),
                0.75,
            );
            at_most("over the fastest peer, worst", worst(ratios), 1.2);
        }
    }
    Ok(())
}

/// Replays one contender alone, for a profiler or an instruction counter to watch.
pub fn profile(sets: &Sets, contender: &str, passes: usize) -> Result<()> {
    let on = |on_host, traces| <[_]>::iter(traces).map(move |trace| (on_host, trace));
    for (on_host, (name, trace)) in on(true, &sets.small).chain(on(false, &sets.large)) {
        let mut peers = PEERS.into_iter().zip(peers_on(on_host, trace));
        let mut pass = match peers.find(|(peer, _)| *peer == contender) {
            Some((_, pass)) => pass,
            None => Subject::new(contender.parse()?, on_host)?.pass(trace),
        };
        let best = (0..passes).map(|_| pass()).fold(f64::INFINITY, f64::min);
        let events = trace.event_count() as usize * passes;
        println!("{name}: {events} events, at best {best:.1} ns each");
    }
    Ok(())
}
