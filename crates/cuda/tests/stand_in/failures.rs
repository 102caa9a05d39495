//! A driver that says no.

use crate::MIB;
use crate::engine::*;
use stowage_core::{Contents, ErrorKind, Executor, Space, VirtualMemory};
use stowage_cuda::{Cuda, CudaStreamExt};
use stowage_cuda_stand_in::StandIn;
use stowage_pool::{Policy, Request};

#[test]
fn each_code_has_its_kind() {
    let driver = StandIn::load();
    let cuda = Cuda::new(0).unwrap();
    for (code, kind, text) in [
        (2, ErrorKind::OutOfMemory, "error 2: out of memory"),
        (1, ErrorKind::Driver, "cuMemAlloc_v2 failed"),
        (701, ErrorKind::Driver, "error 701"),
        (700, ErrorKind::DeviceLost, "error 700"),
        (719, ErrorKind::DeviceLost, "error 719"),
        (123_456, ErrorKind::Driver, "123456: unknown to the driver"),
    ] {
        driver.fail("cuMemAlloc_v2", code, 0, 1);
        let error = cuda.allocate(256, Space::Device).unwrap_err();
        assert_eq!(
            (error.kind(), error.driver_code()),
            (kind, Some(code.into()))
        );
        assert!(error.to_string().contains(text), "{error}");
        assert!(current_context(&driver).is_null());
    }
}

#[test]
fn a_driver_that_does_not_start_is_unavailable() {
    let driver = StandIn::load();
    driver.fail("cuInit", 100, 0, 1);
    let error = Cuda::count().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("no CUDA-capable"), "{error}");
    driver.assert_clean();
}

#[test]
fn a_failure_while_opening_or_fencing_leaks_nothing() {
    let driver = StandIn::load();
    for call in [
        "cuCtxPushCurrent_v2",
        "cuThreadExchangeStreamCaptureMode",
        "cuDeviceGetName",
        "cuStreamCreate",
        "cuEventCreate",
        "cuEventRecord",
    ] {
        driver.fail(call, 999, 0, 1);
        let fence = Cuda::new(0).and_then(|cuda| cuda.record_fence(&cuda.create_stream()?));
        assert!(fence.unwrap_err().to_string().contains(call));
        assert!(current_context(&driver).is_null());
        driver.assert_clean();
    }
}

#[test]
fn a_device_that_cannot_map_pages_still_works() {
    let driver = StandIn::load();
    driver.fail("cuMemGetAllocationGranularity", 801, 0, 1);
    let device = device(0);
    assert_eq!(device.info().paging, None);
    for policy in Policy::supported_by(&device) {
        policy.pool(&device).unwrap().allocate(MIB).unwrap();
    }
}

#[test]
fn a_failed_page_call_changes_nothing() {
    const PAGE: u64 = 2 * MIB;
    let driver = StandIn::load();
    let cuda = Cuda::new(0).unwrap();
    let range = cuda.reserve(4 * PAGE).unwrap();
    let fails_at = |calls: &[&str], attempt: &dyn Fn() -> stowage_core::Result<()>| {
        for call in calls {
            let before = (driver.used_bytes(0), driver.objects());
            driver.fail(call, 2, 0, 1);
            assert!(attempt().unwrap_err().to_string().contains(call));
            assert_eq!((driver.used_bytes(0), driver.objects()), before, "{call}");
        }
        attempt().unwrap();
    };
    fails_at(&["cuMemCreate"], &|| {
        // SAFETY: it was never mapped.
        unsafe { cuda.destroy(cuda.create(PAGE)?) }
    });
    let [first, second] = [PAGE; 2].map(|size| cuda.create(size).unwrap());
    // SAFETY: two pieces are mapped and unmapped, with no work on them.
    unsafe {
        let map = || cuda.map(&[&first, &second], (&range, 0));
        driver.fail("cuMemMap", 2, 1, 1);
        map().unwrap_err();
        fails_at(&["cuMemMap", "cuMemSetAccess"], &map);
        for (piece, offset) in [(first, 0), (second, PAGE)] {
            cuda.unmap(&piece, (&range, offset)).unwrap();
            cuda.destroy(piece).unwrap();
        }
        assert_eq!(driver.used_bytes(0), 0);
        cuda.free(range).unwrap();
    }
    drop(cuda);
    driver.assert_clean();
}

#[test]
fn a_full_device_refuses_and_recovers() {
    for policy in policies() {
        let driver = StandIn::load();
        {
            let pool = policy.pool(&device(0)).unwrap();
            let most = Request::new(pool.device().info().total_memory / 4 * 3).retry(false);
            let first = pool.allocate(most).unwrap();
            let error = pool.allocate(most).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{policy}");
            assert_eq!(pool.held_bytes(), driver.used_bytes(0), "{policy}");
            drop(first);
            pool.allocate(most).unwrap();
        }
        driver.assert_clean();
    }
}

#[test]
fn a_lost_device_hands_out_nothing_and_can_be_dropped() {
    for policy in policies() {
        let driver = StandIn::load();
        {
            let (lost, healthy) = (device(0), device(1));
            let (pool, stream) = (policy.pool(&lost).unwrap(), lost.create_stream().unwrap());
            let request = Request::new(MIB).stream(&stream);
            driver.stall(stream.cuda_stream().unwrap(), true);
            let _live = pool.allocate(request.zeroed(true)).unwrap();
            pool.allocate(request.zeroed(true)).unwrap();
            driver.lose(0, 700);
            for error in [stream.synchronize().err(), pool.allocate(request).err()] {
                assert_eq!(error.unwrap().kind(), ErrorKind::DeviceLost, "{policy}");
            }
            assert!(lost.is_lost());
            policy.pool(&healthy).unwrap().allocate(MIB).unwrap();
        }
        assert!(current_context(&driver).is_null());
        assert_eq!(driver.violations(), 0, "{policy}");
    }
}

#[test]
fn a_sleep_or_wake_that_is_refused_its_events_loses_nothing_and_works_the_next_time() {
    for (skip, fails_to_wake, goes_on) in (0..3).flat_map(|skip| {
        [(false, false), (false, true), (true, false), (true, true)]
            .map(|(wake, on)| (skip, wake, on))
    }) {
        let driver = StandIn::load();
        {
            let device = device(0);
            let model = device.sleepable_budget("model", 64 * MIB).unwrap();
            let (pool, stream) = (Policy::PAGED.pool_in(&model), device.default_stream());
            let (mut weights, stream) = (pool.unwrap().allocate(8 * MIB).unwrap(), stream.unwrap());
            weights.fill(&stream, 7).unwrap();
            let change = |wakes| match wakes {
                true => model.wake(),
                false => model.sleep(Contents::Keep),
            };
            change(!fails_to_wake).unwrap();
            driver.fail("cuEventCreate", 999, skip, u64::MAX);
            let failed = change(fails_to_wake).err();
            assert!(failed.is_some() || skip != 0);
            assert!(failed.is_none_or(|error| error.kind() == ErrorKind::Driver));
            assert!(!device.is_lost());
            driver.fail("cuEventCreate", 0, 0, 0);
            change(fails_to_wake == goes_on).unwrap();
            assert_eq!(driver.used_bytes(0) == 0, model.is_asleep());
            model.wake().unwrap();
            assert!(holds_only(&weights, &stream, 7));
        }
        driver.assert_clean();
    }
}

#[test]
fn what_the_driver_fails_to_take_back_goes_with_a_later_call() {
    for call in [
        "cuMemUnmap",
        "cuMemRelease",
        "cuMemAddressFree",
        "cuMemFree_v2",
    ] {
        for times in [1, 2, 3] {
            let driver = StandIn::load();
            {
                let device = device(0);
                let (paged, direct) = (Policy::PAGED.pool(&device), Policy::DIRECT.pool(&device));
                let (mut cache, direct) = (paged.unwrap().growable(8 * MIB), direct.unwrap());
                cache.as_mut().unwrap().resize(8 * MIB).unwrap();
                let buffer = direct.allocate(2 * MIB).unwrap();
                driver.fail(call, 999, 0, times);
                drop((cache, buffer));
                for _ in 0..times {
                    drop(direct.allocate(2 * MIB).unwrap());
                    _ = device.trim();
                }
                assert_eq!(driver.used_bytes(0), 0, "{call}, {times} times");
                assert_eq!(device.usage(Space::Device).held_bytes, 0);
            }
            driver.assert_clean();
        }
    }
}

#[test]
fn a_failure_while_undoing_a_failed_map_leaks_nothing() {
    let driver = StandIn::load();
    let cuda = Cuda::new(0).unwrap();
    let (range, piece) = (
        cuda.reserve(2 * MIB).unwrap(),
        cuda.create(2 * MIB).unwrap(),
    );
    driver.fail("cuMemSetAccess", 2, 0, 1);
    driver.fail("cuMemUnmap", 999, 0, 1);
    // SAFETY: one piece is mapped and freed, with no work on it.
    unsafe {
        cuda.map(&[&piece], (&range, 0)).unwrap_err();
        cuda.map(&[&piece], (&range, 0)).unwrap();
        cuda.unmap(&piece, (&range, 0)).unwrap();
        cuda.destroy(piece).unwrap();
        cuda.free(range).unwrap();
    }
    drop(cuda);
    driver.assert_clean();
}
