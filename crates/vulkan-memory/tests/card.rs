//! A pretended discrete card, which has what lavapipe lacks: several heaps, memory that is not
//! coherent, a coarse granularity, and resources that need memory of their own.

use ash::vk::{self, Handle, MemoryPropertyFlags as Flags};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use stowage::{ErrorKind, Space};
use stowage_vulkan_memory::{Allocator, Handles, Request};

const MIB: u64 = 1 << 20;
const GRANULARITY: u64 = 64 << 10;
const HEAPS: [u64; 3] = [256 * MIB, 256 * MIB, 8 * MIB];
/// A resource's handle is its size. One of this size needs memory of its own.
const DEDICATED: u64 = 12345;

#[derive(Default)]
struct Card {
    /// By handle: the size, the type, and whether it is dedicated.
    memory: BTreeMap<u64, (u64, u32, bool)>,
    made: u64,
    flushed: Vec<(u64, u64)>,
}

thread_local!(static CARD: RefCell<Card> = RefCell::default());

extern "system" fn devices(_: u64, count: &mut u32, all: Option<&mut u64>) -> i32 {
    *count = 1;
    all.into_iter().for_each(|first| *first = 1);
    0
}

extern "system" fn properties(_: u64, all: &mut vk::PhysicalDeviceProperties2<'_>) {
    all.properties.limits.buffer_image_granularity = GRANULARITY;
    all.properties.limits.max_memory_allocation_count = 4096;
    // SAFETY: the allocator chains these sizes first.
    let sizes = unsafe {
        &mut *all
            .p_next
            .cast::<vk::PhysicalDeviceMaintenance3Properties<'_>>()
    };
    assert_eq!(
        sizes.s_type,
        vk::PhysicalDeviceMaintenance3Properties::default().s_type
    );
    sizes.max_memory_allocation_size = 1 << 30;
}

extern "system" fn memory_properties(_: u64, all: *mut vk::PhysicalDeviceMemoryProperties) {
    let (local, coherent) = (
        Flags::DEVICE_LOCAL,
        Flags::HOST_VISIBLE | Flags::HOST_COHERENT,
    );
    let cached = Flags::HOST_VISIBLE | Flags::HOST_CACHED;
    let types = [
        (local, 0),
        (coherent, 1),
        (cached, 1),
        (local | coherent, 2),
    ]
    .map(|(property_flags, heap_index)| vk::MemoryType {
        property_flags,
        heap_index,
    });
    let heaps = [0, 1, 2].map(|at| vk::MemoryHeap {
        size: HEAPS[at],
        flags: vk::MemoryHeapFlags::from_raw((at != 1).into()),
    });
    let answer = vk::PhysicalDeviceMemoryProperties::default()
        .memory_types(&types)
        .memory_heaps(&heaps);
    // SAFETY: the caller has room for it.
    unsafe { all.write(answer) };
}

extern "system" fn requirements(
    _: u64,
    info: &vk::BufferMemoryRequirementsInfo2<'_>,
    needs: &mut vk::MemoryRequirements2<'_>,
) {
    let size = info.buffer.as_raw();
    needs.memory_requirements = vk::MemoryRequirements {
        size,
        alignment: 16,
        memory_type_bits: 0b1111,
    };
    // SAFETY: the allocator chains only this.
    let dedication = unsafe { &mut *needs.p_next.cast::<vk::MemoryDedicatedRequirements<'_>>() };
    dedication.requires_dedicated_allocation = (size == DEDICATED).into();
}

extern "system" fn allocate(
    _: u64,
    info: &vk::MemoryAllocateInfo<'_>,
    _: usize,
    memory: *mut u64,
) -> i32 {
    // SAFETY: the allocator always has a chain, and puts a dedication first.
    let first = unsafe { (*info.p_next.cast::<vk::BaseInStructure<'_>>()).s_type };
    let is_dedicated = first == vk::StructureType::MEMORY_DEDICATED_ALLOCATE_INFO;
    CARD.with_borrow_mut(|card| {
        card.made += 1;
        (card.memory).insert(
            card.made,
            (info.allocation_size, info.memory_type_index, is_dedicated),
        );
        // SAFETY: the caller has room for it.
        unsafe { memory.write(card.made) };
    });
    0
}

extern "system" fn free(_: u64, memory: u64, _: usize) {
    CARD.with_borrow_mut(|card| card.memory.remove(&memory).unwrap());
}

extern "system" fn bind(_: u64, size: u64, memory: u64, offset: u64) -> i32 {
    assert!(offset + size <= CARD.with_borrow(|card| card.memory[&memory].0));
    0
}

extern "system" fn map(_: u64, memory: u64, _: u64, _: u64, _: u32, address: &mut *mut u8) -> i32 {
    *address = vec![0; CARD.with_borrow(|card| card.memory[&memory].0) as usize]
        .leak()
        .as_mut_ptr();
    0
}

extern "system" fn flush(_: u64, _: u32, range: &vk::MappedMemoryRange<'_>) -> i32 {
    CARD.with_borrow_mut(|card| card.flushed.push((range.offset, range.size)));
    0
}

extern "system" fn find(_: u64, name: *const c_char) -> *const c_void {
    // SAFETY: it is a C string.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"vkGetDeviceProcAddr" => find as _,
        b"vkEnumeratePhysicalDevices" => devices as _,
        b"vkGetPhysicalDeviceProperties2" => properties as _,
        b"vkGetPhysicalDeviceMemoryProperties" => memory_properties as _,
        b"vkGetBufferMemoryRequirements2" | b"vkGetImageMemoryRequirements2" => requirements as _,
        b"vkAllocateMemory" => allocate as _,
        b"vkFreeMemory" => free as _,
        b"vkBindBufferMemory" | b"vkBindImageMemory" => bind as _,
        b"vkMapMemory" => map as _,
        b"vkFlushMappedMemoryRanges" => flush as _,
        _ => std::ptr::null(),
    }
}

type Bind<'a> = &'a dyn Fn(u64, Request<'_>) -> stowage::Result<stowage_vulkan_memory::Allocation>;

/// The test gets the allocator, and its calls for buffers and for images.
fn with_card(settings: &str, test: impl FnOnce(&Allocator, Bind<'_>, Bind<'_>)) {
    let one = std::ptr::without_provenance_mut(1);
    let handles = Handles {
        get_instance_proc_addr: find as _,
        instance: one,
        physical_device: one,
        device: one,
        device_addresses: false,
    };
    // SAFETY: the card takes any handle, and runs no work.
    unsafe {
        let allocator = Allocator::adopt(&handles, settings).unwrap();
        test(
            &allocator,
            &|size, request| allocator.bind_buffer(size, request),
            &|size, request| allocator.bind_image(size, request),
        );
        allocator.close().unwrap();
    }
    assert!(CARD.with_borrow(|card| card.memory.is_empty()));
}

#[test]
fn the_limit_covers_every_device_local_type_and_leaves_the_hosts_memory_out() {
    with_card("limit=16MiB", |allocator, buffer, _| {
        let window = Request::new((Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE).as_raw(), 0);
        let staging = buffer(64 * MIB, Request::upload()).unwrap();
        let mapped = buffer(6 * MIB, window.name("window")).unwrap();
        assert_eq!((staging.memory_type(), mapped.memory_type()), (1, 3));
        assert!(allocator.device().usage(Space::Pinned).held_bytes >= 64 * MIB);
        let error = buffer(12 * MIB, Request::device()).unwrap_err();
        assert_eq!(error.out_of_memory().unwrap().holders[0].name, "window");

        drop(mapped);
        let local = buffer(12 * MIB, Request::device()).unwrap();
        assert_eq!(
            CARD.with_borrow(|card| card.memory[&local.raw_memory()].1),
            0
        );
        assert_eq!(local.map().unwrap_err().kind(), ErrorKind::Unsupported);
    });
}

#[test]
fn a_preferred_type_that_has_no_room_gives_way_to_the_next() {
    with_card("", |_, buffer, _| {
        let coherent = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let request = Request::new(coherent.as_raw(), Flags::DEVICE_LOCAL.as_raw());
        let types = [MIB, 32 * MIB].map(|size| buffer(size, request).unwrap().memory_type());
        assert_eq!(types, [3, 1]);
    });
}

#[test]
fn an_image_shares_no_granule_with_a_buffer() {
    with_card("", |_, buffer, image| {
        let pair = |size| [buffer, image].map(|bind| bind(size, Request::device()).unwrap());
        let pairs: Vec<_> = (1..40).map(|step| pair(step * 3000)).collect();
        for [_, image] in &pairs {
            let (start, end) = (
                image.offset() / GRANULARITY,
                (image.offset() + image.size()).div_ceil(GRANULARITY),
            );
            for [buffer, _] in pairs
                .iter()
                .filter(|it| it[0].raw_memory() == image.raw_memory())
            {
                let (first, last) = (buffer.offset(), buffer.offset() + buffer.size() - 1);
                assert!(last / GRANULARITY < start || first / GRANULARITY >= end);
            }
        }
    });
}

#[test]
fn a_resource_that_needs_memory_of_its_own_gets_it_within_the_limit() {
    with_card("limit=20000", |allocator, _, image| {
        let own = image(DEDICATED, Request::device()).unwrap();
        assert_eq!(
            CARD.with_borrow(|card| card.memory[&own.raw_memory()]),
            (DEDICATED, 0, true)
        );
        assert_eq!(
            image(DEDICATED, Request::device()).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        drop(own);
        assert_eq!(allocator.device().usage(Space::Device).held_bytes, 0);
    });
}

#[test]
fn dedicated_memory_of_the_host_counts_against_the_pinned_limit() {
    with_card("pinned_limit=20000", |allocator, buffer, _| {
        let held = |space| allocator.device().usage(space).held_bytes;
        let of_the_host = Request::upload().memory_types(0b110);
        let own = buffer(DEDICATED, of_the_host).unwrap();
        assert_eq!([Space::Device, Space::Pinned].map(held), [0, DEDICATED]);
        let error = buffer(DEDICATED, of_the_host).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        drop(own);
        assert_eq!(held(Space::Pinned), 0);
    });
}

#[test]
fn only_memory_that_is_not_coherent_is_flushed_and_in_whole_atoms() {
    with_card("", |_, buffer, _| {
        let cached = Request::new(Flags::HOST_CACHED.as_raw(), 0);
        let all = [Request::upload(), cached, cached].map(|request| buffer(300, request).unwrap());
        all.iter().for_each(|memory| memory.flush().unwrap());
        let expected = [&all[1], &all[2]].map(|memory| (memory.offset(), 512));
        assert_eq!(CARD.with_borrow(|card| card.flushed.clone()), expected);
        let starts =
            [&all[1], &all[2]].map(|it| it.map().unwrap().addr().get() as u64 - it.offset());
        assert_eq!(starts[0], starts[1]);
    });
}
