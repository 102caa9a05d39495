//! Buffers that wgpu allocates: mappable ones, and all on a backend other than Vulkan.

use crate::{MIB, Rig, storage, validated};
use stowage_core::{ErrorKind, Space};
use stowage_pool::{Policy, Pool, Request};
use stowage_wgpu::WgpuPool;
use wgpu::{BufferDescriptor, BufferUsages as Usages};

#[test]
fn a_pinned_pool_gives_mappable_buffers_within_the_pinned_limit() {
    validated(|rig| {
        rig.device.set_limit(Space::Pinned, Some(MIB)).unwrap();
        let pinned = Pool::builder(&rig.device)
            .space(Space::Pinned)
            .build(Policy::DIRECT);
        let pinned = WgpuPool::new(&pinned.unwrap()).unwrap();
        let upload = BufferDescriptor {
            usage: Usages::MAP_WRITE | Usages::COPY_SRC,
            mapped_at_creation: true,
            ..storage(MIB)
        };
        let target = rig.pool.allocate(&storage(MIB)).unwrap();
        rig.device
            .set_retry_timeout(std::time::Duration::from_secs(30));
        for value in 1..=3 {
            let (staged, data) = (pinned.allocate(&upload).unwrap(), vec![value; MIB as usize]);
            staged
                .get_mapped_range_mut(..)
                .unwrap()
                .copy_from_slice(&data);
            staged.unmap();
            let mut encoder = rig.encoder();
            encoder.copy_buffer_to_buffer(&staged, 0, &target, 0, MIB);
            drop(staged);
            assert_eq!(pinned.pool().held_bytes(), MIB);
            rig.queue.submit([encoder.finish()]);
        }
        assert!(rig.read(&target) == vec![3; MIB as usize]);
        assert_eq!(pinned.pool().held_bytes(), 0);
    });
}

#[test]
fn another_backends_buffers_count_until_wgpu_frees_them() {
    let rig = Rig::on(wgpu::Device::noop(&Default::default()));
    rig.limit(MIB);
    let at_once = || {
        rig.pool
            .allocate_with(&storage(MIB), Request::new(0).retry(false))
    };
    let mut encoder = rig.encoder();
    encoder.clear_buffer(&at_once().unwrap(), 0, None);
    assert_eq!(at_once().unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(encoder);
    drop(at_once().unwrap());

    let usage = Usages::MAP_READ | Usages::STORAGE;
    let refused = rig.pool.allocate(&BufferDescriptor {
        usage,
        ..storage(64)
    });
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(rig.live_bytes(), 0);
}
