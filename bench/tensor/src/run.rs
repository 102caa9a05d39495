//! Passes over a chain of tensors, from pools or from a plan.

use anyhow::Result;
use std::time::Instant;
use stowage_core::{Device, Space};
use stowage_plan::{Buffer, Planner};
use stowage_pool::Policy;
use stowage_tensor::{BoundPlan, Tensor, TensorAllocator, TensorDesc, View};

const PASSES: u32 = 50;

pub struct Outcome {
    pub peak_held_bytes: u64,
    /// After the first pass.
    pub later_driver_calls: u64,
    /// The last pass that called the driver, from 1.
    pub settled_after: u32,
    pub nanoseconds_per_tensor: f64,
}

/// With `separate`, textures have a pool of their own.
pub fn pooled(
    device: &Device,
    layers: &[TensorDesc],
    policy: Policy,
    separate: bool,
) -> Result<Outcome> {
    let pools = [policy.pool(device)?, policy.pool(device)?];
    let allocators = pools.each_ref().map(TensorAllocator::new);
    measure(&allocators, layers, |_, desc| {
        allocators[usize::from(separate && desc.image().is_some())].allocate(desc)
    })
}

/// With `separate`, textures have an arena of their own.
pub fn planned(device: &Device, layers: &[TensorDesc], separate: bool) -> Result<Outcome> {
    let allocators = [TensorAllocator::new(&Policy::DIRECT.pool(device)?)];
    let (mut problems, mut places) = ([Vec::new(), Vec::new()], Vec::new());
    for (step, desc) in (0..).zip(layers) {
        let layout = desc.image_layout(device)?;
        let (size, alignment) = layout.map_or((desc.size(), 1), |of| (of.size, of.alignment));
        let arena = usize::from(separate && layout.is_some());
        places.push((arena, problems[arena].len()));
        let buffer = Buffer::new(step..step + 2, size);
        problems[arena].push(buffer.aligned(alignment.max(device.info().alignment)));
    }
    let bind = |buffers: &Vec<_>| {
        Ok(BoundPlan::new(
            &allocators[0],
            Planner::new().plan(buffers)?,
        )?)
    };
    let plans = problems.iter().map(bind).collect::<Result<Vec<_>>>()?;
    let stream = device.default_stream()?;
    measure(&allocators, layers, |step, desc| {
        let (arena, index) = places[step];
        plans[arena].tensor_with(index, desc, View::new().stream(&stream))
    })
}

fn measure(
    allocators: &[TensorAllocator],
    layers: &[TensorDesc],
    make: impl Fn(usize, &TensorDesc) -> stowage_core::Result<Tensor>,
) -> Result<Outcome> {
    let device = allocators[0].pool().device();
    let pass = || -> Result<u64> {
        let mut input = None;
        for (step, desc) in layers.iter().enumerate() {
            input.replace(make(step, desc)?);
        }
        device.synchronize()?;
        let images: u64 = allocators.iter().map(|one| one.images_created()).sum();
        Ok(device.usage(Space::Device).driver_calls + images)
    };
    let (first_calls, start) = (pass()?, Instant::now());
    let (mut calls, mut settled_after) = (first_calls, 1);
    for number in 2..=PASSES {
        if std::mem::replace(&mut calls, pass()?) != calls {
            settled_after = number;
        }
    }
    let tensors = f64::from(PASSES - 1) * layers.len() as f64;
    Ok(Outcome {
        nanoseconds_per_tensor: start.elapsed().as_nanos() as f64 / tensors,
        later_driver_calls: calls - first_calls,
        settled_after,
        peak_held_bytes: device.usage(Space::Device).peak_held_bytes,
    })
}
