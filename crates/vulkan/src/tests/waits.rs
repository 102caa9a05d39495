//! Waits that fail.

use super::open;
use super::quirks::{FAILING_WAITS, FREES, WAITS};
use crate::Vulkan;
use ash::vk;
use stowage_core::{ErrorKind, Space};
use stowage_pool::{Policy, Request};

const NO_MEMORY: vk::Result = vk::Result::ERROR_OUT_OF_HOST_MEMORY;

#[test]
fn only_a_lost_device_is_lost() {
    let Some(device) = open(Vulkan::builder(), |_| {}) else {
        return;
    };
    let pool = Policy::DIRECT.pool(&device).unwrap();
    let stream = device.create_stream().unwrap();
    let allocate = || pool.allocate(Request::new(4096).stream(&stream));
    let mut buffer = allocate().unwrap();
    let vulkan = device.executor::<Vulkan>().unwrap();
    let stall = vulkan.stall(&stream.native::<Vulkan>().unwrap()).unwrap();
    buffer.fill(&stream, 1).unwrap();

    FAILING_WAITS.set(Some((0, NO_MEMORY)));
    let error = buffer.write(&stream, 0, &[2]).unwrap_err();
    drop(buffer);
    let held = device.usage(Space::Device).held_bytes;
    FAILING_WAITS.set(None);
    drop(stall);
    assert_ne!(error.kind(), ErrorKind::DeviceLost, "{error}");
    assert_eq!(held, 4096, "memory was freed under a pending fill");

    let mut buffer = allocate().unwrap();
    buffer.write(&stream, 0, &[2]).unwrap();
    FAILING_WAITS.set(Some((0, vk::Result::ERROR_DEVICE_LOST)));
    let error = buffer.write(&stream, 0, &[2]).unwrap_err();
    FAILING_WAITS.set(None);
    assert_eq!(error.kind(), ErrorKind::DeviceLost);
}

#[test]
fn a_staging_slot_is_not_reused_until_its_copy_is_known_to_have_ended() {
    let Some(device) = open(Vulkan::builder(), |_| {}) else {
        return;
    };
    let vulkan = device.executor::<Vulkan>().unwrap();
    let stream = device.create_stream().unwrap();
    let copy = stream.native::<Vulkan>().unwrap().submit(|_| {}).unwrap();
    FAILING_WAITS.set(Some((0, NO_MEMORY)));
    assert!(vulkan.staging.slot().unwrap().finish(copy).is_err());
    assert!(vulkan.staging.slot().is_err());
    FAILING_WAITS.set(None);
    let before = WAITS.get();
    (0..2).for_each(|_| drop(vulkan.staging.slot().unwrap()));
    assert_eq!(WAITS.get(), before + 1);
}

#[test]
fn a_device_whose_work_may_still_run_keeps_its_memory_when_dropped() {
    for (failure, frees) in [(None, 1), (Some((0, NO_MEMORY)), 0)] {
        let Some(device) = open(Vulkan::builder(), |_| {}) else {
            return;
        };
        device.default_stream().unwrap().synchronize().unwrap();
        FAILING_WAITS.set(failure);
        FREES.set(0);
        drop(device);
        assert_eq!(FREES.get(), frees);
    }
}
