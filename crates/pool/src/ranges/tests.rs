//! Seeded random calls, each checked against a map of every unit.

use super::bins::bin;
use super::*;

const UNIT: u64 = 16;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Unit {
    Used,
    Free(Lane),
}

struct Shadow {
    regions: Vec<Vec<Unit>>,
}

impl Shadow {
    fn set(&mut self, node: &Node, from: Option<Unit>, to: Unit) {
        for unit in &mut self.regions[node.region as usize]
            [(node.offset / UNIT) as usize..(node.end() / UNIT) as usize]
        {
            assert!(
                from.is_none_or(|from| from == *unit),
                "{node:?} was {unit:?}"
            );
            *unit = to;
        }
    }

    /// The maximal free runs of a lane, as region, offset and size.
    fn runs(&self, lane: Lane) -> Vec<(u32, u64, u64)> {
        let mut runs = Vec::new();
        for (region, units) in self.regions.iter().enumerate() {
            let mut offset = 0;
            for run in units.chunk_by(|a, b| a == b) {
                let size = run.len() as u64 * UNIT;
                if run[0] == Unit::Free(lane) {
                    runs.push((region as u32, offset, size));
                }
                offset += size;
            }
        }
        runs
    }
}

#[test]
fn free_nodes_are_always_the_maximal_runs_and_fits_are_near_best() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ranges = Ranges::new(Spares::WholeRegions);
        let lanes = [ranges.add_lane(), ranges.add_lane(), ranges.add_lane()];
        let (mut shadow, mut used) = (
            Shadow {
                regions: Vec::new(),
            },
            Vec::new(),
        );
        for region in 0..4 {
            let units = random.usize(1..1500);
            shadow.regions.push(vec![Unit::Used; units]);
            used.push(ranges.add_region(region, units as u64 * UNIT, region == 0));
        }
        for _ in 0..1500 {
            let lane = lanes[random.usize(..1 + seed as usize % 3)];
            let size = UNIT * (1 + (random.u64(..512) >> random.u32(..9)));
            match random.u32(..20) {
                0..9 if !used.is_empty() => {
                    let node = used.swap_remove(random.usize(..used.len()));
                    shadow.set(ranges.get(node), Some(Unit::Used), Unit::Free(lane));
                    let end = ranges.get(node).end();
                    let joined = ranges.free(lane, node, Readiness::dirty_to(end));
                    assert!(ranges.get(joined).readiness.clean_from >= end);
                }
                9 => ranges.shrink(),
                turn => {
                    let list = if random.bool() {
                        lane.holes()
                    } else {
                        lane.spares()
                    };
                    let is_spare = |&(region, _, size): &(u32, u64, u64)| {
                        region != 0 && size == shadow.regions[region as usize].len() as u64 * UNIT
                    };
                    let on_list = shadow
                        .runs(lane)
                        .into_iter()
                        .filter(|run| is_spare(run) == (list == lane.spares()));
                    let sizes: Vec<u64> = on_list.map(|run| run.2).collect();
                    let largest = ranges.largest_first(list).next();
                    assert_eq!(
                        largest.map(|node| bin(ranges.get(node).size)),
                        sizes.iter().copied().max().map(bin)
                    );
                    assert_eq!(
                        ranges.at_least(list, size, usize::MAX).count(),
                        sizes.iter().filter(|&&have| have >= size).count()
                    );
                    let surely_found = sizes
                        .iter()
                        .copied()
                        .filter(|&have| have > size + size / 32)
                        .min();
                    let Some(node) = ranges.find(list, size) else {
                        assert_eq!(surely_found, None);
                        continue;
                    };
                    let Node {
                        offset, size: have, ..
                    } = *ranges.get(node);
                    assert!(
                        have >= size && surely_found.is_none_or(|best| have <= best + best / 32)
                    );
                    let skip = if turn == 10 {
                        UNIT * random.u64(..=(have - size) / UNIT)
                    } else {
                        0
                    };
                    let taken = ranges.carve(node, offset + skip, size);
                    assert_eq!(
                        (ranges.get(taken).offset, ranges.get(taken).size),
                        (offset + skip, size)
                    );
                    shadow.set(ranges.get(taken), Some(Unit::Free(lane)), Unit::Used);
                    used.push(taken);
                }
            }
            let mut nodes: Vec<_> = ranges
                .in_lane(lane)
                .map(|node| *ranges.get(node))
                .map(|node| (node.region, node.offset, node.size))
                .collect();
            nodes.sort_unstable();
            assert_eq!(nodes, shadow.runs(lane), "seed {seed}");
        }
    }
}

#[test]
fn bins_rise_with_size_up_to_the_largest_reservation() {
    let sizes =
        (4..52).flat_map(|power| (0..32).map(move |step| (1u64 << power) + (step << power >> 5)));
    let bins: Vec<_> = sizes.map(bin).collect();
    assert!(bins.is_sorted());
    assert!(bins[32..].windows(2).all(|pair| pair[1] == pair[0] + 1));
}
