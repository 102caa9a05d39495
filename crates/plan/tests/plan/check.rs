//! The checker refuses every kind of bad plan.

use stowage_plan::{Buffer, Placement, Violation, check};

fn at(offsets: &[u64]) -> Vec<Placement> {
    offsets
        .iter()
        .map(|&offset| Placement::new(0, offset))
        .collect()
}

#[test]
fn each_fault_is_named() {
    let one = [Buffer::new(0..1, 8).aligned(4)];
    assert_eq!(check(&one, &at(&[4]), &[12]), Ok(()));
    assert_eq!(check(&one, &[], &[12]), Err(Violation::WrongCount(1, 0)));
    assert_eq!(check(&one, &at(&[2]), &[12]), Err(Violation::Misaligned(0)));
    assert_eq!(
        check(&one, &at(&[4]), &[11]),
        Err(Violation::OutsideArena(0))
    );
    assert_eq!(
        check(&one, &at(&[u64::MAX - 3]), &[u64::MAX]),
        Err(Violation::OutsideArena(0))
    );
    assert_eq!(
        check(&one, &[Placement::new(1, 0)], &[12]),
        Err(Violation::OutsideArena(0))
    );
    let backward = [Buffer::new(std::ops::Range { start: 2, end: 1 }, 8)];
    assert_eq!(
        check(&backward, &at(&[0]), &[8]),
        Err(Violation::BackwardLifetime(0))
    );
}

#[test]
fn overlaps_are_found_exactly_where_comparing_all_pairs_finds_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..20_000 {
        let (buffers, places): (Vec<_>, Vec<_>) = (0..6)
            .map(|_| {
                let start = rng.u64(0..5);
                (
                    Buffer::new(start..start + rng.u64(0..4), rng.u64(0..7)),
                    Placement::new(rng.usize(0..2), rng.u64(0..8)),
                )
            })
            .unzip();
        let collide = |a: usize, b: usize| {
            let bytes = |at: usize| places[at].offset()..places[at].offset() + buffers[at].size();
            places[a].arena() == places[b].arena()
                && buffers[a]
                    .lifetime()
                    .any(|time| buffers[b].lifetime().contains(&time))
                && bytes(a).any(|byte| bytes(b).contains(&byte))
        };
        match check(&buffers, &places, &[16, 16]) {
            Ok(()) => assert!(!(0..6).any(|a| (0..a).any(|b| collide(a, b)))),
            Err(Violation::Overlap(a, b)) => {
                assert!(a != b && collide(a, b));
                refused += 1;
            }
            Err(other) => panic!("{other}"),
        }
    }
    assert!((2000..18_000).contains(&refused));
}
