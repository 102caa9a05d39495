//! What paging queues, which the validation layer does not follow, and devices with low limits.

use super::open;
use super::quirks::{FAILING_BINDS, QUEUED, Queued, WAITS};
use crate::{Vulkan, VulkanBufferExt, VulkanStreamExt};
use stowage_core::{Device, ErrorKind, Space};
use stowage_pool::{Policy, Request};

const MIB: u64 = 1 << 20;

fn open_paging(adjust: impl FnOnce(&mut Vulkan)) -> Option<Device> {
    let paging = Vulkan::new(0).and_then(|vulkan| vulkan.check_paging());
    super::sparse_driver::runs_here(paging).then(|| open(Vulkan::builder(), adjust))?
}

#[test]
fn binds_go_in_one_batch_that_each_stream_waits_for_and_the_host_does_not() {
    let Some(device) = open_paging(|_| {}) else {
        return;
    };
    let binder = device.executor::<Vulkan>().unwrap().context.binder();
    let binds = binder.unwrap().timeline;
    let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
    let pool = Policy::PAGED.pool(&device).unwrap();
    let mut cache = pool
        .growable(Request::new(256 * MIB).stream(&first))
        .unwrap();
    let (page, waits) = (cache.page_size(), WAITS.get());
    (1..=5).for_each(|pages| cache.resize(pages * page).unwrap());
    assert_eq!(QUEUED.take(), []);

    (0..2).for_each(|_| cache.fill_range(&first, 0, 5 * page, 1).unwrap());
    (0..2).for_each(|_| second.with_queue(drop).unwrap());
    cache.resize(7 * page).unwrap();
    second.with_queue(drop).unwrap();
    let behind = |value| Queued::Commands(vec![(binds, value)]);
    let expected = [
        Queued::Binds(5, [0, 1]),
        behind(1),
        Queued::Commands(Vec::new()),
        behind(1),
        Queued::Binds(2, [1, 2]),
        behind(2),
    ];
    assert_eq!(QUEUED.take(), expected);
    assert_eq!(WAITS.get(), waits);
}

#[test]
fn a_refused_batch_lets_no_work_through_and_is_tried_again() {
    let Some(device) = open_paging(|_| {}) else {
        return;
    };
    let stream = device.default_stream().unwrap();
    let mut buffer = Policy::PAGED.pool(&device).unwrap().allocate(MIB).unwrap();
    FAILING_BINDS.set(true);
    let refusals = [buffer.fill(&stream, 1), stream.with_queue(drop)];
    FAILING_BINDS.set(false);
    assert_eq!(
        refusals.map(|one| one.unwrap_err().kind()),
        [ErrorKind::OutOfMemory; 2]
    );
    assert_eq!(QUEUED.take(), []);
    let mut last = [0];
    buffer.fill(&stream, 2).unwrap();
    buffer.read(&stream, MIB - 1, &mut last).unwrap();
    assert_eq!(last, [2]);
}

#[test]
fn a_pool_takes_several_ranges_where_a_buffer_is_too_small() {
    let Some(device) = open_paging(|vulkan| vulkan.source.heaps.largest_buffer = 32 * MIB) else {
        return;
    };
    let pool = Policy::PAGED.pool(&device).unwrap();
    let buffers = [(); 3].map(|()| pool.allocate(24 * MIB).unwrap());
    let raw = buffers
        .each_ref()
        .map(|buffer| buffer.binding().unwrap().raw_buffer());
    assert!(raw[0] != raw[1] && raw[1] != raw[2]);
    assert!((buffers.iter()).all(|one| one.memory::<Vulkan>().unwrap().reserved.is_some()));
    let refused = pool.growable(64 * MIB).unwrap_err();
    assert!(refused.to_string().contains("at most 32"), "{refused}");
}

#[test]
fn the_count_of_allocations_is_never_passed() {
    // The staging memory has one.
    let Some(device) = open_paging(|vulkan| vulkan.source.heaps.most_allocations = 5) else {
        return;
    };
    let pool = Policy::PAGED.pool(&device).unwrap();
    let mut cache = pool.growable(Request::new(256 * MIB).retry(false)).unwrap();
    let page = cache.page_size();
    cache.resize(4 * page).unwrap();
    let refused = cache.resize(5 * page).unwrap_err();
    assert!(
        refused.to_string().contains("no more than 5 allocations"),
        "{refused}"
    );
    assert_eq!(device.usage(Space::Device).held_bytes, 4 * page);
}
