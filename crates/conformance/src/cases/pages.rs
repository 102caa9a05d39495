//! The executor's virtual memory.

use crate::check::{Check, need, noise, same_bytes};
use crate::rig::Backend;
use std::time::Duration;
use stowage_core::{Executor, VirtualMemory};

const PAGES: u64 = 8;

/// A reservation of [`PAGES`] pages. On a device with no contents, only the calls are checked.
struct Reserved<'a, E: Executor> {
    executor: &'a E,
    calls: &'a dyn VirtualMemory<E>,
    memory: E::Memory,
    stream: E::Stream,
    page: u64,
}

impl<'a, E: Executor> Reserved<'a, E> {
    fn new(backend: &'a Backend<E>) -> Check<Self> {
        let executor = &*backend.executor;
        let ability = executor.virtual_memory().zip(executor.info().paging);
        let (calls, paging) = need(ability, "the device has no virtual memory")?;
        let (page, preferred) = (paging.page_size, paging.preferred_page_size);
        let memory = calls.reserve((PAGES * page).next_multiple_of(preferred))?;
        let address = executor.device_address(&memory).unwrap_or(0);
        ensure!(
            address.is_multiple_of(preferred),
            "the reservation at {address:#x} is not aligned to {preferred}"
        );
        let stream = executor.create_stream()?;
        Ok(Self {
            executor,
            calls,
            memory,
            stream,
            page,
        })
    }

    /// Writes noise to some pages, and waits.
    ///
    /// # Safety
    /// They are mapped.
    unsafe fn write(&self, first: u64, count: u64) -> Check {
        if let Some(data) = self.executor.transfers() {
            let bytes = noise(first, count * self.page);
            // SAFETY: the caller's promise.
            unsafe { data.upload(&self.stream, (&self.memory, first * self.page), &bytes) }?;
        }
        let fence = self.executor.record_fence(&self.stream)?;
        while !self.executor.wait_fence(&fence, Duration::from_secs(1))? {}
        Ok(())
    }

    /// Checks what the same [`write`](Self::write) left.
    ///
    /// # Safety
    /// As for that.
    unsafe fn check(&self, first: u64, count: u64) -> Check {
        let Some(data) = self.executor.transfers() else {
            return Ok(());
        };
        let mut found = vec![0; (count * self.page) as usize];
        // SAFETY: the caller's promise.
        unsafe { data.download(&self.stream, (&self.memory, first * self.page), &mut found) }?;
        let what = format!("{count} pages from page {first}");
        same_bytes(&found, &noise(first, count * self.page), &what)
    }
}

pub fn mapped_pieces_act_as_one_range<E: Executor>(backend: &Backend<E>) -> Check {
    let range = Reserved::new(backend)?;
    let (calls, memory, page) = (range.calls, &range.memory, range.page);
    // SAFETY: the pieces are apart and in bounds, and each write is waited for.
    unsafe {
        calls.map(memory, 2 * page, 2 * page)?;
        calls.map(memory, page, page)?;
        calls.map(memory, 4 * page, page)?;
        range.write(1, 4)?;
        range.check(1, 4)?;
        range.write(1, 1)?;
        range.write(4, 1)?;
        calls.unmap(memory, 2 * page, 2 * page)?;
        calls.map(memory, 3 * page, page)?;
        range.write(3, 1)?;
        for first in [1, 3, 4] {
            range.check(first, 1)?;
        }
        Ok(range.executor.free(range.memory)?)
    }
}

pub fn a_moved_piece_leaves_its_neighbours_alone<E: Executor>(backend: &Backend<E>) -> Check {
    let range = Reserved::new(backend)?;
    let (calls, memory, page) = (range.calls, &range.memory, range.page);
    // SAFETY: the pieces are apart and in bounds, and each write is waited for.
    unsafe {
        for (first, count) in [(0, 1), (1, 2), (3, 1), (7, 1)] {
            calls.map(memory, first * page, count * page)?;
            range.write(first, count)?;
        }
        calls.remap(memory, page, 5 * page, 2 * page)?;
        calls.map(memory, page, 2 * page)?;
        range.write(5, 2)?;
        range.write(1, 2)?;
        for (first, count) in [(0, 1), (1, 2), (3, 1), (5, 2), (7, 1)] {
            range.check(first, count)?;
        }
        calls.unmap(memory, 5 * page, 2 * page)?;
        Ok(range.executor.free(range.memory)?)
    }
}
