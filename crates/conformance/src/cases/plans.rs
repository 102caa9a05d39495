//! A plan bound to the device's memory.

use crate::check::{Check, Stop, noise, same_bytes};
use crate::rig::Rig;
use stowage_plan::{Buffer, Planner};
use stowage_pool::Request;
use stowage_tensor::{BoundPlan, TensorAllocator};

pub fn planned_tensors_keep_their_values_while_live(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let size = |step: u64| 1000 + step * 331 % 2000;
    let chain = (0..12).map(|step| Buffer::new(step..step + 3, size(step)));
    let planner = Planner::new().max_arena_bytes(4096).steps(100);
    let plan = planner.plan(&chain.collect::<Vec<_>>());
    let plan = plan.map_err(|error| Stop::Fail(error.to_string()))?;
    let request = Request::new(0).stream(&stream);
    let bound = BoundPlan::with_request(&TensorAllocator::new(&pool), plan, request)?;
    let allocations = pool.stats().allocations;
    for step in 0..12 {
        (bound.slice(step as usize)?).write(&stream, &noise(step, size(step)))?;
        for live in step.saturating_sub(2)..=step {
            let mut found = vec![0; size(live) as usize];
            bound.slice(live as usize)?.read(&stream, &mut found)?;
            let what = format!("tensor {live} at step {step}");
            same_bytes(&found, &noise(live, size(live)), &what)?;
        }
    }
    ensure!(
        pool.stats().allocations == allocations,
        "a run called the pool"
    );
    Ok(())
}
