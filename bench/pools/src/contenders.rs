//! The allocators that are timed, behind one thread-safe interface.

use std::alloc::{GlobalAlloc, Layout};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;
use stowage::{Buffer, Device, Host, Policy, Pool};

/// The host's alignment, and that of a GPU.
pub const ON_HOST: u64 = 64;
pub const ON_DEVICE: u64 = 256;

/// A benchmark's sizes are known to fit, so a refusal panics.
pub trait Contender: Sync {
    type Handle;
    fn allocate(&self, size: u64) -> Self::Handle;
    fn free(&self, handle: Self::Handle);
    /// The peak of held bytes over that of live bytes, if it counts them.
    fn footprint(&self) -> Option<f64> {
        None
    }
}

pub fn host() -> Device {
    Device::new(Host::new(0)).expect("the host is a valid device")
}

pub fn host_pool(policy: Policy) -> Pool {
    policy.pool(&host()).expect("the host has every pool")
}

impl Contender for Pool {
    type Handle = Buffer;

    #[inline(always)]
    fn allocate(&self, size: u64) -> Buffer {
        Pool::allocate(self, size).expect("there is no limit")
    }

    #[inline(always)]
    fn free(&self, buffer: Buffer) {
        drop(buffer);
    }

    fn footprint(&self) -> Option<f64> {
        let stats = self.stats();
        Some(stats.peak_held_bytes as f64 / stats.peak_live_bytes as f64)
    }
}

/// Counts in units of the alignment, since its sizes have 32 bits.
#[repr(align(128))]
pub struct Offset<const ALIGNMENT: u64 = ON_HOST>(Mutex<offset_allocator::Allocator>);

impl<const ALIGNMENT: u64> Offset<ALIGNMENT> {
    pub fn new(most_live: u32) -> Self {
        Self(Mutex::new(offset_allocator::Allocator::with_max_allocs(
            u32::MAX / 2,
            2 * most_live + 16,
        )))
    }
}

impl<const ALIGNMENT: u64> Contender for Offset<ALIGNMENT> {
    type Handle = offset_allocator::Allocation;

    #[inline(always)]
    fn allocate(&self, size: u64) -> Self::Handle {
        self.0
            .lock()
            .unwrap()
            .allocate(size.div_ceil(ALIGNMENT) as u32)
            .expect("the range is large")
    }

    #[inline(always)]
    fn free(&self, handle: Self::Handle) {
        self.0.lock().unwrap().free(handle);
    }
}

pub struct RangeAlloc<const ALIGNMENT: u64>(Mutex<range_alloc::RangeAllocator<u64>>);

impl<const ALIGNMENT: u64> RangeAlloc<ALIGNMENT> {
    pub fn new() -> Self {
        Self(Mutex::new(range_alloc::RangeAllocator::new(0..1 << 40)))
    }
}

impl<const ALIGNMENT: u64> Contender for RangeAlloc<ALIGNMENT> {
    type Handle = Range<u64>;

    #[inline(always)]
    fn allocate(&self, size: u64) -> Range<u64> {
        self.0
            .lock()
            .unwrap()
            .allocate_range(size.next_multiple_of(ALIGNMENT))
            .expect("the range is large")
    }

    #[inline(always)]
    fn free(&self, range: Range<u64>) {
        self.0.lock().unwrap().free_range(range);
    }
}

pub struct Xalloc<const ALIGNMENT: u64>(Mutex<xalloc::SysTlsf<u64>>);

impl<const ALIGNMENT: u64> Xalloc<ALIGNMENT> {
    pub fn new() -> Self {
        Self(Mutex::new(xalloc::SysTlsf::new(1 << 40)))
    }
}

impl<const ALIGNMENT: u64> Contender for Xalloc<ALIGNMENT> {
    type Handle = (xalloc::SysTlsfRegion, u64);

    #[inline(always)]
    fn allocate(&self, size: u64) -> Self::Handle {
        let size = size.max(1).next_multiple_of(ALIGNMENT);
        self.0
            .lock()
            .unwrap()
            .alloc(size)
            .expect("the range is large")
    }

    #[inline(always)]
    fn free(&self, (region, _): Self::Handle) {
        // SAFETY: it came from this allocator. The checked call is slower.
        unsafe { self.0.lock().unwrap().dealloc_unchecked(region) }
    }
}

pub struct Malloc<A>(pub A);

pub const MIMALLOC: Malloc<mimalloc::MiMalloc> = Malloc(mimalloc::MiMalloc);

impl<A: GlobalAlloc + Sync> Contender for Malloc<A> {
    type Handle = (NonNull<u8>, Layout);

    #[inline(always)]
    fn allocate(&self, size: u64) -> Self::Handle {
        let layout = Layout::from_size_align(size.max(1) as usize, ON_HOST as usize)
            .expect("the size is sane");
        // SAFETY: the size is not zero.
        (
            NonNull::new(unsafe { self.0.alloc(layout) }).expect("the machine has the memory"),
            layout,
        )
    }

    #[inline(always)]
    fn free(&self, (pointer, layout): Self::Handle) {
        // SAFETY: it came from `allocate`, with this layout.
        unsafe { self.0.dealloc(pointer.as_ptr(), layout) }
    }
}
