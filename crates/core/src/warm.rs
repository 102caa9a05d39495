//! The path of a request that a built-in pool serves from its cache: one lock, under which the
//! pool's search and the statistics both run. It is shared with `stowage-pool` and is not public API.

use crate::device::RegionCore;
pub use crate::lock::{Guard, Lock};
use crate::{Block, StreamId, Supply};
use std::ptr::NonNull;
use std::sync::Arc;

/// The largest request of any pool. Sums of a few sizes and alignments cannot overflow.
pub const MAX_SIZE: u64 = 1 << 50;

/// A cache that can serve requests of the default alignment with no driver call.
///
/// # Safety
/// As for [`crate::Allocator`] with stream-ordered reuse. Blocks pass freely between the two.
pub unsafe trait Cache: Send + 'static {
    /// Finds a block of 1 to [`MAX_SIZE`] bytes, or declines.
    fn take(&mut self, size: u64, stream: StreamId) -> Option<Block>;

    /// Takes a block back, or declines.
    ///
    /// # Safety
    /// The token and size are those of a live block of the allocator that offered this cache.
    unsafe fn put(&mut self, token: u32, size: u64, stream: StreamId) -> bool;
}

/// What a pool has handed out.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Tally {
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub allocations: u64,
    pub frees: u64,
    /// How many parties need to see every call. The warm path is closed unless it is zero.
    pub detours: u32,
    /// The last handle is gone, and the last buffer will tear the pool down.
    pub orphaned: bool,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, size: u64) {
        self.allocations += 1;
        self.live_bytes += size;
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes);
    }

    #[inline]
    pub fn remove(&mut self, size: u64) {
        self.frees += 1;
        self.live_bytes -= size;
    }

    pub fn live_buffers(&self) -> u64 {
        self.allocations - self.frees
    }
}

/// A cache beside its pool's statistics. The alignment keeps two pools off one cache line.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct Tallied<C: ?Sized> {
    pub(crate) tally: Tally,
    /// The pool's own state.
    pub cache: C,
}

/// Puts a cache under the lock of a warm path.
pub fn share<C: Cache>(cache: C) -> Arc<Lock<Tallied<C>>> {
    Arc::new(Lock::new(Tallied {
        tally: Tally::default(),
        cache,
    }))
}

/// A shared cache with its type erased.
#[derive(Clone)]
pub struct WarmPath {
    pub(crate) state: Arc<Lock<Tallied<dyn Cache>>>,
    /// The address of the ledger of the cache's supply.
    pub(crate) ledger: usize,
    /// The same state, which `take` and `put` know the type of.
    thin: NonNull<()>,
    take: unsafe fn(NonNull<()>, u64, StreamId, &mut u32) -> Place,
    put: unsafe fn(NonNull<()>, u32, u64, StreamId) -> bool,
}

// SAFETY: `thin` points into `state`, which is both.
unsafe impl Send for WarmPath {}
// SAFETY: as above.
unsafe impl Sync for WarmPath {}

/// A region and an offset, which come back in two registers. A whole block would go through
/// memory, where copying it stalls on the stores that made it, for a quarter of the path's time.
type Place = Option<(NonNull<RegionCore>, u64)>;

impl WarmPath {
    /// Offers a cache of memory from `supply` to the pool of that supply.
    pub fn new<C: Cache>(state: &Arc<Lock<Tallied<C>>>, supply: &Supply) -> Self {
        Self {
            ledger: Arc::as_ptr(&supply.ledger).addr(),
            state: state.clone(),
            thin: NonNull::from(&**state).cast(),
            take: take::<C>,
            put: put::<C>,
        }
    }

    /// The same state, behind calls that always decline.
    pub(crate) fn declining(&self) -> Self {
        Self {
            take: |_, _, _, _| None,
            put: |_, _, _, _| false,
            ..self.clone()
        }
    }

    /// The path of an allocator that offers none.
    pub(crate) fn closed(supply: &Supply) -> Self {
        let path = Self::new(&share(NoCache), supply);
        path.state.lock().tally.detours = 1;
        path
    }

    #[inline]
    pub(crate) fn take(&self, size: u64, stream: StreamId) -> Option<Block> {
        let mut token = 0;
        // SAFETY: `new` paired the function with the state's type.
        let (region, offset) = unsafe { (self.take)(self.thin, size, stream, &mut token) }?;
        Some(Block {
            region,
            offset,
            size,
            token,
            stream,
        })
    }

    /// # Safety
    /// The block is live, and of the pool that owns `*this`. That pool may be torn down by another
    /// thread as soon as the block is back, which is why no reference to it is held.
    #[inline]
    pub(crate) unsafe fn put(this: *const Self, block: &Block) -> bool {
        // SAFETY: the live block keeps the pool alive until the function unlocks.
        unsafe {
            let (put, state) = ((*this).put, (*this).thin);
            put(state, block.token(), block.size(), block.stream())
        }
    }
}

unsafe fn take<C: Cache>(
    state: NonNull<()>,
    size: u64,
    stream: StreamId,
    token: &mut u32,
) -> Place {
    // SAFETY: the caller passes a live state of this type.
    let mut state = unsafe { state.cast::<Lock<Tallied<C>>>().as_ref() }.lock();
    if state.tally.detours != 0 {
        return None;
    }
    let block = state.cache.take(size, stream)?;
    state.tally.add(size);
    *token = block.token;
    Some((block.region, block.offset))
}

unsafe fn put<C: Cache>(state: NonNull<()>, token: u32, size: u64, stream: StreamId) -> bool {
    // SAFETY: the caller passes a live state of this type.
    let mut state = unsafe { state.cast::<Lock<Tallied<C>>>().as_ref() }.lock();
    // SAFETY: the caller passes a live block's token.
    if state.tally.detours != 0 || !unsafe { state.cache.put(token, size, stream) } {
        return false;
    }
    state.tally.remove(size);
    true
}

struct NoCache;

// SAFETY: it hands out nothing.
unsafe impl Cache for NoCache {
    fn take(&mut self, _: u64, _: StreamId) -> Option<Block> {
        None
    }

    unsafe fn put(&mut self, _: u32, _: u64, _: StreamId) -> bool {
        false
    }
}

impl std::fmt::Debug for WarmPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WarmPath")
    }
}
