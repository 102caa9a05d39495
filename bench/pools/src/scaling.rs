//! Time per event and bookkeeping per buffer, as live buffers and events grow.

use crate::contenders::{Contender, MIMALLOC, Offset, host_pool};
use crate::heap;
use crate::output::{at_most, row, table};
use crate::timing::{Pass, race, run as play};
use std::time::Instant;
use stowage::Policy;
use stowage_trace::Event;

/// Live buffers and events.
const SHAPES: [(u32, usize); 4] = [
    (1_000, 200_000),
    (10_000, 200_000),
    (100_000, 200_000),
    (10_000, 2_000_000),
];

/// Sizes from 64 B to 64 KiB, even on a logarithmic scale.
fn alloc(slot: u32, random: &mut fastrand::Rng) -> Event {
    Event::Alloc {
        slot,
        stream: 0,
        size: (64.0 * 1024f64.powf(random.f64())) as u64,
    }
}

fn fill(live: u32) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..live).map(|slot| alloc(slot, &mut random)).collect()
}

/// Replaces buffers chosen at random, which is the worst order for the processor's caches.
fn churn(live: u32, events: usize) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(2);
    let replace = |_| {
        let slot = random.u32(..live);
        [
            Event::Free {
                slot,
                stream: 0,
                size: 0,
            },
            alloc(slot, &mut random),
        ]
    };
    (0..events / 2).flat_map(replace).collect()
}

/// The benchmark's own array of handles misses the cache too, which is not the allocator's time.
fn prefetch_slot<T>(events: &[Event], slots: &[T]) {
    #[cfg(target_arch = "x86_64")]
    if let Event::Free { slot, .. } = events[0] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let start = slots.as_ptr().wrapping_add(slot as usize).cast::<i8>();
        for byte in [start, start.wrapping_add(size_of::<T>() - 1)] {
            // SAFETY: every x86-64 has the instruction, and it only hints.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(byte) };
        }
    }
    let _ = (events, slots);
}

struct Filled<C: Contender>(C, Vec<Option<C::Handle>>);

impl<C: Contender> Drop for Filled<C> {
    fn drop(&mut self) {
        self.1
            .drain(..)
            .flatten()
            .for_each(|handle| self.0.free(handle));
    }
}

fn filled<C: Contender>(contender: C, live: u32) -> Filled<C> {
    let mut filled = Filled(contender, (0..live).map(|_| None).collect());
    play(&filled.0, &fill(live), &mut filled.1);
    filled
}

fn times<C: Contender>(make: impl Fn(u32) -> C) -> [f64; 4] {
    let events = SHAPES.map(|(live, events)| (live, churn(live, events)));
    let passes = events.each_ref().map(|(live, events)| -> Pass<'_> {
        let mut state = filled(make(*live), *live);
        Box::new(move || {
            let (start, state) = (Instant::now(), &mut state);
            for (event, later) in events.chunks(2).zip(events.chunks(2).cycle().skip(8)) {
                prefetch_slot(later, &state.1);
                play(&state.0, event, &mut state.1);
            }
            start.elapsed().as_nanos() as f64 / events.len() as f64
        })
    });
    race(passes, 5)
}

/// The pool's own heap for each live buffer, after the churn.
fn bookkeeping(policy: Policy, (live, events): (u32, usize)) -> f64 {
    let (events, pool) = (churn(live, events), host_pool(policy));
    let before = heap::bytes() + i64::from(live) * size_of::<Option<stowage::Buffer>>() as i64;
    let mut state = filled(pool, live);
    play(&state.0, &events, &mut state.1);
    (heap::bytes() - before) as f64 / f64::from(live)
}

pub fn run() {
    let columns = [
        "",
        "1,000 live",
        "10,000 live",
        "100,000 live",
        "10,000 live, ten times the events",
    ];
    table("Nanoseconds per event, replacing random buffers", &columns);
    let show =
        |name: &str, figures: [f64; 4]| row(name, figures.map(|figure| format!("{figure:.0}")));
    let ours = [Policy::BFC, Policy::PAGED].map(|policy| {
        (
            policy,
            times(|_| host_pool(policy)),
            SHAPES.map(|shape| bookkeeping(policy, shape)),
        )
    });
    ours.iter()
        .for_each(|(policy, times, _)| show(policy.name(), *times));
    show("offset-allocator", times(<Offset>::new));
    show("mimalloc", times(|_| MIMALLOC));
    table("Bytes of bookkeeping per live buffer", &columns);
    ours.iter()
        .for_each(|(policy, _, bytes)| show(policy.name(), *bytes));
    println!();
    for (policy, times, bytes) in ours {
        at_most(
            &format!("{policy}, time at 100,000 live over that at 1,000"),
            times[2] / times[0],
            2.0,
        );
        at_most(
            &format!("{policy}, time at ten times the events and live buffers"),
            times[3] / times[0],
            1.5,
        );
        at_most(
            &format!("{policy}, bookkeeping at ten times the events and live buffers"),
            bytes[3] / bytes[0],
            1.5,
        );
    }
}
