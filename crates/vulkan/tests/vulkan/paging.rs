//! Sparse buffers. Without them on device 0, these run on the driver that has them in CI.

use crate::engine::Engine;
use crate::interop::{adopt_with, bytes};
use crate::stalled::{holds_only, stall};
use crate::{messages_of, open, validated};
use ash::vk::{self, Handle};
use std::ptr::null_mut;
use std::time::{Duration, Instant};
use stowage_conformance::Suite;
use stowage_core::{Cause, Contents, Device, ErrorKind, Space};
use stowage_pool::{Policy, Request};
use stowage_tensor::{DType, Scope, TensorAllocator, TensorDesc};
use stowage_vulkan::{Vulkan, VulkanBufferExt, VulkanBuilder, VulkanStreamExt, ash_0_38};

const MIB: u64 = 1 << 20;

fn pages_here() -> bool {
    crate::sparse_driver::runs_here(Vulkan::new(0).and_then(|vulkan| vulkan.check_paging()))
}

fn paging(test: impl Fn(VulkanBuilder)) {
    if pages_here() {
        validated(&test);
        // Without the layer, the streams wait for the binds, and not the host.
        test(Vulkan::builder());
    }
}

/// For a test that stalls the queue for good, behind which the host would wait under the layer.
fn paging_without_the_layer(test: impl FnOnce(VulkanBuilder)) {
    if pages_here() {
        test(Vulkan::builder());
    }
}

/// The device memory that the driver has given, once it has all that was on its way back.
fn settled_bytes(device: &Device) -> u64 {
    let start = Instant::now();
    while device.usage(Space::Device).overhead_bytes != 0 {
        assert!(start.elapsed() < Duration::from_secs(30), "pieces stay");
        std::thread::sleep(Duration::from_millis(1));
    }
    taken_bytes(device)
}

fn taken_bytes(device: &Device) -> u64 {
    let vulkan = device.executor::<Vulkan>().unwrap();
    vulkan.driver_bytes() - vulkan.staging_bytes()
}

#[test]
fn the_conformance_suite_passes_without_the_layer_too() {
    paging_without_the_layer(crate::conforms);
}

#[test]
fn the_cases_for_pages_and_aliases_are_not_skipped() {
    paging(|builder| {
        for word in ["piece", "alias", "growable", "prefix", "sleep"] {
            let suite = Suite::new(|| builder.clone().build(0)).stall(Vulkan::stall);
            let report = suite.only(word).run();
            report.assert_passed();
            assert_eq!(report.skips().next(), None);
        }
    });
}

#[test]
fn auto_is_paged_only_with_the_features_and_a_queue_that_can_bind() {
    paging(|builder| {
        let owner = builder.clone().build(0).unwrap();
        let (queue, family) = (Engine::new(&owner).queue(), owner.queue_family());
        let adopted = |options| adopt_with(options, &owner, queue);
        let binding_on = |family, queue| adopted(Vulkan::builder().binding_queue(family, queue));
        for (device, cause) in [
            (
                open(builder.paging(false)),
                "`VulkanBuilder::paging` is off",
            ),
            (
                adopted(Vulkan::builder()),
                "without `VulkanBuilder::binding_queue`",
            ),
            (
                binding_on(family, null_mut()),
                "without `VulkanBuilder::binding_queue`",
            ),
            (binding_on(99, queue), "family 99 lacks"),
        ] {
            let why = device.executor::<Vulkan>().unwrap().check_paging();
            assert!(why.unwrap_err().to_string().contains(cause), "{cause}");
            assert_eq!(Policy::AUTO.pool(&device).unwrap().name(), "bfc");
            let refused = Policy::PAGED.pool(&device).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::Unsupported);
        }
        let device = binding_on(family, queue);
        assert_eq!(Policy::PAGED.pool(&device).unwrap().name(), "paged");
        assert_eq!(Policy::AUTO.pool(&device).unwrap().name(), "bfc");
    });
}

#[test]
fn an_engine_that_submits_at_once_finds_its_pages_bound() {
    paging(|builder| {
        let device = open(builder);
        let (engine, stream) = (
            Engine::new(device.executor().unwrap()),
            device.create_stream().unwrap(),
        );
        let pool = Policy::PAGED.pool(&device).unwrap();
        let buffer = pool
            .allocate(Request::new(3 * MIB).stream(&stream))
            .unwrap();
        assert_eq!(buffer.memory::<Vulkan>().unwrap().raw_memory(), 0);
        let commands = engine.record_write(&buffer, 5, true);
        (stream.with_queue(|queue| engine.submit(queue, commands, 1))).unwrap();
        assert!(holds_only(&buffer, &stream, 5));
        drop((buffer, pool));
        assert_eq!(settled_bytes(&device), 0);
    });
}

#[test]
fn an_engine_with_a_timeline_can_wait_for_the_binds_itself() {
    paging(|builder| {
        let device = open(builder);
        let vulkan = device.executor::<Vulkan>().unwrap();
        let (engine, reader) = (Engine::new(vulkan), device.create_stream().unwrap());
        // SAFETY: the engine follows the rules below, and the stream is retired before it goes.
        let (stream, timeline) =
            unsafe { Vulkan::adopt_timeline(&device, engine.timeline.as_raw()) }.unwrap();
        let pool = Policy::PAGED.pool(&device).unwrap();
        let buffer = pool.allocate(Request::new(1024).stream(&stream)).unwrap();
        let (semaphore, value) = vulkan.submit_binds().unwrap();
        let (semaphore, value) = ([vk::Semaphore::from_raw(semaphore)], [value]);
        let binds = vk::SemaphoreWaitInfo::default()
            .semaphores(&semaphore)
            .values(&value);
        // SAFETY: the semaphore is a timeline of this device.
        unsafe { ash_0_38::device(vulkan).wait_semaphores(&binds, u64::MAX) }.unwrap();
        timeline.announce(1);
        engine.submit(engine.queue(), engine.record_write(&buffer, 9, true), 1);
        assert_eq!(bytes(&buffer, &reader), [9; 1024]);
        drop((buffer, pool, stream));
        device.synchronize().unwrap();
        assert_eq!(settled_bytes(&device), 0);
    });
}

/// The layer tracks no access to a sparse buffer. It must go on checking all the others.
#[test]
fn a_hazard_is_still_seen_on_a_queue_that_has_waited_for_binds() {
    if !pages_here() {
        return;
    }
    let Some(messages) = messages_of(|builder| {
        let device = open(builder);
        let (engine, stream) = (
            Engine::new(device.executor().unwrap()),
            device.create_stream().unwrap(),
        );
        let [_paged, plain] = [Policy::PAGED, Policy::BFC]
            .map(|policy| policy.pool(&device).unwrap().allocate(1024).unwrap());
        for value in 1..3 {
            let commands = engine.record_write(&plain, value, false);
            (stream.with_queue(|queue| engine.submit(queue, commands, value.into()))).unwrap();
        }
        stream.synchronize().unwrap();
        drop((_paged, plain));
        settled_bytes(&device);
    }) else {
        return;
    };
    let is_hazard = |text: &String| text.contains("SYNC-HAZARD-WRITE-AFTER-WRITE");
    assert!(messages.iter().any(is_hazard), "{messages:?}");
}

#[test]
fn pages_are_mapped_moved_and_released_while_the_queue_is_stalled() {
    paging_without_the_layer(|builder| {
        let device = open(builder);
        let (pool, stream) = (
            Policy::PAGED.pool(&device).unwrap(),
            device.create_stream().unwrap(),
        );
        let on_stream = |size| pool.allocate(Request::new(size).stream(&stream)).unwrap();
        let other_pool = Policy::PAGED.pool(&device).unwrap();
        drop(other_pool.allocate(4 * MIB).unwrap());

        // A call that waited for a bind would never return.
        let stall = stall(&stream);
        other_pool.trim().unwrap();
        let (mut first, mut kept) = (on_stream(8 * MIB), on_stream(MIB));
        first.fill(&stream, 1).unwrap();
        kept.copy_from(&stream, 0, &first, 0, MIB).unwrap();
        drop(first);
        let mut larger = on_stream(12 * MIB);
        larger.fill(&stream, 2).unwrap();
        assert!(pool.held_bytes() < 14 * MIB, "the idle pieces did not move");
        drop(stall);
        assert!(holds_only(&kept, &stream, 1) && holds_only(&larger, &stream, 2));
        assert_eq!(settled_bytes(&device), pool.held_bytes());
    });
}

#[test]
fn pieces_on_their_way_back_stay_within_the_limit() {
    paging(|builder| {
        let device = open(builder);
        device.set_limit(Space::Device, Some(8 * MIB)).unwrap();
        device.set_retry_timeout(Duration::from_secs(30));
        let [paged, direct] =
            [Policy::PAGED, Policy::DIRECT].map(|policy| policy.pool(&device).unwrap());
        drop(paged.allocate(6 * MIB).unwrap());
        let stream = device.create_stream().unwrap();
        std::thread::scope(|scope| {
            // No unbind is submitted while the engine has the only queue.
            let waiting = stream.with_queue(|_| {
                paged.trim().unwrap();
                let usage = device.usage(Space::Device);
                assert_eq!(
                    taken_bytes(&device),
                    usage.held_bytes + usage.overhead_bytes
                );
                let refused = direct.allocate(Request::new(4 * MIB).retry(false));
                if device.usage(Space::Device).overhead_bytes > 4 * MIB {
                    let cause = refused.unwrap_err().out_of_memory().unwrap().cause;
                    assert_eq!(cause, Cause::PendingStreams);
                }
                scope.spawn(|| (direct.allocate(4 * MIB).unwrap(), taken_bytes(&device)))
            });
            let (_buffer, taken) = waiting.unwrap().join().unwrap();
            assert!(taken <= 8 * MIB, "{taken}");
        });
    });
}

#[test]
fn a_sleeping_budget_leaves_nothing_with_the_driver() {
    paging(|builder| {
        let device = open(builder.device_addresses(true));
        let (model, stream) = (
            device.sleepable_budget("model", 64 * MIB).unwrap(),
            device.default_stream().unwrap(),
        );
        let mut cache = Policy::AUTO
            .pool_in(&model)
            .unwrap()
            .growable(32 * MIB)
            .unwrap();
        cache.resize(5 * MIB).unwrap();
        cache.fill_range(&stream, 0, 5 * MIB, 3).unwrap();
        let address = cache.binding().unwrap().device_address().unwrap();
        model.sleep(Contents::Keep).unwrap();
        assert_eq!(
            settled_bytes(&device),
            device.usage(Space::Pinned).held_bytes
        );
        model.wake().unwrap();
        assert_eq!(cache.binding().unwrap().device_address(), Some(address));
        assert!(holds_only(&cache, &stream, 3));
    });
}

#[test]
fn a_pool_that_finds_no_addresses_takes_ordinary_memory() {
    paging(|builder| {
        let device = open(builder);
        let (pool, stream) = (
            Policy::PAGED.pool(&device).unwrap(),
            device.default_stream().unwrap(),
        );
        let addresses = device.info().paging.unwrap().address_space;
        if addresses > 1 << 40 {
            return println!("the device has too many addresses to use them up");
        }
        let quarters = || std::iter::from_fn(|| pool.growable(addresses / 4).ok()).take(5);
        let caches: Vec<_> = quarters().collect();
        assert_eq!(caches.len(), 4);
        let refused = pool.growable(MIB).unwrap_err();
        assert!(
            refused.to_string().contains("sparseAddressSpaceSize"),
            "{refused}"
        );

        let mut buffer = pool.allocate(MIB).unwrap();
        assert_ne!(buffer.memory::<Vulkan>().unwrap().raw_memory(), 0);
        buffer.fill(&stream, 4).unwrap();
        assert!(holds_only(&buffer, &stream, 4));
        drop((caches, buffer));
        let start = Instant::now();
        while pool.growable(addresses / 2).is_err() {
            assert!(start.elapsed() < Duration::from_secs(30), "addresses stay");
        }
        pool.trim().unwrap();
        assert_eq!(pool.held_bytes(), 0);
    });
}

#[test]
fn textures_get_ordinary_memory_and_a_view_of_pages_says_how_to() {
    paging(|builder| {
        let device = open(builder);
        let tensors = TensorAllocator::new(&Policy::PAGED.pool(&device).unwrap());
        let desc = |scope| TensorDesc::new(&[8, 64, 4], DType::F32, scope).unwrap();
        let (flat, texture) = (desc(Scope::Global), desc(Scope::Texture));
        assert!(tensors.allocate(&texture).unwrap().image().is_some());
        let refused = tensors.allocate(&flat).unwrap().view(&texture).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Unsupported);
        assert!(refused.to_string().contains("for_textures"), "{refused}");
        let request = Request::new(0).for_textures(true);
        let view = tensors
            .allocate_with(&flat, request)
            .unwrap()
            .view(&texture);
        assert!(view.unwrap().image().is_some());
    });
}

#[test]
fn an_engine_can_destroy_its_device_once_stowages_is_closed() {
    paging(|builder| {
        let owner = builder.build(0).unwrap();
        let queue = Engine::new(&owner).queue();
        let options = Vulkan::builder().binding_queue(owner.queue_family(), queue);
        let device = adopt_with(options, &owner, queue);
        let stream = device.create_stream().unwrap();
        let pool = Policy::PAGED.pool(&device).unwrap();
        let mut cache = pool.growable(Request::new(MIB).stream(&stream)).unwrap();
        cache.resize(MIB).unwrap();
        cache.fill_range(&stream, 0, MIB, 1).unwrap();
        let stall = stall(&stream);
        drop((cache, pool, stream, stall));
        // The layer reports whatever is left when the owner goes.
        device.close().unwrap();
    });
}
