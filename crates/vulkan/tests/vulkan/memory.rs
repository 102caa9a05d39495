//! What is asked of the driver, and what can be done with it.

use crate::{open, validated, with_device};
use ash::vk::{self, Handle};
use stowage_core::Space;
use stowage_pool::{Policy, Pool, Request};
use stowage_vulkan::{Vulkan, ash_0_38};

const MIB: u64 = 1 << 20;

#[test]
fn the_limit_counts_exactly_what_the_driver_was_asked_for() {
    validated(|builder| {
        let device = open(builder);
        let vulkan = device.executor::<Vulkan>().unwrap();
        let asked = || vulkan.driver_bytes() - vulkan.staging_bytes();
        assert!(vulkan.staging_bytes() < 5 * MIB);
        let pinned = device.usage(Space::Pinned);
        assert_eq!(
            pinned.held_bytes + pinned.overhead_bytes,
            vulkan.driver_bytes()
        );
        for policy in [Policy::DIRECT, Policy::BFC] {
            let pool = policy.pool(&device).unwrap();
            let buffers = [1, 4097, MIB, 4 * MIB, 4 * MIB + 1, 70 * MIB].map(|size| {
                let before = asked();
                let buffer = pool.allocate(size).unwrap();
                assert_eq!(asked(), device.usage(Space::Device).held_bytes);
                assert!(policy != Policy::DIRECT || asked() - before < size + 65536);
                buffer
            });
            drop(buffers);
            pool.trim().unwrap();
            assert_eq!(asked(), 0);
        }
    });
}

#[test]
fn images_can_be_bound_inside_small_and_large_regions() {
    validated(|builder| {
        let device = open(builder);
        let raw = ash_0_38::device(device.executor().unwrap());
        let pool = Policy::DIRECT.pool(&device).unwrap();
        let info = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(vk::Format::R8G8B8A8_UNORM)
            .extent(vk::Extent3D::default().width(50).height(50).depth(1))
            .mip_levels(1)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(vk::ImageUsageFlags::STORAGE);
        for size in [MIB, 16 * MIB] {
            let buffer = pool.allocate(size).unwrap();
            let memory = buffer.memory::<Vulkan>().unwrap();
            // SAFETY: the image fits in the second half of the memory, and is never used.
            unsafe {
                let image = raw.create_image(&info, None).unwrap();
                let needs = raw.get_image_memory_requirements(image);
                assert_ne!(needs.memory_type_bits & (1 << memory.memory_type()), 0);
                let memory = vk::DeviceMemory::from_raw(memory.raw_memory());
                raw.bind_image_memory(image, memory, size / 2).unwrap();
                raw.destroy_image(image, None);
            }
        }
    });
}

#[test]
fn a_fill_of_any_offset_and_length_touches_no_other_byte() {
    with_device(|device| {
        let stream = device.default_stream().unwrap();
        let mut buffer = Policy::BFC.pool(device).unwrap().allocate(20).unwrap();
        let (mut expected, mut bytes, mut value) = ([0; 20], [0; 20], 255);
        buffer.fill(&stream, 0).unwrap();
        for (offset, len) in (0..5).flat_map(|offset| (1..12).map(move |len| (offset, len))) {
            buffer
                .fill_range(&stream, offset as u64, len as u64, value)
                .unwrap();
            expected[offset..][..len].fill(value);
            buffer.read(&stream, 0, &mut bytes).unwrap();
            assert_eq!(bytes, expected, "{len} bytes at {offset}");
            value -= 1;
        }
    });
}

#[test]
fn more_threads_than_staging_slots_each_get_their_own_data_back() {
    validated(|builder| {
        let device = open(builder.force_staging(true));
        let pool = Policy::BFC.pool(&device).unwrap();
        let round_trip = |seed: u64| {
            let stream = device.create_stream().unwrap();
            let data: Vec<u8> = (seed..2 * MIB + 77)
                .map(|index| (index % 251) as u8)
                .collect();
            let mut buffer = pool
                .allocate(Request::new(3 * MIB).stream(&stream))
                .unwrap();
            buffer.write(&stream, 3, &data).unwrap();
            let mut bytes = vec![0; data.len()];
            buffer.read(&stream, 3, &mut bytes).unwrap();
            assert!(bytes == data);
        };
        std::thread::scope(|scope| {
            (0..7).for_each(|seed| drop(scope.spawn(move || round_trip(seed))))
        });
    });
}

#[test]
fn only_pinned_memory_has_a_host_slice_and_it_sees_the_devices_writes() {
    with_device(|device| {
        let stream = device.default_stream().unwrap();
        let pinned = Pool::builder(device).space(Space::Pinned);
        let pinned = pinned.build(Policy::BFC).unwrap();
        let mut staged = pinned.allocate(1000).unwrap();
        let mut buffer = Policy::BFC.pool(device).unwrap().allocate(1000).unwrap();
        assert!(buffer.host_address().is_none());
        staged.as_mut_slice().unwrap().fill(3);
        buffer.copy_from(&stream, 0, &staged, 0, 1000).unwrap();
        buffer.fill_range(&stream, 0, 500, 4).unwrap();
        staged.copy_from(&stream, 0, &buffer, 0, 1000).unwrap();
        assert_eq!(
            staged.as_mut_slice().unwrap(),
            [[4; 500], [3; 500]].concat()
        );
    });
}
