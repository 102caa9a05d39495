//! What an engine's own submissions must do, and what Stowage does with an engine's handles.

use crate::engine::Engine;
use crate::{messages_of, open, validated};
use ash::vk::Handle;
use std::ffi::c_void;
use std::ptr::null_mut;
use stowage_core::{Buffer, Device, ErrorKind, Space, Stream};
use stowage_pool::{Policy, Request};
use stowage_vulkan::{Vulkan, VulkanBufferExt, VulkanBuilder, VulkanStreamExt};

fn adopt(owner: &Vulkan, queue: *mut c_void) -> Device {
    adopt_with(Vulkan::builder(), owner, queue)
}

pub fn adopt_with(options: VulkanBuilder, owner: &Vulkan, queue: *mut c_void) -> Device {
    let (instance, physical) = (owner.raw_instance(), owner.raw_physical_device());
    // SAFETY: the tests keep the owner longer, and use the queue by the rules.
    let executor = unsafe {
        options.adopt(
            instance,
            physical,
            owner.raw_device(),
            owner.queue_family(),
            queue,
        )
    };
    Device::new(executor.unwrap()).unwrap()
}

pub fn bytes(buffer: &Buffer, stream: &Stream) -> [u8; 1024] {
    let mut bytes = [0; 1024];
    buffer.read(stream, 0, &mut bytes).unwrap();
    bytes
}

/// Two submissions of the engine write to the same memory, as two buffers.
fn reuse_on_an_adopted_queue(builder: VulkanBuilder, barrier: bool) -> [u8; 1024] {
    let owner = builder.build(0).unwrap();
    let engine = Engine::new(&owner);
    let device = adopt(&owner, null_mut());
    // SAFETY: the queue is the device's, and is used inside `with_queue`.
    let stream = unsafe { Vulkan::adopt_stream(&device, engine.queue()) }.unwrap();
    let pool = Policy::BFC.pool(&device).unwrap();
    let write = |value: u8| {
        let buffer = pool.allocate(Request::new(1024).stream(&stream)).unwrap();
        let commands = engine.record_write(&buffer, value, barrier);
        stream
            .with_queue(|queue| engine.submit(queue, commands, value.into()))
            .unwrap();
        buffer
    };
    let first = write(1).id();
    let second = write(2);
    assert_eq!(second.id(), first);
    bytes(&second, &stream)
}

#[test]
fn reuse_behind_the_barrier_is_clean() {
    validated(|builder| assert_eq!(reuse_on_an_adopted_queue(builder, true), [2; 1024]));
}

/// This also proves that the layer is on, and follows hazards across submissions.
#[test]
fn reuse_without_the_barrier_is_a_hazard() {
    let Some(messages) = messages_of(|builder| _ = reuse_on_an_adopted_queue(builder, false))
    else {
        return;
    };
    assert!(
        messages
            .iter()
            .any(|text| text.contains("SYNC-HAZARD-WRITE-AFTER-WRITE")),
        "the layer saw no hazard; `.ci/drivers.sh` installs one that does: {messages:?}"
    );
}

#[test]
fn an_announced_value_protects_work_that_is_not_submitted_yet() {
    const SIZE: u64 = 8 << 20;
    for policy in [Policy::BFC, Policy::DIRECT] {
        validated(|builder| {
            let owner = builder.build(0).unwrap();
            let (engine, idle_engine) = (Engine::new(&owner), Engine::new(&owner));
            // With no queue, it cannot submit.
            let device = adopt(&owner, null_mut());
            assert_eq!(
                device.create_stream().unwrap_err().kind(),
                ErrorKind::Unsupported
            );
            device.set_limit(Space::Device, Some(SIZE)).unwrap();
            let [(stream, timeline), (other, _)] = [&engine, &idle_engine].map(|engine| {
                // SAFETY: the engines outlive the device, and follow the rules below.
                unsafe { Vulkan::adopt_timeline(&device, engine.timeline.as_raw()) }.unwrap()
            });
            let pool = policy.pool(&device).unwrap();
            let mut buffer = pool.allocate(Request::new(SIZE).stream(&stream)).unwrap();
            assert_eq!(
                buffer.fill(&stream, 0).unwrap_err().kind(),
                ErrorKind::Unsupported
            );

            let commands = engine.record_write(&buffer, 1, true);
            timeline.announce(5);
            drop(buffer);
            let request = Request::new(SIZE).stream(&other);
            let while_recorded = pool.allocate(request.retry(false)).map(drop);
            engine.submit(engine.queue(), commands, 5);
            assert_eq!(while_recorded.unwrap_err().kind(), ErrorKind::OutOfMemory);
            pool.allocate(Request::new(SIZE).stream(&other)).unwrap();
        });
    }
}

#[test]
fn a_read_on_another_stream_waits_for_the_engines_value() {
    validated(|builder| {
        let owner = builder.build(0).unwrap();
        let engine = Engine::new(&owner);
        let device = adopt(&owner, engine.queue());
        let reader = device.default_stream().unwrap();
        // SAFETY: the engine outlives the device, and follows the rules below.
        let (stream, timeline) =
            unsafe { Vulkan::adopt_timeline(&device, engine.timeline.as_raw()) }.unwrap();
        let pool = Policy::BFC.pool(&device).unwrap();
        let buffer = pool.allocate(Request::new(1024).stream(&stream)).unwrap();
        let commands = engine.record_write(&buffer, 9, true);
        timeline.announce(1);
        std::thread::scope(|scope| {
            let read = scope.spawn(|| bytes(&buffer, &reader));
            std::thread::sleep(std::time::Duration::from_millis(30));
            reader
                .with_queue(|queue| engine.submit(queue, commands, 1))
                .unwrap();
            assert_eq!(read.join().unwrap(), [9; 1024]);
        });
    });
}

#[test]
fn a_request_gives_up_on_work_that_was_announced_and_never_submitted() {
    validated(|builder| {
        let owner = builder.build(0).unwrap();
        let engine = Engine::new(&owner);
        let device = adopt(&owner, engine.queue());
        (device.set_limit(stowage_core::Space::Device, Some(8 << 20))).unwrap();
        // SAFETY: the engine outlives the device, and submits what it announces in the end.
        let (stream, timeline) =
            unsafe { Vulkan::adopt_timeline(&device, engine.timeline.as_raw()) }.unwrap();
        let pool = Policy::BFC.pool(&device).unwrap();
        let kept = pool.allocate(Request::new(1024).stream(&stream)).unwrap();
        let commands = engine.record_write(&kept, 9, true);
        timeline.announce(1);
        drop(
            pool.allocate(Request::new(6 << 20).stream(&stream))
                .unwrap(),
        );
        let refusal = pool.allocate(6 << 20).map(drop);
        let submit = |queue| engine.submit(queue, commands, 1);
        device.default_stream().unwrap().with_queue(submit).unwrap();
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::OutOfMemory);
    });
}

#[test]
fn wrong_handles_are_refused() {
    validated(|builder| {
        let owner = builder.build(0).unwrap();
        let (instance, physical) = (owner.raw_instance(), owner.raw_physical_device());
        for (device, family, cause) in [
            (null_mut(), 0, "null"),
            (owner.raw_device(), 99, "family 99"),
        ] {
            // SAFETY: the handles are null or the owner's.
            let error = unsafe { Vulkan::adopt(instance, physical, device, family, null_mut()) }
                .unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(cause), "{error}");
        }
    });
}

#[test]
fn a_binding_has_a_device_address_only_where_enabled() {
    validated(|builder| {
        for enable in [false, true] {
            let device = open(builder.clone().device_addresses(enable));
            let pool = Policy::BFC.pool(&device).unwrap();
            let buffers = [100, 100].map(|size| pool.allocate(size).unwrap());
            let [first, second] = buffers.each_ref().map(|buffer| buffer.binding().unwrap());
            assert_eq!(
                (first.raw_buffer(), first.range()),
                (second.raw_buffer(), 100)
            );
            assert_eq!(first.device_address().is_some(), enable);
            let start = |binding: stowage_vulkan::Binding| {
                binding.device_address().map(|at| at - binding.offset())
            };
            assert_eq!(start(first), start(second));
            assert_ne!(first.offset(), second.offset());
        }
    });
}

#[test]
fn an_adopted_device_is_reached_through_the_engines_own_loader() {
    use ash::vk;
    use std::sync::{LazyLock, Mutex};
    // SAFETY: it is the system's loader, which the backend has loaded too.
    static SYSTEM: LazyLock<ash::Entry> = LazyLock::new(|| unsafe { ash::Entry::load() }.unwrap());
    static ASKED: Mutex<Vec<std::ffi::CString>> = Mutex::new(Vec::new());
    unsafe extern "system" fn own(
        instance: vk::Instance,
        name: *const std::ffi::c_char,
    ) -> vk::PFN_vkVoidFunction {
        // SAFETY: the caller's own arguments.
        unsafe {
            ASKED
                .lock()
                .unwrap()
                .push(std::ffi::CStr::from_ptr(name).into());
            SYSTEM.get_instance_proc_addr(instance, name)
        }
    }
    validated(|builder| {
        let owner = builder.build(0).unwrap();
        let queue = Engine::new(&owner).queue();
        let device = adopt_with(Vulkan::builder().loader(own as _), &owner, queue);
        let (pool, stream) = (
            Policy::BFC.pool(&device).unwrap(),
            device.default_stream().unwrap(),
        );
        let mut buffer = pool.allocate(1024).unwrap();
        buffer.fill(&stream, 5).unwrap();
        assert_eq!(bytes(&buffer, &stream), [5; 1024]);
        assert!(
            ASKED
                .lock()
                .unwrap()
                .contains(&c"vkGetDeviceProcAddr".into())
        );
    });
}
