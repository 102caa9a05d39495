//! Living beside an engine's own contexts and streams.

use crate::MIB;
use crate::engine::*;
use std::ptr::{null_mut, without_provenance_mut};
use stowage_core::{Device, ErrorKind, Space};
use stowage_cuda::cudarc_0_19::KernelArg;
use stowage_cuda::{Cuda, CudaBufferExt, CudaStreamExt};
use stowage_cuda_stand_in::StandIn;
use stowage_host::Host;
use stowage_pool::{Policy, Request};

#[test]
fn any_thread_can_drop_and_trim_and_keeps_its_context() {
    for policy in policies() {
        let driver = StandIn::load();
        let (first, second) = (device(0), device(1));
        for context in [0, context_of(&second).addr()] {
            let pool = policy.pool(&first).unwrap();
            let buffer = pool.allocate(MIB).unwrap();
            assert!(current_context(&driver).is_null());
            assert!(driver.used_bytes(0) >= MIB);
            let elsewhere = || {
                cu!(driver, cuCtxSetCurrent(context));
                drop(buffer);
                pool.trim().unwrap();
                let mut capture_mode = 0u32;
                cu!(
                    driver,
                    cuThreadExchangeStreamCaptureMode(&raw mut capture_mode)
                );
                (current_context(&driver).addr(), capture_mode)
            };
            let left = std::thread::scope(|scope| scope.spawn(elsewhere).join().unwrap());
            assert_eq!((left, driver.used_bytes(0)), ((context, 0), 0), "{policy}");
        }
        drop((first, second));
        driver.assert_clean();
    }
}

#[test]
fn an_adopted_context_and_stream_are_never_destroyed() {
    let driver = StandIn::load();
    let (mut handle, mut context) = (0i32, null_mut());
    cu!(driver, cuInit(0u32));
    cu!(driver, cuDeviceGet(&raw mut handle, 1i32));
    cu!(driver, cuCtxCreate_v2(&raw mut context, 0u32, handle));
    let raw = create_stream(&driver);
    {
        // SAFETY: the context is destroyed after this block.
        let device = Device::new(unsafe { Cuda::adopt(context) }.unwrap()).unwrap();
        assert_eq!((device.info().ordinal, context_of(&device)), (1, context));
        let (stream, pool) = (
            adopt(&device, raw).unwrap(),
            Policy::BFC.pool(&device).unwrap(),
        );
        assert_eq!(stream.cuda_stream().unwrap(), raw);
        let buffer = pool.allocate(Request::new(1000).stream(&stream)).unwrap();
        let pointer = buffer.cuda_pointer().unwrap();
        cu!(driver, cuMemsetD8Async(pointer, 7u8, 1000usize, raw));
        assert!(holds_only(&buffer, &device.default_stream().unwrap(), 7));
    }
    assert_eq!(driver.calls("cuDevicePrimaryCtxRetain"), 0);
    cu!(driver, cuStreamDestroy_v2(raw));
    cu!(driver, cuCtxDestroy_v2(context));
    driver.assert_clean();
}

#[test]
fn a_reused_stream_handle_inherits_nothing() {
    for policy in policies() {
        let driver = StandIn::load();
        {
            let device = device(0);
            device.set_limit(Space::Device, Some(8 * MIB)).unwrap();
            let (pool, cuda) = (
                policy.pool(&device).unwrap(),
                device.executor::<Cuda>().unwrap(),
            );
            // SAFETY: the stream is alive at each call.
            let id = |raw| unsafe { cuda.stream_id(raw) }.unwrap().unwrap();
            cu!(driver, cuCtxSetCurrent(context_of(&device)));
            let raw = create_stream(&driver);
            let (old, old_id) = (adopt(&device, raw).unwrap(), id(raw));
            let stall = cuda.stall(&old.native::<Cuda>().unwrap()).unwrap();
            let request = Request::new(8 * MIB);
            drop(pool.allocate(request.stream(&old).zeroed(true)).unwrap());
            old.retire().unwrap();
            assert!(old.cuda_stream().is_err());
            cu!(driver, cuStreamDestroy_v2(raw));

            assert_eq!(create_stream(&driver), raw);
            assert_ne!(id(raw), old_id);
            let new = adopt(&device, raw).unwrap();
            let early = pool.allocate(request.stream(&new).retry(false));
            assert_eq!(early.unwrap_err().kind(), ErrorKind::OutOfMemory);
            drop(stall);
            let mut buffer = pool.allocate(request.stream(&new)).unwrap();
            buffer.fill(&new, 9).unwrap();
            device.synchronize().unwrap();
            assert!(holds_only(&buffer, &new, 9));
            new.retire().unwrap();
            cu!(driver, cuStreamDestroy_v2(raw));
        }
        driver.assert_clean();
    }
}

#[test]
fn handles_that_cannot_work_are_refused() {
    let driver = StandIn::load();
    {
        let (first, second) = (device(0), device(1));
        let host = Device::new(Host::new(0)).unwrap();
        let foreign = second.create_stream().unwrap();
        for (device, stream, reason) in [
            (&first, without_provenance_mut(2), "per-thread"),
            (&first, foreign.cuda_stream().unwrap(), "another context"),
            (&host, null_mut(), "not a CUDA device"),
        ] {
            let error = adopt(device, stream).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(reason), "{error}");
        }
        // SAFETY: a null context is refused.
        assert!(unsafe { Cuda::adopt(null_mut()) }.is_err());
        adopt(&first, null_mut()).unwrap().synchronize().unwrap();
    }
    driver.assert_clean();
}

#[test]
fn a_kernel_argument_is_the_bytes_of_the_pointer() {
    let _driver = StandIn::load();
    let pool = Policy::BFC.pool(&device(0)).unwrap();
    let [_first, second] = [100, 100].map(|size| pool.allocate(size).unwrap());
    // SAFETY: both types are eight plain bytes, which is what a launch reads.
    let bytes = unsafe { std::mem::transmute::<KernelArg, u64>(KernelArg::new(&second).unwrap()) };
    assert_eq!(Some(bytes), second.device_address());
    let host = Policy::BFC
        .pool(&Device::new(Host::new(0)).unwrap())
        .unwrap();
    assert!(KernelArg::new(&host.allocate(100).unwrap()).is_err());
}

#[test]
fn synchronizing_waits_for_a_stream_that_was_never_adopted() {
    let driver = StandIn::load();
    let (device, mut address) = (device(0), 0u64);
    cu!(driver, cuCtxSetCurrent(context_of(&device)));
    cu!(driver, cuMemAlloc_v2(&raw mut address, 256usize));
    cu!(
        driver,
        cuMemsetD8Async(address, 1u8, 256usize, create_stream(&driver))
    );
    device.executor::<Cuda>().unwrap().synchronize().unwrap();
    // It would be a violation while the fill was queued.
    cu!(driver, cuMemFree_v2(address));
}
