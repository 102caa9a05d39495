//! Graphs that share a pool, and that run again after their memory has slept.

use crate::MIB;
use crate::engine::*;
use std::ptr::null_mut;
use stowage_core::{Buffer, Contents};
use stowage_cuda::{CudaBufferExt, CudaStreamExt};
use stowage_cuda_stand_in::StandIn;
use stowage_pool::{Capture, Policy, Pool, Request, Reservation};

struct Graph {
    executable: Handle,
    output: Buffer,
    reservation: Reservation,
}

/// Captures a copy of the weights through scratch memory, which it then overwrites.
fn record(
    driver: &StandIn,
    raw: Handle,
    capture: Capture,
    weights: &Buffer,
    scratch_size: u64,
) -> Graph {
    cu!(driver, cuStreamBeginCapture_v2(raw, 0u32));
    let scratch = capture.allocate(scratch_size).unwrap();
    let output = capture
        .allocate(Request::new(MIB).long_lived(true))
        .unwrap();
    let [from, through, to] =
        [weights, &scratch, &output].map(|buffer| buffer.cuda_pointer().unwrap());
    cu!(driver, cuMemcpyAsync(through, from, MIB, raw));
    cu!(driver, cuMemcpyAsync(to, through, MIB, raw));
    cu!(driver, cuMemsetD8Async(through, 0u8, scratch_size, raw));
    drop(scratch);
    let (mut graph, mut executable): (Handle, Handle) = (null_mut(), null_mut());
    cu!(driver, cuStreamEndCapture(raw, &raw mut graph));
    cu!(
        driver,
        cuGraphInstantiateWithFlags(&raw mut executable, graph, 0u64)
    );
    cu!(driver, cuGraphDestroy(graph));
    Graph {
        executable,
        output,
        reservation: capture.finish(),
    }
}

#[test]
fn graphs_share_scratch_and_run_again_after_sleep() {
    for policy in [Policy::BFC, Policy::PAGED] {
        let driver = StandIn::load();
        {
            let device = device(0);
            let (model, stream) = (
                device.sleepable_budget("model", 64 * MIB).unwrap(),
                device.create_stream().unwrap(),
            );
            let (raw, pool) = (
                stream.cuda_stream().unwrap(),
                policy.pool_in(&model).unwrap(),
            );
            let mut weights = pool.allocate(MIB).unwrap();
            weights.fill(&stream, 7).unwrap();
            cu!(driver, cuCtxSetCurrent(context_of(&device)));
            let capture = Pool::builder(model.device())
                .within(&model)
                .capture(policy, &stream);
            let large = record(&driver, raw, capture.unwrap(), &weights, 32 * MIB);
            let small = record(
                &driver,
                raw,
                large.reservation.reopen(&stream).unwrap(),
                &weights,
                30 * MIB,
            );
            assert!(small.reservation.held_bytes() < 40 * MIB, "{policy}");

            model.sleep(Contents::Keep).unwrap();
            assert_eq!(driver.used_bytes(0), 0);
            model.wake().unwrap();
            for graph in [&small, &large] {
                cu!(driver, cuGraphLaunch(graph.executable, raw));
            }
            for graph in [small, large] {
                assert!(holds_only(&graph.output, &stream, 7), "{policy}");
                cu!(driver, cuGraphExecDestroy(graph.executable));
            }
        }
        driver.assert_clean();
    }
}
