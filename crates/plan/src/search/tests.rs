//! The search alone against brute force. Through the planner, the heuristics would answer most
//! tiny problems before it ran.

use fastrand::Rng;

use super::{Outcome, Search, luby};
use crate::budget::Budget;
use crate::part::{Part, split};
use crate::space::Space;
use crate::{Buffer, Planner, check};

/// Tries every address for every item, knowing nothing of grounding or grains.
fn fits(buffers: &[Buffer], offsets: &mut Vec<u64>, capacity: u64, max_arena: u64) -> bool {
    let Some(next) = buffers.get(offsets.len()) else {
        return true;
    };
    (0..=capacity).any(|offset| {
        let (within, end) = (offset % max_arena, offset + next.size());
        let collides = |(other, &at): (&Buffer, &u64)| {
            let (a, b) = (other.lifetime(), next.lifetime());
            a.start < b.end && b.start < a.end && at < end && offset < at + other.size()
        };
        if end > capacity
            || !within.is_multiple_of(next.alignment())
            || within + next.size() > max_arena
            || buffers.iter().zip(&*offsets).any(collides)
        {
            return false;
        }
        offsets.push(offset);
        let found = fits(buffers, offsets, capacity, max_arena);
        offsets.pop();
        found
    })
}

fn decide(part: &Part, capacity: u64, rng: &mut Rng) -> Option<Vec<u64>> {
    let mut search = Search::new(part).unwrap();
    loop {
        match search
            .attempt(part, capacity, rng, &mut Budget::new(None, None))
            .unwrap()
        {
            Outcome::Found(addresses) => return Some(addresses),
            Outcome::Impossible => return None,
            Outcome::GaveUp => {}
        }
    }
}

fn search_fits(buffers: &[Buffer], capacity: u64, max_arena: Option<u64>, rng: &mut Rng) -> bool {
    let space = Space::new(buffers, max_arena);
    split(buffers, space).unwrap().iter().all(|part| {
        let Some(addresses) = decide(part, capacity, rng) else {
            return false;
        };
        let own: Vec<_> = part
            .items
            .iter()
            .map(|item| buffers[item.buffer].clone())
            .collect();
        let placements: Vec<_> = addresses.iter().map(|&at| space.placement(at)).collect();
        let arenas = vec![max_arena.unwrap_or(capacity); own.len()];
        assert_eq!(check(&own, &placements, &arenas), Ok(()));
        assert!(part.height(&addresses) <= capacity);
        true
    })
}

fn tiny_problem(rng: &mut Rng) -> Vec<Buffer> {
    let alignments = [&[1][..], &[2], &[1, 2, 4], &[2, 4]][rng.usize(0..4)];
    let mut buffers: Vec<_> = (0..rng.usize(1..8))
        .map(|_| {
            let start = rng.u64(0..6);
            Buffer::new(start..start + rng.u64(1..4), rng.u64(1..5))
                .aligned(alignments[rng.usize(..alignments.len())])
        })
        .collect();
    buffers.sort_by_key(|buffer| buffer.lifetime().start);
    buffers
}

#[test]
fn search_and_planner_agree_with_brute_force() {
    let mut above_the_peak = 0;
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let buffers = tiny_problem(&mut rng);
        let plan = Planner::new()
            .seed(seed)
            .steps(u64::MAX)
            .plan(&buffers)
            .unwrap();
        let least = plan.arena_bytes();
        assert!(plan.is_optimal(), "seed {seed}");
        assert!(
            !fits(&buffers, &mut Vec::new(), least - 1, u64::MAX),
            "seed {seed}"
        );
        assert!(search_fits(&buffers, least, None, &mut rng), "seed {seed}");
        assert!(
            !search_fits(&buffers, least - 1, None, &mut rng),
            "seed {seed}"
        );
        above_the_peak += usize::from(least > plan.lower_bound_bytes());
    }
    assert!(above_the_peak > 100);
}

#[test]
fn search_over_several_arenas_agrees_with_brute_force() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let buffers = tiny_problem(&mut rng);
        let max_arena = 4 * rng.u64(1..3);
        let least =
            (1..).find(|&capacity| search_fits(&buffers, capacity, Some(max_arena), &mut rng));
        assert!(
            !fits(&buffers, &mut Vec::new(), least.unwrap() - 1, max_arena),
            "seed {seed}"
        );
    }
}

/// Stacks random buffers without gaps, leaves a few out, and returns a height known to be enough.
fn packed_problem(rng: &mut Rng) -> (Vec<Buffer>, u64) {
    let (mut skyline, height) = (vec![0; rng.usize(4..16)], rng.u64(6..20));
    let mut buffers = Vec::new();
    while let Some(start) = (0..skyline.len())
        .filter(|&at| skyline[at] < height)
        .min_by_key(|&at| skyline[at])
    {
        let floor = skyline[start];
        let level = skyline[start..]
            .iter()
            .take_while(|&&other| other == floor)
            .count();
        let (end, size) = (
            start + rng.usize(1..=level),
            rng.u64(1..=5).min(height - floor),
        );
        skyline[start..end].fill(floor + size);
        if rng.u8(0..8) > 0 {
            buffers.push(Buffer::new(start as u64..end as u64, size));
        }
    }
    (buffers, height)
}

#[test]
fn a_problem_with_a_known_layout_is_never_called_impossible() {
    for seed in 0..5000 {
        let mut rng = Rng::with_seed(seed);
        let (buffers, height) = packed_problem(&mut rng);
        assert!(search_fits(&buffers, height, None, &mut rng), "seed {seed}");
    }
}

#[test]
fn attempts_grow_by_the_luby_sequence() {
    assert_eq!(
        (1..=15).map(luby).collect::<Vec<_>>(),
        [1, 1, 2, 1, 1, 2, 4, 1, 1, 2, 1, 1, 2, 4, 8]
    );
}
