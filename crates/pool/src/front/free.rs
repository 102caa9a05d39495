//! A buffer's way back to its pool.

use super::guards;
use super::observer::Event;
use super::shared::{Remarks, Shared, Source};
use crate::arena::{Arena, Contents};
use crate::arenas::parts_of;
use std::time::Duration;
use stowage_core::internal::{Notes, Owner};
use stowage_core::{Block, Result, StreamId};

impl Owner for Shared {
    /// The fast path: one hold of an arena's lock.
    unsafe fn take_back(this: *const Self, block: &Block, notes: Option<Box<Notes>>) -> Result<()> {
        // SAFETY: the buffer keeps the pool alive until its free has ended.
        let pool = unsafe { &*this };
        if notes.is_some() || pool.fast_arenas().is_none() {
            // SAFETY: the caller's promise.
            return unsafe { end_free(this, block, free_slow(pool, block, notes)) };
        }
        // It is `None`, which the compiler would otherwise look at again.
        std::mem::forget(notes);
        let (arena, node) = (pool.arena_of(block), parts_of(block.token()).1);
        let mut guard = arena.contents.lock();
        let contents = &mut *guard;
        let label = contents.heap.ranges.replace_label(node, 0);
        begin_free(arena, contents, label, block.size());
        contents.heap.put(node, block.stream());
        if contents.keep_alive.is_none() && pool.is_surely_within_max_idle() {
            arena.counts.end_free();
            return Ok(());
        }
        drop(guard);
        // SAFETY: the free has begun.
        unsafe { end_free(this, block, Ok(())) }
    }

    fn note_use(&self, id: u64, stream: StreamId) {
        self.observe(|| Event::Use { id, stream });
    }
}

#[inline(always)]
fn begin_free(arena: &Arena, contents: &mut Contents, label: u32, size: u64) {
    arena.counts.begin_free(size);
    if label != 0 {
        contents.names.remove(label, size);
    }
}

/// Keeps `max_idle`, and ends the pool if it has no handle left and this was its last buffer.
///
/// # Safety
/// The block's free has begun, and nothing of the pool is used afterwards.
#[inline(never)]
unsafe fn end_free(pool: *const Shared, block: &Block, freed: Result<()>) -> Result<()> {
    // SAFETY: the pool is alive until the free has been counted.
    let pool = unsafe { &*pool };
    let (result, arena) = (freed.and(pool.keep_max_idle()), pool.arena_of(block));
    let mut contents = arena.contents.lock();
    arena.counts.end_free();
    let keep_alive = contents.keep_alive.take_if(|_| !arena.counts.has_buffers());
    drop(contents);
    drop(keep_alive);
    result
}

/// # Safety
/// As for [`Owner::take_back`].
#[cold]
unsafe fn free_slow(pool: &Shared, block: &Block, notes: Option<Box<Notes>>) -> Result<()> {
    pool.notice_fork();
    // SAFETY: the block is still live.
    let (id, stream) = (
        unsafe { block.region() }.id + block.offset(),
        block.stream(),
    );
    pool.observe(|| Event::Free { id, stream });
    let Remarks {
        mut label,
        guard,
        is_guarded,
    } = match pool.source {
        Source::Arenas(_) => Remarks::default(),
        Source::Other(..) => pool.remarks.lock().remove(&id).unwrap_or_default(),
    };
    let name = {
        let arena = pool.arena_of(block);
        let contents = &mut *arena.contents.lock();
        if matches!(pool.source, Source::Arenas(_)) {
            label = (contents.heap.ranges).replace_label(parts_of(block.token()).1, 0);
        }
        begin_free(arena, contents, label, block.size());
        (contents.names.text(label).filter(|_| is_guarded)).map(String::from)
    };
    let streams = notes.map_or(Vec::new(), |notes| notes.uses.into_inner());
    let outer = block.with_range(block.offset() - guard, block.size() + 2 * guard);
    let checked = match is_guarded {
        true => guards::check(&pool.supply, &outer, guard, &streams, name.as_deref()),
        false => Ok(()),
    };
    if streams.is_empty() && pool.frees_at_once {
        // SAFETY: no stream but its own has work on it, and the allocator accepts that.
        return checked.and(unsafe { pool.allocator().deallocate(outer) });
    }
    let timelines = &pool.account().core().timelines;
    let mut marks: Vec<_> = streams.into_iter().map(|id| timelines.mark(id)).collect();
    if timelines.tracks_all_work() {
        // An engine's own allocator records these now too. Later, a stream may be blocked or gone.
        (marks.iter()).for_each(|&mark| _ = timelines.all_pass(&[mark], Duration::ZERO));
    }
    marks.extend((!pool.frees_at_once).then(|| pool.supply.mark(stream)));
    pool.deferred.push(outer, marks);
    checked
}
