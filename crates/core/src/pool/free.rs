//! A buffer's way back to its pool.

use super::allocator::{Allocator, Block};
use super::counters::Counts;
use super::names::Label;
use super::observer::Event;
use super::parent::Parent;
use super::shared::Shared;
use super::{guards, teardown};
use crate::device::{Mark, RegionCore, StreamId, note_returned_part};
use crate::driver::Result;
use crate::sync::{Thread, fence};
use parking_lot::Mutex;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// What few buffers need, kept out of the way of the rest.
#[derive(Default)]
pub(super) struct Notes {
    /// The declared streams besides the buffer's own.
    pub uses: Mutex<Vec<StreamId>>,
    /// Who owns the memory, if the pool did not hand this buffer out.
    pub parent: Option<Arc<dyn Parent>>,
    /// Set once the buffer is read-only.
    pub last_writes: OnceLock<Vec<Mark>>,
    /// The bytes on each side, and whether they hold the pattern.
    guard: u64,
    is_guarded: bool,
}

impl Notes {
    pub fn with_parent(parent: Arc<dyn Parent>) -> Self {
        Self {
            parent: Some(parent),
            ..Self::default()
        }
    }

    pub fn guarded(guard: u64, is_guarded: bool) -> Self {
        Self {
            guard,
            is_guarded,
            ..Self::default()
        }
    }
}

/// The fast path: the calling thread's counters, and one call of the allocator. It is compiled for
/// each allocator, so that the two become one function.
///
/// # Safety
/// `this` is from `Arc::as_ptr`, and its allocator is an `A`. The rest is one of its live buffers,
/// which is not used again.
pub(super) unsafe fn free_to<A: Allocator>(
    this: *const Shared,
    (region, offset): (NonNull<RegionCore>, u64),
    size: u64,
    (token, stream): (u32, StreamId),
    label: Option<NonNull<Label>>,
) -> Result<()> {
    let block = Block {
        region,
        offset,
        size,
        token,
        stream,
    };
    // SAFETY: the buffer keeps the pool alive until its free has ended.
    let pool = unsafe { &*this };
    let Some(counts) = pool.counters.own().filter(|_| pool.is_plain()) else {
        // SAFETY: the caller's promise.
        return unsafe { free_slow(this, block.copy_by_fields(size, stream), label, None) };
    };
    counts.begin_free(size);
    // SAFETY: the caller's promise. No stream but its own has work on the block, and a plain pool's
    // allocator accepts that.
    let freed = unsafe {
        if let Some(label) = label {
            pool.names.remove(label, size);
        }
        pool.allocator_as::<A>().deallocate(block)
    };
    let result = freed.and(pool.keep_max_idle());
    // SAFETY: the free was begun on these counts, and nothing of the pool is used afterwards.
    unsafe { teardown::end_free(this, counts) };
    result
}

/// # Safety
/// As for [`free_to`].
#[cold]
pub(super) unsafe fn free_slow(
    this: *const Shared,
    block: Block,
    label: Option<NonNull<Label>>,
    mut notes: Option<Box<Notes>>,
) -> Result<()> {
    if let Some(notes) = &mut notes
        && let Some(parent) = notes.parent.take()
    {
        let mut streams = std::mem::take(notes.uses.get_mut());
        streams.push(block.stream);
        parent.take_back(block, streams);
        note_returned_part();
        return Ok(());
    }
    Thread::with(|thread| {
        // SAFETY: the buffer keeps the pool alive until its free has ended.
        let pool = unsafe { &*this };
        pool.notice_fork();
        pool.observe(|| Event::Free {
            // SAFETY: the block is still live.
            id: unsafe { block.id() },
            stream: block.stream,
        });
        let counts: &Counts = pool.counters.of(thread);
        counts.begin_free(block.size);
        // SAFETY: the caller's promise.
        let result = unsafe { give_back(pool, block, label, notes) }.and(pool.keep_max_idle());
        // A deferred free has taken no lock of the allocator's, which teardown otherwise relies on.
        fence(SeqCst);
        // SAFETY: the free was begun on these counts, and nothing of the pool is used afterwards.
        unsafe { teardown::end_free(this, counts) };
        result
    })
}

/// # Safety
/// As for [`free_to`].
unsafe fn give_back(
    pool: &Shared,
    block: Block,
    label: Option<NonNull<Label>>,
    notes: Option<Box<Notes>>,
) -> Result<()> {
    let notes = notes.map_or_else(Notes::default, |notes| *notes);
    let (streams, guard) = (notes.uses.into_inner(), notes.guard);
    let outer = block.with_range(block.offset() - guard, block.size() + 2 * guard);
    let mut checked = Ok(());
    if notes.is_guarded {
        // SAFETY: the label is this buffer's until it is removed below.
        let name = label.map(|label| unsafe { label.as_ref().text() });
        checked = guards::check(&pool.supply, &outer, guard, &streams, name);
    }
    if let Some(label) = label {
        // SAFETY: the caller's promise.
        unsafe { pool.names.remove(label, block.size) };
    }
    if streams.is_empty() && pool.frees_at_once {
        // SAFETY: no stream but its own has work on it, and the allocator accepts that.
        return checked.and(unsafe { pool.allocator.deallocate(outer) });
    }
    let timelines = &pool.account().device.0.timelines;
    let mut marks: Vec<_> = streams.into_iter().map(|id| timelines.mark(id)).collect();
    if timelines.tracks_all_work() {
        // An engine's own allocator records these now too. Later, a stream may be blocked or gone.
        (marks.iter()).for_each(|&mark| _ = timelines.all_pass(&[mark], Duration::ZERO));
    }
    marks.extend((!pool.frees_at_once).then(|| pool.supply.mark(block.stream)));
    pool.deferred.push(outer, marks);
    checked
}
