//! Which work freed memory waits for, and which calls may wait for the device.

use crate::MIB;
use crate::engine::*;
use stowage_core::{ErrorKind, Space};
use stowage_cuda::{Cuda, CudaBufferExt, CudaStreamExt};
use stowage_cuda_stand_in::StandIn;
use stowage_pool::{Policy, Pool, Request};

const NOT_SUPPORTED: u32 = 801;

#[test]
fn tracking_all_work_keeps_memory_from_others_while_an_unknown_stream_uses_it() {
    for policy in policies() {
        for is_driver_old in [false, true] {
            let (driver, device) = (StandIn::load(), device(0));
            let refusals = u64::MAX * u64::from(is_driver_old);
            driver.fail("cuCtxRecordEvent", NOT_SUPPORTED, 0, refusals);
            Cuda::track_all_work(&device).unwrap();
            device.set_limit(Space::Device, Some(8 * MIB)).unwrap();
            cu!(driver, cuCtxSetCurrent(context_of(&device)));
            let (pool, unknown) = (policy.pool(&device).unwrap(), create_stream(&driver));
            let other = device.create_stream().unwrap();
            let request = Request::new(6 * MIB).stream(&other);

            let buffer = pool.allocate(6 * MIB).unwrap();
            let address = buffer.cuda_pointer().unwrap();
            driver.stall(unknown, true);
            cu!(driver, cuMemsetD8Async(address, 1u8, 6 * MIB, unknown));
            drop(buffer);
            let refusal = pool.allocate(request.retry(false)).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);

            driver.stall(unknown, false);
            let mut next = pool.allocate(request).unwrap();
            next.fill(&other, 2).unwrap();
            assert!(holds_only(&next, &other, 2));
            cu!(driver, cuStreamDestroy_v2(unknown));
            assert!(holds_only(&next, &other, 2));
            drop((next, pool, other, device));
            driver.assert_clean();
        }
    }
}

#[test]
fn no_caching_pool_frees_an_allocation_until_memory_runs_out() {
    for policy in [Policy::FREE_LIST, Policy::BFC, Policy::PAGED] {
        let (driver, device) = (StandIn::load(), device(0));
        let pool = policy.pool(&device).unwrap();
        let grow = |pool: &Pool| {
            for (turn, size) in [32, 48, 64, 80].into_iter().enumerate() {
                let request = Request::new(size * MIB).long_lived(turn % 2 == 1);
                drop(pool.allocate(request).unwrap());
            }
        };
        grow(&pool);
        assert_eq!(driver.calls("cuMemFree_v2"), 0);

        pool.trim().unwrap();
        device.set_limit(Space::Device, Some(96 * MIB)).unwrap();
        grow(&pool);
    }
}

#[test]
fn a_capture_does_not_wait_for_another_streams_posted_receive() {
    let (driver, device) = (StandIn::load(), device(0));
    let pool = Policy::BFC.pool(&device).unwrap();
    let [receiver, captured] = [(); 2].map(|()| device.create_stream().unwrap());
    let mut message = pool.allocate(Request::new(256).stream(&receiver)).unwrap();
    drop(pool.allocate(64 * MIB).unwrap());
    driver.stall(receiver.cuda_stream().unwrap(), true);
    message.fill(&receiver, 1).unwrap();
    let capture = Policy::BFC.capture(&captured).unwrap();
    assert_eq!(driver.calls("cuMemFree_v2"), 0);
    drop(capture);
    driver.stall(receiver.cuda_stream().unwrap(), false);
    drop((message, receiver, captured, pool));
    device.close().unwrap();
    driver.assert_clean();
}

#[test]
fn a_tiny_buffer_pins_no_large_allocation() {
    let (_driver, device) = (StandIn::load(), device(0));
    let pool = Policy::BFC.pool(&device).unwrap();
    let [large, _tiny] = [127 * MIB, 32].map(|size| pool.allocate(size).unwrap());
    drop(large);
    pool.trim().unwrap();
    assert!(pool.held_bytes() <= 2 * MIB);
}

#[test]
fn an_engines_streams_keep_their_pages_once_the_device_has_fallen_behind() {
    const SIZE: u64 = 64 * MIB;
    let (driver, device) = (StandIn::load(), device(0));
    Cuda::track_all_work(&device).unwrap();
    let pool = Policy::PAGED.pool(&device).unwrap();
    let streams = [(); 4].map(|()| device.create_stream().unwrap());
    let buffers_held_after_one_on = |at: usize| {
        let request = Request::new(SIZE).stream(&streams[at]);
        let mut buffer = pool.allocate(request).unwrap();
        buffer.fill(&streams[at], 1).unwrap();
        drop(buffer);
        pool.held_bytes() / SIZE
    };
    assert_eq!([0, 1].map(buffers_held_after_one_on), [1, 1]);

    driver.stall(streams[1].cuda_stream().unwrap(), true);
    assert_eq!([1, 0].map(buffers_held_after_one_on), [1, 2]);
    driver.stall(streams[1].cuda_stream().unwrap(), false);
    assert_eq!(buffers_held_after_one_on(2), 3);

    let odd_size = Request::new(SIZE / 4 + MIB / 2).stream(&streams[2]);
    let packed = [(); 16].map(|()| pool.allocate(odd_size).unwrap());
    assert_eq!(pool.held_bytes(), 2 * SIZE + 16 * packed[0].size());
    drop(packed);

    device.set_limit(Space::Device, Some(3 * SIZE)).unwrap();
    assert!(buffers_held_after_one_on(3) <= 3);
    device.set_limit(Space::Device, None).unwrap();
    pool.trim().unwrap();
    assert_eq!([0, 1].map(buffers_held_after_one_on), [1, 1]);
    drop((pool, streams, device));
    driver.assert_clean();
}
