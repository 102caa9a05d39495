//! Pooled buffers in cudarc's own safe calls.

use crate::engine::{device, holds_only};
use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DeviceSlice, SyncOnDrop};
use stowage_core::ErrorKind;
use stowage_cuda::cudarc_0_19::SliceStream;
use stowage_cuda_stand_in::StandIn;
use stowage_pool::{Policy, Request};

#[test]
fn cudarc_fills_a_slice_and_no_other_stream_gets_the_memory_meanwhile() {
    let driver = StandIn::load();
    let (device, context) = (device(0), CudaContext::new(0).unwrap());
    let (theirs, pool) = (
        context.new_stream().unwrap(),
        Policy::BFC.pool(&device).unwrap(),
    );
    let stream = SliceStream::adopt(&device, theirs.clone()).unwrap();
    let ones = || {
        let mut buffer = pool
            .allocate(Request::new(4096).stream(stream.stream()))
            .unwrap();
        buffer.fill(stream.stream(), 1).unwrap();
        stream.slice::<u32>(buffer).unwrap()
    };

    for user in [theirs.clone(), context.new_stream().unwrap()] {
        let mut slice = ones();
        assert_eq!(slice.len(), 1024);
        user.memset_zeros(&mut slice).unwrap();
        assert!(holds_only(
            &slice.into_buffer(),
            &device.default_stream().unwrap(),
            0
        ));
    }

    driver.stall(theirs.cu_stream().cast(), true);
    let mut slice = ones();
    theirs.memset_zeros(&mut slice).unwrap();
    let busy = slice.into_buffer().device_address();
    assert_ne!(pool.allocate(4096).unwrap().device_address(), busy);
    driver.stall(theirs.cu_stream().cast(), false);

    let odd = stream.slice::<u32>(pool.allocate(6).unwrap());
    assert_eq!(odd.unwrap_err().kind(), ErrorKind::InvalidInput);
    let budget = device.sleepable_budget("model", 1 << 30).unwrap();
    let sleepy = Policy::AUTO.pool_in(&budget).unwrap().allocate(8).unwrap();
    assert_eq!(
        stream.slice::<u32>(sleepy).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );

    drop((stream, theirs, context, pool, budget, device));
    driver.assert_clean();
}

#[test]
fn the_default_stream_of_another_device_is_not_taken_for_this_ones() {
    let driver = StandIn::load();
    let (device, other) = (device(0), CudaContext::new(1).unwrap());
    let error = SliceStream::adopt(&device, other.default_stream()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);

    let own = CudaContext::new(0).unwrap().default_stream();
    let stream = SliceStream::adopt(&device, own.clone()).unwrap();
    let buffer = Policy::BFC.pool(&device).unwrap().allocate(64).unwrap();
    let slice = stream.slice::<u32>(buffer).unwrap();
    let waits = |on: &CudaStream| matches!(slice.device_ptr(on).1, SyncOnDrop::Sync(Some(_)));
    assert!(!waits(&own) && waits(&other.default_stream()));

    drop((slice, stream, own, other, device));
    driver.assert_clean();
}
