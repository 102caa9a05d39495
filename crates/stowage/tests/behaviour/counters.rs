//! Counters mean what they say, on any number of threads, and reading them changes nothing.

use crate::rig::*;
use std::sync::Barrier;
use std::thread::scope;
use stowage::allocator::{Allocator, Block, Need};
use stowage::{Buffer, ErrorKind, Policy, Pool, Request, Result, Space};

#[test]
fn looking_changes_no_placement() {
    each(&CACHING, None, |rig| {
        let offsets = |looks: bool| {
            let pool = rig
                .pool
                .name()
                .parse::<Policy>()
                .unwrap()
                .pool(&rig.device)
                .unwrap();
            let (mut random, mut live) =
                (fastrand::Rng::with_seed(3), [const { Buffer::empty() }; 50]);
            let step = |_| {
                let slot = random.usize(..live.len());
                live[slot] = pool
                    .allocate(1 + (random.u64(..MIB) >> random.u32(..14)))
                    .unwrap();
                if looks {
                    drop((pool.stats(), pool.spans(), rig.device.metrics()));
                }
                (live[slot].offset(), pool.held_bytes())
            };
            (0..1000).map(step).collect::<Vec<_>>()
        };
        assert!(offsets(false) == offsets(true));
    });
}

#[test]
fn only_what_was_freed_is_pending() {
    each(&CACHING, None, |rig| {
        let (stream, stalled) = rig.stalled();
        let pending = || rig.pool.stats().pending_bytes;
        for size in [KIB, 64 * KIB] {
            let buffer = rig.written(&stream, size, 1);
            assert!(pending() <= KIB * u64::from(size != KIB));
            drop(buffer);
            assert!((size..=size + KIB).contains(&pending()), "{}", pending());
        }
        stalled.resume();
    });
}

#[test]
fn the_peak_is_exact_whichever_threads_allocate_and_free() {
    each(&SPLITTING, None, |rig| {
        let on_a_thread = |size| {
            scope(|scope| {
                scope
                    .spawn(|| rig.pool.allocate(size).unwrap())
                    .join()
                    .unwrap()
            })
        };
        let (mut random, mut live, mut peak) = (fastrand::Rng::with_seed(4), Vec::new(), 0);
        for turn in 0..600 {
            let size = random.u64(1..MIB);
            live.push(if turn % 3 == 0 {
                on_a_thread(size)
            } else {
                rig.pool.allocate(size).unwrap()
            });
            peak = peak.max(live.iter().map(Buffer::size).sum());
            assert_eq!(rig.pool.stats().peak_live_bytes, peak);
            live.retain(|_| random.u8(..20) != 0);
        }
    });
}

#[test]
fn a_hundred_threads_at_once_are_all_counted() {
    each(&SPLITTING, None, |rig| {
        let all_hold = Barrier::new(101);
        let work = || {
            let _held = rig.pool.allocate(Request::new(KIB).name("held")).unwrap();
            (0..200).for_each(|_| drop(rig.pool.allocate(8 * KIB).unwrap()));
            (0..2).for_each(|_| _ = all_hold.wait());
        };
        let (stats, holders) = scope(|scope| {
            (0..100).for_each(|_| _ = scope.spawn(work));
            all_hold.wait();
            let seen = (rig.pool.stats(), rig.device.holders(Space::Device));
            all_hold.wait();
            seen
        });
        assert_eq!(
            (stats.live_bytes, stats.allocations),
            (100 * KIB, 100 * 201)
        );
        assert_eq!((holders.len(), holders[0].buffers), (1, 100));
        rig.pool.trim().unwrap();
        assert_eq!(
            (rig.pool.stats().live_buffers, rig.pool.held_bytes()),
            (0, 0)
        );
    });
}

#[test]
fn a_refusal_names_the_largest_of_very_many_names_as_they_come_and_go() {
    each(&[Policy::BFC], Some(GIB), |rig| {
        let named = |name: &str, size| rig.pool.allocate(Request::new(size).name(name)).unwrap();
        let mut live: Vec<_> = (1..=5000)
            .map(|at| named(&format!("request {at}"), at * 16))
            .collect();
        let blocks: Vec<_> = (0..1000).map(|_| named("kv block", KIB)).collect();
        let largest = || {
            let error = rig
                .pool
                .allocate(Request::new(GIB).retry(false))
                .unwrap_err();
            let holders = &error.out_of_memory().unwrap().holders;
            assert_eq!(holders[..], rig.device.holders(Space::Device)[..5]);
            holders[0].name.clone()
        };
        assert_eq!(largest(), "kv block");
        scope(|scope| _ = scope.spawn(|| drop(blocks)));
        assert_eq!(largest(), "request 5000");
        live.truncate(2000);
        assert_eq!(largest(), "request 2000");
        live.push(named("request 7", MIB));
        assert_eq!(largest(), "request 7");
    });
}

#[test]
fn a_buffer_may_be_freed_in_a_threads_last_destructor() {
    thread_local!(static KEPT: std::cell::Cell<Buffer> = const { std::cell::Cell::new(Buffer::empty()) });
    each(&ALL, None, |rig| {
        let pool = rig.pool.clone();
        let keep = move || {
            KEPT.with(|kept| kept.set(pool.allocate(Request::new(KIB).name("late")).unwrap()))
        };
        std::thread::spawn(keep).join().unwrap();
        assert_eq!(
            (
                rig.pool.stats().live_buffers,
                rig.device.holders(Space::Device)
            ),
            (0, vec![])
        );
    });
}

/// Passes each request on with another size and alignment.
struct Garbling(Box<dyn Allocator>, u64, u64);

// SAFETY: it hands out nothing, as the test checks.
unsafe impl Allocator for Garbling {
    fn name(&self) -> &str {
        "garbling"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        drop(self.0.allocate(need).map(|block| block.size()));
        let mut need = *need;
        (need.size, need.alignment) = (self.1, self.2);
        self.0.allocate(&need)
    }

    unsafe fn deallocate(&self, _: Block) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_request_that_a_wrapper_has_garbled_is_an_error() {
    each(&ALL, None, |rig| {
        for (size, alignment) in [(0, 256), (u64::MAX, 256), (KIB, u64::MAX), (KIB, 3000)] {
            let policy: Policy = rig.pool.name().parse().unwrap();
            let garbling = |supply| Ok(Garbling(policy.allocator(supply)?, size, alignment));
            let pool = Pool::builder(&rig.device).build_with(garbling).unwrap();
            for _ in 0..2 {
                let kind = pool.allocate(KIB).unwrap_err().kind();
                assert!(matches!(
                    kind,
                    ErrorKind::InvalidInput | ErrorKind::TooLarge
                ));
            }
        }
    });
}
