//! When a dropped buffer's memory returns to its pool.

use crate::{MIB, Rig, storage, validated};
use std::time::Duration;
use stowage_core::{ErrorKind, Space};
use stowage_pool::{Policy, Request};
use stowage_wgpu::WgpuPool;
use wgpu::{BufferDescriptor, BufferUsages as Usages};

#[test]
fn reused_memory_is_zeroed_unless_the_caller_asks_otherwise() {
    validated(|rig| {
        let leave_sevens = || {
            let earlier = rig.pool.allocate(&storage(MIB)).unwrap();
            rig.queue.write_buffer(&earlier, 0, &vec![7; MIB as usize]);
            assert!(rig.read(&earlier) == vec![7; MIB as usize]);
        };
        let readable = BufferDescriptor {
            usage: Usages::COPY_SRC,
            ..storage(MIB)
        };
        let first_read = |buffer: stowage_core::Result<_>| rig.read(&buffer.unwrap());
        leave_sevens();
        assert!(first_read(rig.pool.allocate(&readable)) == vec![0; MIB as usize]);
        leave_sevens();
        let long_wait = Request::new(0).timeout(Duration::from_secs(30));
        assert!(first_read(rig.pool.allocate_with(&readable, long_wait)) == vec![0; MIB as usize]);
        leave_sevens();
        let unzeroed = rig.pool.allocate_unzeroed(&readable, Request::new(0));
        assert!(first_read(unzeroed) == vec![7; MIB as usize]);
    });
}

#[test]
fn commands_keep_a_dropped_buffer_until_they_have_been_submitted_and_have_run() {
    validated(|rig| {
        rig.limit(2 * MIB);
        rig.device.set_retry_timeout(Duration::from_secs(30));
        let [source, kept] = [(); 2].map(|()| rig.pool.allocate(&storage(MIB)).unwrap());
        rig.queue.write_buffer(&source, 0, &vec![1; MIB as usize]);
        let mut encoder = rig.encoder();
        encoder.copy_buffer_to_buffer(&source, 0, &kept, 0, MIB);
        drop(source);
        rig.queue.submit([]);
        rig.finish();
        let refused = rig
            .pool
            .allocate_with(&storage(MIB), Request::new(0).retry(false));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::OutOfMemory);

        rig.queue.submit([encoder.finish()]);
        let next = rig.pool.allocate(&storage(MIB)).unwrap();
        rig.queue.write_buffer(&next, 0, &vec![2; MIB as usize]);
        assert!(rig.read(&kept) == vec![1; MIB as usize]);
        assert!(rig.read(&next) == vec![2; MIB as usize]);
    });
}

#[test]
fn a_clone_keeps_the_memory_and_destroy_ends_that() {
    validated(|rig| {
        let clone = rig.pool.allocate(&storage(MIB)).unwrap().clone();
        assert_eq!(rig.live_bytes(), MIB);
        rig.finish();
        clone.destroy();
        assert_eq!(rig.live_bytes(), 0);
    });
}

#[test]
fn everything_can_be_dropped_with_work_in_flight_and_a_buffer_last() {
    for buffer_goes_last in [false, true] {
        let mut dropped = None;
        validated(|rig| {
            let buffer = rig.pool.allocate(&storage(MIB)).unwrap();
            let mut encoder = rig.encoder();
            encoder.clear_buffer(&buffer, 0, None);
            rig.queue.submit([encoder.finish()]);
            dropped = rig.gpu.as_core().as_ref().map(std::sync::Arc::downgrade);
            let last = buffer_goes_last.then_some(buffer);
            let Rig {
                gpu,
                queue,
                device,
                pool,
            } = rig;
            drop((pool, device, gpu, queue, last));
        });
        assert_eq!(dropped.map_or(0, |device| device.strong_count()), 0);
    }
}

#[test]
fn threads_keep_their_own_data_under_one_budget() {
    validated(|rig| {
        rig.device.set_retry_timeout(Duration::from_secs(30));
        let budget = rig.device.budget("model", 4 * MIB).unwrap();
        let pool = WgpuPool::new(&Policy::AUTO.pool_in(&budget).unwrap()).unwrap();
        let work = |value: u8| {
            for round in 1..12 {
                let data = vec![value; round * 40_000];
                let buffer = pool.allocate(&storage(data.len() as u64)).unwrap();
                rig.queue.write_buffer(&buffer, 0, &data);
                assert!(rig.read(&buffer) == data);
            }
        };
        std::thread::scope(|scope| (1..4).for_each(|value| _ = scope.spawn(move || work(value))));
        assert!((1..=4 * MIB).contains(&budget.usage().peak_held_bytes));
        rig.finish();
        pool.pool().trim().unwrap();
        assert_eq!(rig.device.usage(Space::Device).held_bytes, 0);
    });
}
