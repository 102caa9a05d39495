//! The planner through its public interface.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use stowage_plan::{Buffer, Error, Plan, Planner, check};

fn random(seed: u64, count: u64, longest: u64) -> Vec<Buffer> {
    let mut rng = Rng::with_seed(seed);
    let buffer = |_| {
        let start = rng.u64(0..count);
        Buffer::new(start..start + rng.u64(1..=longest), rng.u64(1..1000))
    };
    (0..count).map(buffer).collect()
}

fn assert_valid(plan: &Plan) {
    assert_eq!(
        check(plan.buffers(), plan.placements(), plan.arena_sizes()),
        Ok(())
    );
    assert!(plan.arena_bytes() >= plan.lower_bound_bytes());
}

#[test]
fn nothing_to_place_gives_one_empty_arena() {
    let plan = Planner::new().capacity(0).plan(&[]).unwrap();
    assert_eq!((plan.arena_sizes(), plan.is_optimal()), (&[0][..], true));
}

#[test]
fn buffers_keep_their_order_name_size_and_alignment() {
    let buffers = [
        Buffer::new(5..9, 3).named("b").aligned(64),
        Buffer::new(0..6, 100),
    ];
    let plan = Planner::new().plan(&buffers).unwrap();
    assert_eq!(plan.buffers(), buffers);
    assert_eq!(
        (
            plan.buffers()[0].name(),
            plan.alignment(),
            plan.arena_bytes()
        ),
        (Some("b"), 64, 103)
    );
}

#[test]
fn a_buffer_that_is_never_live_still_lies_within_the_arena() {
    let buffers = [
        Buffer::new(3..3, 50),
        Buffer::new(0..9, 10),
        Buffer::new(0..9, 0),
    ];
    let plan = Planner::new().plan(&buffers).unwrap();
    assert_eq!((plan.arena_bytes(), plan.lower_bound_bytes()), (50, 10));
    assert!(matches!(
        Planner::new().capacity(49).plan(&buffers),
        Err(Error::Impossible { .. })
    ));
}

#[test]
fn bad_buffers_are_refused_by_name() {
    let message = |buffer| {
        Planner::new()
            .max_arena_bytes(64)
            .plan(&[Buffer::new(0..1, 1), buffer])
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        message(Buffer::new(Range { start: 2, end: 1 }, 8)),
        "buffer #1 ends at 1, before it starts at 2"
    );
    assert_eq!(
        message(Buffer::new(0..1, 65).named("kv")),
        "buffer \"kv\" needs 65 bytes, but an arena holds at most 64"
    );
    for alignment in [0, 24] {
        assert!(message(Buffer::new(0..1, 8).aligned(alignment)).contains("not a power of two"));
    }
}

#[test]
fn more_steps_never_give_a_larger_plan() {
    let buffers = random(1, 200, 60);
    let bytes = [0, 1000, 10_000, 50_000].map(|steps| {
        Planner::new()
            .steps(steps)
            .plan(&buffers)
            .unwrap()
            .arena_bytes()
    });
    assert!(
        bytes.is_sorted_by(|a, b| a >= b) && bytes[3] < bytes[0],
        "{bytes:?}"
    );
}

#[test]
fn the_seed_and_the_steps_decide_the_plan() {
    let buffers = random(2, 300, 100);
    let plan = |seed| {
        Planner::new()
            .seed(seed)
            .steps(30_000)
            .plan(&buffers)
            .unwrap()
    };
    assert_eq!(plan(1), plan(1));
    assert_ne!(plan(1).placements(), plan(2).placements());
}

#[test]
fn a_timed_plan_is_repeated_by_its_steps() {
    let buffers = random(3, 300, 100);
    let timed = Planner::new()
        .time_limit(Duration::from_millis(30))
        .plan(&buffers)
        .unwrap();
    assert_eq!(
        Planner::new().steps(timed.steps()).plan(&buffers).unwrap(),
        timed
    );
}

#[test]
fn a_capacity_that_the_first_plan_meets_costs_no_steps() {
    let planner = Planner::new().capacity(1 << 30).time_limit(Duration::MAX);
    assert_eq!(planner.plan(&random(4, 300, 100)).unwrap().steps(), 0);
}

#[test]
fn running_out_of_time_is_not_called_impossible() {
    let buffers = random(5, 300, 100);
    let first = Planner::new().steps(0).plan(&buffers).unwrap();
    let within = |bytes| {
        Planner::new()
            .capacity(bytes)
            .time_limit(Duration::ZERO)
            .plan(&buffers)
    };
    let bound = first.lower_bound_bytes();
    assert!(
        matches!(within(bound), Err(Error::OutOfTime { best_bytes, .. }) if best_bytes == first.arena_bytes())
    );
    assert!(
        matches!(within(bound - 1), Err(Error::Impossible { needed_bytes, .. }) if needed_bytes == bound)
    );
}

#[test]
fn the_search_proves_impossible_what_the_peak_allows() {
    // The aligned buffers lie at least four bytes apart.
    let odd = Buffer::new(0..1, 1).aligned(4);
    let buffers = [odd.clone(), odd, Buffer::new(0..1, 2)];
    let refused = Planner::new().capacity(4).steps(10_000).plan(&buffers);
    assert!(matches!(
        refused,
        Err(Error::Impossible {
            needed_bytes: 5,
            lower_bound_bytes: 4,
            ..
        })
    ));
}

#[test]
fn no_arena_passes_the_maximum() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let least = rng.u32(0..5);
        let buffers: Vec<_> = random(seed, 40, 20)
            .into_iter()
            .map(|each| each.aligned(1 << rng.u32(least..8)))
            .collect();
        let max = rng.u64(1000..3000);
        let plan = Planner::new()
            .max_arena_bytes(max)
            .steps(2000)
            .plan(&buffers)
            .unwrap();
        assert_valid(&plan);
        assert!(plan.arena_sizes().len() > 1);
        assert!(
            plan.arena_sizes()
                .iter()
                .all(|size| (1..=max).contains(size)),
            "seed {seed}"
        );
    }
}

#[test]
fn the_unused_ends_of_arenas_do_not_count_against_the_capacity() {
    let buffers = vec![Buffer::new(0..1, 60); 3];
    let plan = Planner::new()
        .max_arena_bytes(100)
        .capacity(180)
        .plan(&buffers)
        .unwrap();
    assert_eq!(plan.arena_sizes(), [60; 3]);
}

#[test]
fn a_split_that_is_not_found_is_not_called_impossible() {
    // Two arenas of one byte each would do.
    let buffers = vec![Buffer::new(0..1, 1).aligned(4); 2];
    let refused = Planner::new().max_arena_bytes(8).capacity(2).plan(&buffers);
    assert!(matches!(
        refused,
        Err(Error::NoSplitFound { best_bytes: 5, .. })
    ));
}

#[test]
fn huge_numbers_give_a_valid_plan_or_a_plain_refusal() {
    let huge = Buffer::new(0..u64::MAX, 1 << 63);
    assert_eq!(
        Planner::new().plan(&[huge.clone(), huge]),
        Err(Error::Overflow)
    );
    let mut planned = 0;
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let buffers: Vec<_> = random(seed, rng.u64(1..8), 3)
            .iter()
            .map(|each| {
                let size =
                    [1, u64::MAX, u64::MAX - 1, rng.u64(..)][rng.usize(0..4)] >> rng.u32(0..4);
                Buffer::new(each.lifetime(), size).aligned(1 << [0, 1, 62, 63][rng.usize(0..4)])
            })
            .collect();
        let mut planner = Planner::new().steps(300);
        if rng.bool() {
            planner = planner.max_arena_bytes(u64::MAX >> rng.u32(0..3));
        }
        if rng.bool() {
            planner = planner.capacity(u64::MAX >> rng.u32(0..2));
        }
        match planner.plan(&buffers) {
            Ok(plan) => {
                assert_valid(&plan);
                planned += 1;
            }
            Err(error) => assert!(!matches!(error, Error::Invalid(_)), "seed {seed}: {error}"),
        }
    }
    assert!(planned > 500);
}

#[test]
fn large_problems_need_little_stack() {
    let plan = |count, longest, steps| {
        assert_valid(
            &Planner::new()
                .steps(steps)
                .plan(&random(6, count, longest))
                .unwrap(),
        )
    };
    let thread = std::thread::Builder::new()
        .stack_size(128 << 10)
        .spawn(move || {
            plan(50_000, 25_000, 60_000);
            plan(2000, 50, 50_000);
        });
    thread.unwrap().join().unwrap();
}
