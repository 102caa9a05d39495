//! The stand-in itself: the other tests mean something only if it notices what is wrong.

use crate::MIB;
use crate::engine::*;
use std::ptr::null_mut;
use stowage_core::{Executor, VirtualMemory};
use stowage_cuda::Cuda;
use stowage_cuda_stand_in::StandIn;

macro_rules! violates {
    ($driver:expr, $code:literal, $($call:tt)*) => {
        let before = $driver.violations();
        assert_eq!(try_cu!($driver, $($call)*), $code);
        assert_eq!($driver.violations(), before + 1);
    };
}

#[test]
fn misused_memory_is_a_violation() {
    let driver = StandIn::load();
    let (device, mut address) = (device(0), 0u64);
    violates!(driver, 201, cuMemAlloc_v2(&raw mut address, 256usize));
    cu!(driver, cuCtxSetCurrent(context_of(&device)));
    let stream = create_stream(&driver);
    violates!(driver, 1, cuMemAlloc_v2(&raw mut address, 0usize));
    cu!(driver, cuMemAlloc_v2(&raw mut address, 256usize));
    violates!(driver, 1, cuMemsetD8Async(address, 1u8, 257usize, stream));
    cu!(driver, cuMemsetD8Async(address, 1u8, 256usize, stream));
    violates!(driver, 700, cuMemFree_v2(address));
    let mut byte = 0u8;
    cu!(
        driver,
        cuMemcpyAsync(&raw mut byte, address, 1usize, stream)
    );
    assert_eq!(byte, 0, "the work ran before anything waited for it");
    cu!(driver, cuStreamSynchronize(stream));
    assert_eq!(byte, 1);
    cu!(driver, cuMemFree_v2(address));
    violates!(driver, 1, cuMemFree_v2(address));
    cu!(driver, cuStreamDestroy_v2(stream));
    violates!(driver, 400, cuStreamSynchronize(stream));
}

#[test]
fn misused_pages_are_a_violation() {
    let driver = StandIn::load();
    let cuda = Cuda::new(0).unwrap();
    cu!(driver, cuCtxSetCurrent(cuda.raw_context()));
    let (range, size, mut handle) = (cuda.reserve(8 * MIB).unwrap(), 4 * MIB, 0u64);
    let (start, properties) = (
        cuda.device_address(&range).unwrap(),
        [1u32, 0, 1, 0, 0, 0, 0, 0],
    );
    violates!(
        driver,
        1,
        cuMemCreate(&raw mut handle, MIB, &raw const properties, 0u64)
    );
    cu!(
        driver,
        cuMemCreate(&raw mut handle, size, &raw const properties, 0u64)
    );
    for misplaced in [start + MIB, start + 6 * MIB] {
        violates!(driver, 1, cuMemMap(misplaced, size, 0usize, handle, 0u64));
    }
    cu!(driver, cuMemMap(start, size, 0usize, handle, 0u64));
    violates!(
        driver,
        1,
        cuMemMap(start + 2 * MIB, size, 0usize, handle, 0u64)
    );
    violates!(driver, 1, cuMemsetD8Async(start, 1u8, 1usize, 0usize));
    violates!(driver, 1, cuMemUnmap(start, 2 * MIB));
    violates!(driver, 1, cuMemAddressFree(start, 8 * MIB));
    cu!(driver, cuMemRelease(handle));
    assert_eq!(driver.used_bytes(0), size);
    cu!(driver, cuMemUnmap(start, size));
    assert_eq!(driver.used_bytes(0), 0);
}

#[test]
fn illegal_calls_void_a_capture() {
    let driver = StandIn::load();
    let device = device(0);
    cu!(driver, cuCtxSetCurrent(context_of(&device)));
    let (stream, mut address) = (create_stream(&driver), 0u64);
    let (mut event, mut graph): (Handle, Handle) = (null_mut(), null_mut());
    cu!(driver, cuMemAlloc_v2(&raw mut address, 256usize));
    cu!(driver, cuEventCreate(&raw mut event, 0u32));
    cu!(driver, cuStreamBeginCapture_v2(stream, 0u32));
    violates!(driver, 900, cuMemAlloc_v2(&raw mut address, 256usize));
    let mut relaxed = 2u32;
    cu!(driver, cuThreadExchangeStreamCaptureMode(&raw mut relaxed));
    cu!(driver, cuMemAlloc_v2(&raw mut address, 256usize));
    violates!(driver, 900, cuMemFree_v2(address));
    violates!(driver, 900, cuStreamSynchronize(stream));
    violates!(driver, 900, cuStreamGetId(stream, &raw mut address));
    violates!(driver, 906, cuEventRecord(event, 0usize));
    cu!(driver, cuEventRecord(event, stream));
    violates!(driver, 907, cuEventQuery(event));
    assert_eq!(
        try_cu!(driver, cuStreamEndCapture(stream, &raw mut graph)),
        901
    );
}

#[test]
fn another_devices_memory_needs_peer_access_or_a_peer_copy() {
    let driver = StandIn::load();
    let (devices, mut near, mut far) = ([device(0), device(1)], 0u64, 0u64);
    let [own, other] = devices.each_ref().map(context_of);
    cu!(driver, cuCtxSetCurrent(other));
    cu!(driver, cuMemAlloc_v2(&raw mut far, 256usize));
    cu!(driver, cuCtxSetCurrent(own));
    cu!(driver, cuMemAlloc_v2(&raw mut near, 256usize));
    let stream = create_stream(&driver);
    violates!(driver, 1, cuMemcpyAsync(far, near, 256usize, stream));
    cu!(
        driver,
        cuMemcpyPeerAsync(far, other, near, own, 256usize, stream)
    );
    violates!(driver, 700, cuMemFree_v2(near));
    cu!(driver, cuCtxEnablePeerAccess(other, 0u32));
    cu!(driver, cuMemcpyAsync(far, near, 256usize, stream));
}

#[test]
fn a_handle_for_another_process_is_of_a_whole_unpaged_allocation() {
    let driver = StandIn::load();
    let (device, mut address, mut handles) = (device(0), 0u64, [[0u64; 8]; 2]);
    cu!(driver, cuCtxSetCurrent(context_of(&device)));
    cu!(driver, cuMemAlloc_v2(&raw mut address, 4096usize));
    cu!(driver, cuIpcGetMemHandle(&raw mut handles[0], address));
    cu!(
        driver,
        cuIpcGetMemHandle(&raw mut handles[1], address + 512)
    );
    assert_eq!(handles[0], handles[1]);
    let paged = stowage_pool::Policy::PAGED
        .pool(&device)
        .unwrap()
        .allocate(MIB)
        .unwrap();
    violates!(
        driver,
        1,
        cuIpcGetMemHandle(&raw mut handles[0], paged.device_address().unwrap())
    );
}

#[test]
fn a_free_waits_for_a_stalled_stream_and_an_unmap_for_nothing() {
    let driver = StandIn::load();
    let (cuda, mut address) = (Cuda::new(0).unwrap(), 0u64);
    cu!(driver, cuCtxSetCurrent(cuda.raw_context()));
    let (range, stream) = (cuda.reserve(4 * MIB).unwrap(), create_stream(&driver));
    let start = cuda.device_address(&range).unwrap();
    for offset in [0, 2 * MIB] {
        // SAFETY: the two ranges lie apart in the new reservation.
        unsafe { cuda.map(&[&cuda.create(2 * MIB).unwrap()], (&range, offset)) }.unwrap();
    }
    cu!(driver, cuMemAlloc_v2(&raw mut address, 256usize));
    driver.stall(stream, true);
    cu!(driver, cuMemsetD8Async(start, 1u8, 256usize, stream));
    cu!(driver, cuMemUnmap(start + 2 * MIB, 2 * MIB));
    assert_eq!(driver.violations(), 0);
    violates!(driver, 0, cuMemUnmap(start, 2 * MIB));
    std::thread::scope(|scope| {
        let free = scope.spawn(|| {
            cu!(driver, cuCtxSetCurrent(cuda.raw_context()));
            cu!(driver, cuMemFree_v2(address));
        });
        while driver.waiting_frees() == 0 && !free.is_finished() {
            std::thread::yield_now();
        }
        let used = driver.used_bytes(0);
        driver.stall(stream, false);
        assert_eq!(used, 4 * MIB + 256);
    });
    assert_eq!(driver.used_bytes(0), 4 * MIB);
}

#[test]
fn recording_a_contexts_work_voids_its_captures() {
    let (driver, device) = (StandIn::load(), device(0));
    let (mut event, mut graph): (Handle, Handle) = (null_mut(), null_mut());
    cu!(driver, cuCtxSetCurrent(context_of(&device)));
    let stream = create_stream(&driver);
    cu!(driver, cuEventCreate(&raw mut event, 0u32));
    cu!(driver, cuStreamBeginCapture_v2(stream, 2u32));
    violates!(driver, 900, cuCtxRecordEvent(context_of(&device), event));
    assert_eq!(
        try_cu!(driver, cuStreamEndCapture(stream, &raw mut graph)),
        901
    );
}
