//! The executor's fences.

use crate::check::Check;
use crate::rig::Backend;
use crate::stall::UNTIL_DROPPED;
use std::time::Duration;
use stowage_core::Executor;

const AMPLE: Duration = Duration::from_secs(10);

pub fn a_fence_passes_and_outlives_its_stream<E: Executor>(backend: &Backend<E>) -> Check {
    let executor = &*backend.executor;
    let stream = executor.create_stream()?;
    ensure!(
        !executor.is_capturing(&stream)?,
        "a new stream is capturing"
    );
    let fence = executor.record_fence(&stream)?;
    drop(stream);
    ensure!(
        executor.wait_fence(&fence, AMPLE)?,
        "the fence of an idle stream did not pass in {AMPLE:?}"
    );
    for timeout in [Duration::ZERO, Duration::MAX] {
        ensure!(
            executor.wait_fence(&fence, timeout)?,
            "a fence that had passed is pending again"
        );
    }
    Ok(())
}

pub fn a_fence_waits_for_stalled_work<E: Executor>(backend: &Backend<E>) -> Check {
    let executor = &*backend.executor;
    let stream = executor.create_stream()?;
    // On a busy machine the stall may run out by itself. A call that blocks outlasts it every time.
    let mut tries = 1..=3;
    let fence = loop {
        ensure!(
            tries.next().is_some(),
            "recording a fence, or waiting briefly for it, blocked until the stream went on"
        );
        let stall = backend.stall(&stream, UNTIL_DROPPED)?;
        let fence = executor.record_fence(&stream)?;
        let passed = executor.wait_fence(&fence, Duration::ZERO)?
            || executor.wait_fence(&fence, Duration::from_millis(5))?;
        if !stall.has_ended() {
            ensure!(!passed, "a fence passed while its stream was stalled");
            break fence;
        }
    };
    // Core finds idle memory by looking alone, so a fence must not need a wait to get going.
    let start = std::time::Instant::now();
    while !executor.wait_fence(&fence, Duration::ZERO)? {
        ensure!(start.elapsed() < AMPLE, "a polled fence never passed");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
