//! A free that the warm path declined.

use super::{Event, Shared};
use crate::buffer::Notes;
use crate::warm::WarmPath;
use crate::{Block, Result, StreamId};
use std::sync::Arc;
use std::time::Duration;

impl Shared {
    /// Frees a block that the warm path did not take.
    ///
    /// # Safety
    /// `this` is from `Arc::as_ptr`, and the block is one of its live ones, not used again.
    #[cold]
    pub unsafe fn free(this: *const Self, block: Block, notes: Option<Box<Notes>>) -> Result<()> {
        // SAFETY: the live block keeps the pool alive until it is put back, and the count does after.
        let pool = unsafe {
            (*this).observe(|| Event::Free {
                id: block.id(),
                stream: block.stream,
            });
            if let Some(warm) = (*this).observed.as_ref().map(std::ptr::from_ref)
                && notes.is_none()
                && WarmPath::put(warm, &block)
            {
                return Ok(());
            }
            Arc::increment_strong_count(this);
            Arc::from_raw(this)
        };
        let live_bytes = {
            let tally = &mut pool.warm.state.lock().tally;
            tally.live_bytes -= block.size();
            tally.live_bytes
        };
        // SAFETY: the caller's promise.
        let mut result = unsafe { pool.give_back(block, notes.as_deref()) };
        // Only now does it stop counting as a buffer: teardown waits for what it finds given back.
        let last = {
            let tally = &mut pool.warm.state.lock().tally;
            tally.frees += 1;
            tally.orphaned && tally.live_buffers() == 0
        };
        pool.supply.device.0.progress.note();
        if let Some(target) = pool.max_idle.map(|idle| live_bytes.saturating_add(idle))
            && pool.supply.held_bytes() > target
        {
            result = result.and(pool.trim(target, Duration::ZERO));
        }
        if last {
            // SAFETY: only one free can be the last of an orphaned pool.
            unsafe { pool.tear_down() };
        }
        result
    }

    unsafe fn give_back(&self, block: Block, notes: Option<&Notes>) -> Result<()> {
        let mut streams = notes.map_or(Vec::new(), |notes| notes.uses.lock().clone());
        let guard = notes.map_or(0, |notes| notes.guard);
        let outer = block.with_range(block.offset() - guard, block.size() + 2 * guard);
        // SAFETY: the block is still live.
        let name = notes
            .filter(|notes| notes.named)
            .and_then(|_| self.names.remove(unsafe { outer.id() }));
        let checked = match notes {
            Some(notes) if notes.guarded => {
                self.check_guards(&outer, guard, &streams, name.as_deref())
            }
            _ => Ok(()),
        };
        if !self.orders_streams && block.stream != StreamId::NONE {
            streams.push(block.stream);
        }
        if streams.is_empty() {
            // SAFETY: no stream but its own has work on it, and the allocator accepts that.
            return checked.and(unsafe { self.allocator.deallocate(outer) });
        }
        self.deferred.push(
            outer,
            streams
                .into_iter()
                .map(|stream| self.supply.mark(stream))
                .collect(),
        );
        checked
    }
}
