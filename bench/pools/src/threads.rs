//! Several threads at once: their joint rate, the slowest events, and the memory held.

use crate::contenders::{Contender, MIMALLOC, Offset, host, host_pool};
use crate::output::{at_least, at_most, row, table};
use crate::sets::Sets;
use crate::timing::{self, WARM_UP, median};
use std::sync::Barrier;
use std::time::Instant;
use stowage::{Device, Dry, Policy};
use stowage_trace::Trace;

const ROUNDS: usize = 21;
/// The events of each round, shared among its threads: enough for many turns of the scheduler.
const EVENTS: u64 = 8_000_000;

/// Runs `work` on a thread for each contender, all starting together.
fn together<C: Contender, T: Send>(contenders: &[&C], work: impl Fn(&C) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(contenders.len()), &work);
    std::thread::scope(|scope| {
        let spawn = |&contender| {
            scope.spawn(move || {
                start.wait();
                work(contender)
            })
        };
        let threads: Vec<_> = contenders.iter().map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a benchmark thread panicked"))
            .collect()
    })
}

fn replay<C: Contender>(contender: &C, trace: &Trace, passes: u64) {
    let mut slots = timing::empty_slots(trace);
    (0..passes).for_each(|_| _ = timing::timed_pass(contender, trace, &mut slots));
}

/// Millions of events a second, over all threads.
fn rate<C: Contender>(contenders: &[&C], trace: &Trace, events: u64) -> f64 {
    let (passes, start) = (
        events.div_ceil(trace.event_count() * contenders.len() as u64),
        Instant::now(),
    );
    together(contenders, |contender| replay(contender, trace, passes));
    (passes * trace.event_count() * contenders.len() as u64) as f64
        / start.elapsed().as_secs_f64()
        / 1e6
}

/// The 99.9th percentile of an event's nanoseconds, reading the clock included.
fn tail<C: Contender>(contenders: &[&C], trace: &Trace) -> u128 {
    let mut times = together(contenders, |contender| {
        replay(contender, trace, WARM_UP as u64);
        let mut slots = timing::empty_slots(trace);
        let time = |event| {
            let start = Instant::now();
            timing::run(contender, std::slice::from_ref(event), &mut slots);
            start.elapsed().as_nanos()
        };
        let times: Vec<_> = trace.events().iter().map(time).collect();
        slots
            .into_iter()
            .flatten()
            .for_each(|handle| contender.free(handle));
        times
    })
    .concat();
    let at = times.len() * 999 / 1000;
    *times.select_nth_unstable(at).1
}

/// For two threads and for eight: their rate over one thread's, and their p99.9.
fn shared<C: Contender>(name: &str, make: impl Fn() -> C, trace: &Trace) -> [(f64, f64); 2] {
    let contenders = [1, 2, 8].map(|threads| (make(), threads));
    let teams = contenders
        .each_ref()
        .map(|(contender, threads)| vec![contender; *threads]);
    let tails = teams.each_ref().map(|team| tail(team, trace) as f64);
    let rounds: Vec<_> = (0..5)
        .map(|_| teams.each_ref().map(|team| rate(team, trace, EVENTS)))
        .collect();
    let rates = [0, 1, 2].map(|at| median(rounds.iter().map(|round| round[at]).collect()));
    let times = (rates.into_iter().chain(tails)).map(|figure| format!("{figure:.0}"));
    let held = contenders.iter().map(|(contender, _)| {
        (contender.footprint()).map_or(String::new(), |ratio| format!("{ratio:.2}"))
    });
    row(name, times.chain(held));
    [1, 2].map(|at| (rates[at] / rates[0], tails[at]))
}

/// The rate of a thread on each of a pair over that of one thread. Each is the best of its rounds,
/// since two threads gain nothing in a round when the machine lends one core to something else.
fn speedup<C: Contender>(pair: [&C; 2], alone: &C, trace: &Trace) -> f64 {
    let round = |_| {
        [
            rate(&pair, trace, EVENTS / 2),
            rate(&[alone], trace, EVENTS / 4),
        ]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let [two, one] = [0, 1].map(|at| rounds.iter().map(|round| round[at]).fold(0.0, f64::max));
    two / one
}

pub fn run(sets: &Sets) -> anyhow::Result<()> {
    if let Some((name, trace)) = sets
        .small
        .iter()
        .max_by_key(|(_, trace)| trace.event_count())
    {
        on_the_host(name, trace)?;
    }
    let columns = ["Trace", "Rate over one thread's", "Held over live"];
    table("Two threads on one default pool of `dry`", &columns);
    let (mut slowest, mut most_held) = (f64::INFINITY, 0f64);
    for (name, trace) in sets.large.iter().chain(&sets.large_held_out) {
        let pool = || Policy::AUTO.pool(&Device::new(Dry::new(0))?);
        let (shared, alone) = (pool()?, pool()?);
        let gain = speedup([&shared; 2], &alone, trace);
        let held = shared.footprint().unwrap_or_default();
        row(name, [format!("{gain:.2}"), format!("{held:.3}")]);
        (slowest, most_held) = (slowest.min(gain), most_held.max(held));
    }
    println!();
    at_least("two threads over one, worst", slowest, 1.5);
    at_most("held over live with two threads, worst", most_held, 1.05);
    Ok(())
}

fn on_the_host(name: &str, trace: &Trace) -> anyhow::Result<()> {
    let columns = [
        "",
        "M events/s, 1 thread",
        "2 threads",
        "8 threads",
        "p99.9 ns, 1 thread",
        "2 threads",
        "8 threads",
        "Held over live, 1 thread",
        "2 threads",
        "8 threads",
    ];
    table(
        &format!("Threads on one allocator, each replaying {name}"),
        &columns,
    );
    let kept = [Policy::BFC, Policy::PAGED]
        .map(|policy| shared(policy.name(), || host_pool(policy), trace));
    let locked = shared(
        "offset-allocator",
        || <Offset>::new(8 * trace.slot_count() as u32),
        trace,
    );
    shared("mimalloc", || MIMALLOC, trace);
    println!();
    let [_, kept] = kept;
    for (at, threads) in ["two", "eight"].into_iter().enumerate() {
        at_least(
            &format!("paged, {threads} threads on one pool over one"),
            kept[at].0,
            1.5,
        );
        let what = format!("paged, p99.9 of {threads} threads over offset-allocator's");
        at_most(&what, kept[at].1 / locked[at].1, 1.0);
    }
    for policy in [Policy::BFC, Policy::PAGED] {
        let device = host();
        let budget = |name| policy.pool_in(&device.budget(name, u64::MAX)?);
        let pair = [budget("a")?, budget("b")?];
        let gain = speedup(pair.each_ref(), &pair[0], trace);
        at_least(
            &format!("{policy}, two threads on two budgets over one"),
            gain,
            1.5,
        );
    }
    let apart = [(); 2].map(|()| <Offset>::new(trace.slot_count() as u32));
    println!(
        "- for comparison, two threads on two offset-allocators over one: {:.3}",
        speedup(apart.each_ref(), &apart[0], trace)
    );
    Ok(())
}
