//! Queues that really are stalled, with writes pending. OpenCL's and Vulkan's tests share it.

use crate::{Backend, Stall, with_device};
use std::thread::{scope, sleep};
use std::time::Duration;
use stowage_core::{Buffer, Device, ErrorKind, Executor, Space, Stream};
use stowage_pool::{Policy, Request};

const SIZE: u64 = 8 << 20;
/// Long enough for another thread to reach its wait.
const MOMENT: Duration = Duration::from_millis(50);

pub fn stall(stream: &Stream) -> Stall {
    let executor = stream.device().executor::<Backend>().unwrap();
    executor
        .stall(&stream.native::<Backend>().unwrap())
        .unwrap()
}

pub fn holds_only(buffer: &Buffer, stream: &Stream, value: u8) -> bool {
    let mut bytes = vec![!value; buffer.size() as usize];
    buffer.read(stream, 0, &mut bytes).unwrap();
    bytes == vec![value; bytes.len()]
}

fn pending_write(device: &Device, policy: Policy) {
    device.set_limit(Space::Device, Some(2 * SIZE)).unwrap();
    device.set_retry_timeout(Duration::from_secs(30));
    let pool = policy.pool(device).unwrap();
    let [stalled, other] = [(); 2].map(|()| device.create_stream().unwrap());
    let on = |stream| Request::new(SIZE).stream(stream);
    let [mut kept, mut freed] = [(); 2].map(|()| pool.allocate(on(&stalled)).unwrap());

    let stall = stall(&stalled);
    freed.fill(&stalled, 0xAA).unwrap();
    kept.copy_from(&stalled, 0, &freed, 0, SIZE).unwrap();
    drop(freed);
    let refused = pool.allocate(on(&other).retry(false)).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::OutOfMemory);
    assert_eq!(device.usage(Space::Device).held_bytes, 2 * SIZE);

    let new = scope(|scope| {
        let asking = scope.spawn(|| {
            let mut new = pool.allocate(on(&other)).unwrap();
            new.write(&other, 0, &vec![0x55; SIZE as usize]).unwrap();
            new
        });
        sleep(MOMENT);
        assert!(
            !asking.is_finished(),
            "memory with a pending write was handed out"
        );
        drop(stall);
        asking.join().unwrap()
    });
    device.synchronize().unwrap();
    assert!(holds_only(&new, &other, 0x55));
    assert!(holds_only(&kept, &stalled, 0xAA));
}

#[test]
fn bfc_keeps_memory_with_a_pending_write_from_other_streams() {
    with_device(|device| pending_write(device, Policy::BFC));
}

#[test]
fn direct_keeps_memory_with_a_pending_write_from_the_driver() {
    with_device(|device| pending_write(device, Policy::DIRECT));
}

#[test]
fn a_fence_waits_for_no_blocked_transfer_and_outlives_its_stream() {
    with_device(|device| {
        let executor = device.executor::<Backend>().unwrap();
        let pool = Policy::BFC.pool(device).unwrap();
        let stream = device.create_stream().unwrap();
        let on_stream = || pool.allocate(Request::new(4096).stream(&stream)).unwrap();
        let (mut written, mut read) = (on_stream(), on_stream());
        read.fill(&stream, 2).unwrap();
        let fence = || {
            executor
                .record_fence(&stream.native::<Backend>().unwrap())
                .unwrap()
        };
        scope(|scope| {
            let _stall = stall(&stream);
            let upload = scope.spawn(|| written.write(&stream, 0, &[1; 4096]).unwrap());
            let download = scope.spawn(|| assert!(holds_only(&read, &stream, 2)));
            sleep(MOMENT);
            assert!(!executor.wait_fence(&fence(), Duration::ZERO).unwrap());
            assert!(!upload.is_finished() && !download.is_finished());
        });
        assert!(holds_only(&written, &stream, 1));

        let (stall, last) = (stall(&stream), fence());
        drop(stream);
        let _another = device.create_stream().unwrap();
        assert!(
            !executor
                .wait_fence(&last, Duration::from_millis(2))
                .unwrap()
        );
        drop(stall);
        assert!(executor.wait_fence(&last, Duration::MAX).unwrap());
    });
}
