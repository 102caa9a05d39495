//! Planning, and binding a plan to memory.

use crate::{Outcome, host};
use std::time::Duration;
use stowage::Request;
use stowage::plan::{Buffer, Error, Placement, Plan, Planner, Violation, check};
use stowage::tensor::{BoundPlan, DType, TensorAllocator, TensorDesc, View};

fn buffers() -> [Buffer; 3] {
    [
        Buffer::new(0..2, 1024),
        Buffer::new(1..3, 4096).named("hidden").aligned(256),
        Buffer::new(2..4, 1024),
    ]
}

#[test]
fn a_plan_is_made_checked_and_bound() -> Outcome {
    let planner = Planner::new()
        .capacity(5120)
        .max_arena_bytes(1 << 20)
        .steps(1000)
        .seed(1);
    let plan: Plan = planner
        .time_limit(Duration::from_secs(60))
        .plan(&buffers())?;
    assert_eq!(
        (
            plan.arena_bytes(),
            plan.lower_bound_bytes(),
            plan.alignment()
        ),
        (5120, 5120, 256)
    );
    assert!(plan.is_optimal() && plan.steps() <= 1000);
    check(plan.buffers(), plan.placements(), plan.arena_sizes())?;
    let (hidden, place) = (&plan.buffers()[1], plan.placements()[1]);
    assert_eq!(
        (
            hidden.name(),
            hidden.lifetime(),
            hidden.size(),
            hidden.alignment()
        ),
        (Some("hidden"), 1..3, 4096, 256)
    );
    assert_eq!(place.arena(), 0);

    let tensors = TensorAllocator::new(host("")?.pool(0)?);
    let arena = tensors.pool().allocate(Request::new(5120).alignment(256))?;
    let desc = TensorDesc::of_bytes(64, DType::U8)?;
    for bound in [
        BoundPlan::new(&tensors, plan.clone())?,
        BoundPlan::with_request(&tensors, plan.clone(), Request::new(0).name("arena"))?,
        BoundPlan::from_buffers(&tensors, plan.clone(), vec![arena])?,
    ] {
        let index = bound.index_of("hidden")?;
        assert_eq!(
            (bound.plan(), bound.slice(index)?.desc().size()),
            (&plan, 4096)
        );
        assert_eq!(bound.tensor(index, &desc)?.offset(), place.offset());
        assert_eq!(
            bound
                .tensor_with(index, &desc, View::new().offset(64))?
                .offset(),
            place.offset() + 64
        );
    }
    Ok(())
}

#[test]
fn failures_are_data() {
    let overlap = check(&buffers(), &[Placement::new(0, 0); 3], &[4096]);
    assert!(matches!(overlap, Err(Violation::Overlap(_, _))));
    let refused = Planner::new().capacity(5000).plan(&buffers());
    assert!(matches!(
        refused,
        Err(Error::Impossible {
            capacity: 5000,
            needed_bytes: 5120,
            lower_bound_bytes: 5120,
            ..
        })
    ));
}

/// These only have to compile.
fn _variants(error: Error) -> [u64; 3] {
    let _ = [
        Violation::WrongCount(1, 2),
        Violation::BackwardLifetime(0),
        Violation::Misaligned(0),
        Violation::OutsideArena(0),
    ];
    match error {
        Error::BackwardLifetime {
            buffer, start, end, ..
        } => [buffer.len() as u64, start, end],
        Error::BadAlignment {
            buffer, alignment, ..
        } => [buffer.len() as u64, alignment, 0],
        Error::BufferTooLarge {
            buffer,
            size,
            max_arena_bytes,
            ..
        } => [buffer.len() as u64, size, max_arena_bytes],
        Error::OutOfTime {
            capacity,
            best_bytes,
            lower_bound_bytes,
            ..
        }
        | Error::NoSplitFound {
            capacity,
            best_bytes,
            lower_bound_bytes,
            ..
        } => [capacity, best_bytes, lower_bound_bytes],
        Error::Overflow | Error::Invalid(_) => [1; 3],
        _ => [0; 3],
    }
}
