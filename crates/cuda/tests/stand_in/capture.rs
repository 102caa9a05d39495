//! Allocating while a graph is captured.

use crate::MIB;
use crate::engine::*;
use std::ptr::null_mut;
use std::time::Duration;
use stowage_core::{ErrorKind, Space};
use stowage_cuda::{Cuda, CudaBufferExt, CudaStreamExt};
use stowage_cuda_stand_in::StandIn;
use stowage_pool::{Policy, Pool, Request};

const GLOBAL_MODE: u32 = 0;

#[test]
fn growing_and_running_out_in_a_capture_make_no_illegal_call() {
    for policy in policies() {
        let driver = StandIn::load();
        capture_and_replay(&driver, policy);
        driver.assert_clean();
    }
}

fn capture_and_replay(driver: &StandIn, policy: Policy) {
    let device = device(0);
    device.set_limit(Space::Device, Some(128 * MIB)).unwrap();
    device.set_retry_timeout(Duration::from_millis(20));
    let (stream, other) = (
        device.create_stream().unwrap(),
        device.create_stream().unwrap(),
    );
    let (raw, outside) = (stream.cuda_stream().unwrap(), policy.pool(&device).unwrap());
    // Idle and pending memory, which running out would like to give back.
    for stream in [&stream, &other] {
        let request = Request::new(8 * MIB).stream(stream).zeroed(true);
        outside.allocate(request).unwrap();
    }
    let doomed = outside.allocate(MIB).unwrap();

    cu!(driver, cuCtxSetCurrent(context_of(&device)));
    let builder = Pool::builder(&device);
    let capture = (builder.capture(policy, &stream)).unwrap();
    cu!(driver, cuStreamBeginCapture_v2(raw, GLOBAL_MODE));
    let [scratch, result] = [4 * MIB; 2].map(|size| capture.allocate(size).unwrap());
    let [from, to] = [&scratch, &result].map(|buffer| buffer.cuda_pointer().unwrap());
    cu!(driver, cuMemsetD8Async(from, 5u8, 4 * MIB, raw));
    cu!(driver, cuMemcpyAsync(to, from, 4 * MIB, raw));
    drop((scratch, doomed));
    let error = capture.allocate(126 * MIB).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{policy}");
    for call in ["cuMemAlloc_v2", "cuMemCreate"] {
        driver.fail(call, 2, 0, u64::MAX);
    }
    let error = capture.allocate(64 * MIB).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{policy}");
    for call in ["cuMemAlloc_v2", "cuMemCreate"] {
        driver.fail(call, 2, 0, 0);
    }
    let another_thread = || {
        let request = Request::new(12 * MIB).stream(&other).zeroed(true);
        assert!(holds_only(&outside.allocate(request).unwrap(), &other, 0));
        device.trim().unwrap();
    };
    std::thread::scope(|scope| scope.spawn(another_thread).join().unwrap());
    let (mut graph, mut executable): (Handle, Handle) = (null_mut(), null_mut());
    cu!(driver, cuStreamEndCapture(raw, &raw mut graph));
    let reservation = capture.finish();

    device.trim().unwrap();
    let request = Request::new(4 * MIB).stream(&stream).zeroed(true);
    let bystander = outside.allocate(request).unwrap();
    cu!(
        driver,
        cuGraphInstantiateWithFlags(&raw mut executable, graph, 0u64)
    );
    cu!(driver, cuGraphLaunch(executable, raw));
    assert!(holds_only(&result, &stream, 5) && holds_only(&bystander, &stream, 0));
    cu!(driver, cuGraphLaunch(executable, raw));
    drop((result, reservation));
    cu!(driver, cuGraphExecDestroy(executable));
    cu!(driver, cuGraphDestroy(graph));
}

#[test]
fn a_capture_that_stowage_was_not_told_of_is_left_alone() {
    let driver = StandIn::load();
    {
        let device = device(0);
        device.set_retry_timeout(Duration::from_millis(20));
        cu!(driver, cuCtxSetCurrent(context_of(&device)));
        let (raw, pool) = (create_stream(&driver), Policy::BFC.pool(&device).unwrap());
        let legacy = adopt(&device, null_mut()).unwrap();
        cu!(driver, cuStreamBeginCapture_v2(raw, GLOBAL_MODE));
        let stream = adopt(&device, raw).unwrap();
        // SAFETY: the stream is alive.
        let id = unsafe { device.executor::<Cuda>().unwrap().stream_id(raw) };
        assert_eq!(id.unwrap(), None);
        for stream in [&stream, &legacy] {
            let mut buffer = pool.allocate(Request::new(MIB).stream(stream)).unwrap();
            for refused in [
                buffer.fill(stream, 0),
                stream.synchronize(),
                stream.retire(),
            ] {
                assert!(refused.unwrap_err().to_string().contains("captured"));
            }
        }
        pool.trim().unwrap();
        let mut graph: Handle = null_mut();
        cu!(driver, cuStreamEndCapture(raw, &raw mut graph));
        cu!(driver, cuGraphDestroy(graph));
        stream.retire().unwrap();
        cu!(driver, cuStreamDestroy_v2(raw));
    }
    driver.assert_clean();
}
