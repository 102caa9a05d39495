//! The executor's virtual memory.

use crate::check::{Check, NO_DATA, need, noise, same_bytes};
use crate::rig::Backend;
use crate::stall::UNTIL_DROPPED;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;
use stowage_core::{Executor, Piece, VirtualMemory};

const PAGES: u64 = 8;

/// A reservation of [`PAGES`] pages. On a device with no contents, only the calls are checked.
struct Reserved<'a, E: Executor> {
    executor: &'a E,
    calls: &'a dyn VirtualMemory<E>,
    memory: E::Memory,
    stream: E::Stream,
    page: u64,
    /// By their first pages.
    pieces: RefCell<BTreeMap<u64, Rc<Piece>>>,
}

impl<'a, E: Executor> Reserved<'a, E> {
    fn new(backend: &'a Backend<E>) -> Check<Self> {
        let executor = &*backend.executor;
        let ability = executor.virtual_memory().zip(executor.info().paging);
        let (calls, paging) = need(ability, "the device has no virtual memory")?;
        let (page, preferred) = (paging.page_size, paging.preferred_page_size);
        let memory = calls.reserve((PAGES * page).next_multiple_of(preferred))?;
        let address = executor.device_address(&memory).unwrap_or(0);
        let due = match preferred > page {
            true => preferred,
            false => executor.info().region_alignment,
        };
        ensure!(
            address.is_multiple_of(due),
            "the reservation at {address:#x} is not aligned to {due}"
        );
        let stream = executor.create_stream()?;
        Ok(Self {
            executor,
            calls,
            memory,
            stream,
            page,
            pieces: RefCell::default(),
        })
    }

    fn with_aliasing(backend: &'a Backend<E>) -> Check<Self> {
        let paging = backend.executor.info().paging;
        need(
            paging.filter(|paging| paging.aliasing),
            "the device cannot map a piece twice",
        )?;
        Self::new(backend)
    }

    fn at(&self, page: u64) -> (&E::Memory, u64) {
        (&self.memory, page * self.page)
    }

    fn create(&self, pages: u64) -> Check<Rc<Piece>> {
        Ok(Rc::new(self.calls.create(pages * self.page)?))
    }

    /// # Safety
    /// As for [`VirtualMemory::map`].
    unsafe fn map(&self, pieces: &[&Rc<Piece>], mut first: u64) -> Check {
        let raw: Vec<&Piece> = pieces.iter().map(|piece| &***piece).collect();
        // SAFETY: the caller's promise.
        unsafe { self.calls.map(&raw, self.at(first)) }?;
        for &piece in pieces {
            self.pieces.borrow_mut().insert(first, piece.clone());
            first += piece.size() / self.page;
        }
        Ok(())
    }

    /// Also destroys the piece, if nothing else has it.
    ///
    /// # Safety
    /// No work will touch the piece at page `first` any more.
    unsafe fn unmap(&self, first: u64) -> Check {
        let piece = need(self.pieces.borrow_mut().remove(&first), "no piece is there")?;
        // SAFETY: the caller's promise, and each mapping has a reference.
        unsafe {
            self.calls.unmap(&piece, self.at(first))?;
            Ok(Rc::into_inner(piece).map_or(Ok(()), |piece| self.calls.destroy(piece))?)
        }
    }

    /// # Safety
    /// No work will touch the reservation any more.
    unsafe fn free(self) -> Check {
        let firsts: Vec<_> = self.pieces.borrow().keys().copied().collect();
        // SAFETY: the caller's promise.
        unsafe {
            firsts.into_iter().try_for_each(|first| self.unmap(first))?;
            Ok(self.executor.free(self.memory)?)
        }
    }

    fn piece_at(&self, first: u64) -> Rc<Piece> {
        self.pieces.borrow()[&first].clone()
    }

    /// Writes noise to some pages, and waits.
    ///
    /// # Safety
    /// They are mapped.
    unsafe fn write(&self, first: u64, count: u64) -> Check {
        // SAFETY: the caller's promise.
        unsafe { self.write_noise(first, count, first) }
    }

    /// # Safety
    /// As for [`write`](Self::write).
    unsafe fn write_noise(&self, first: u64, count: u64, seed: u64) -> Check {
        if let Some(data) = self.executor.transfers() {
            let bytes = noise(seed, count * self.page);
            // SAFETY: the caller's promise.
            unsafe { data.upload(&self.stream, (&self.memory, first * self.page), &bytes) }?;
        }
        self.finish()
    }

    fn finish(&self) -> Check {
        let fence = self.executor.record_fence(&self.stream)?;
        while !self.executor.wait_fence(&fence, Duration::from_secs(1))? {}
        Ok(())
    }

    /// Checks what the same [`write`](Self::write) left.
    ///
    /// # Safety
    /// As for that.
    unsafe fn check(&self, first: u64, count: u64) -> Check {
        // SAFETY: the caller's promise.
        unsafe { self.holds(first, &noise(first, count * self.page)) }
    }

    /// # Safety
    /// The bytes from page `first` are mapped.
    unsafe fn holds(&self, first: u64, expected: &[u8]) -> Check {
        let Some(data) = self.executor.transfers() else {
            return Ok(());
        };
        let mut found = vec![0; expected.len()];
        // SAFETY: the caller's promise.
        unsafe { data.download(&self.stream, (&self.memory, first * self.page), &mut found) }?;
        same_bytes(&found, expected, &format!("from page {first}"))
    }
}

pub fn mapped_pieces_act_as_one_range<E: Executor>(backend: &Backend<E>) -> Check {
    let range = Reserved::new(backend)?;
    // SAFETY: the pieces are apart and in bounds, and each write is waited for.
    unsafe {
        range.map(&[&range.create(2)?, &range.create(1)?], 2)?;
        range.map(&[&range.create(1)?], 1)?;
        range.write(1, 4)?;
        range.check(1, 4)?;
        range.write(1, 1)?;
        range.write(4, 1)?;
        range.unmap(2)?;
        range.map(&[&range.create(1)?], 3)?;
        range.write(3, 1)?;
        for first in [1, 3, 4] {
            range.check(first, 1)?;
        }
        range.free()
    }
}

pub fn a_moved_piece_leaves_its_neighbours_alone<E: Executor>(backend: &Backend<E>) -> Check {
    let range = Reserved::new(backend)?;
    // SAFETY: the pieces are apart and in bounds, and each write is waited for.
    unsafe {
        for (first, count) in [(0, 1), (1, 2), (3, 1), (7, 1)] {
            range.map(&[&range.create(count)?], first)?;
            range.write(first, count)?;
        }
        range.map(&[&range.piece_at(1)], 5)?;
        range.unmap(1)?;
        range.map(&[&range.create(2)?], 1)?;
        range.write(5, 2)?;
        range.write(1, 2)?;
        for (first, count) in [(0, 1), (1, 2), (3, 1), (5, 2), (7, 1)] {
            range.check(first, count)?;
        }
        range.free()
    }
}

pub fn an_aliased_piece_is_one_memory_until_its_last_range_goes<E: Executor>(
    backend: &Backend<E>,
) -> Check {
    let (home, other) = (Reserved::with_aliasing(backend)?, Reserved::new(backend)?);
    let size = 2 * home.page;
    // SAFETY: the ranges are apart and in bounds, and each write is waited for.
    unsafe {
        home.map(&[&home.create(2)?], 0)?;
        home.write_noise(0, 2, 1)?;
        home.map(&[&home.piece_at(0)], 4)?;
        other.map(&[&home.piece_at(0)], 2)?;
        home.holds(4, &noise(1, size))?;
        other.holds(2, &noise(1, size))?;
        other.write_noise(2, 2, 2)?;
        home.holds(0, &noise(2, size))?;

        // A piece that went back too early may well be the next that the driver gives.
        home.unmap(0)?;
        home.map(&[&home.create(2)?], 0)?;
        home.write_noise(0, 2, 3)?;
        home.holds(4, &noise(2, size))?;
        home.free()?;
        other.map(&[&other.create(2)?], 0)?;
        other.write_noise(0, 2, 4)?;
        other.holds(2, &noise(2, size))?;
        other.free()
    }
}

pub fn an_alias_waits_for_no_work_and_sees_its_streams_writes<E: Executor>(
    backend: &Backend<E>,
) -> Check {
    let range = Reserved::with_aliasing(backend)?;
    let page = range.page;
    // SAFETY: the ranges are apart and in bounds, and all the work is on one stream. It has finished
    // when the reservation is freed.
    unsafe {
        let checked = (|| {
            let data = need(range.executor.transfers(), NO_DATA)?;
            range.map(&[&range.create(1)?], 0)?;
            range.write(0, 1)?;
            let stall = backend.stall(&range.stream, UNTIL_DROPPED)?;
            data.fill(&range.stream, range.at(0), page, 1)?;
            range.map(&[&range.piece_at(0)], 3)?;
            ensure!(!stall.has_ended(), "an alias waited for a stalled stream");
            drop(stall);
            data.fill(&range.stream, range.at(3), page / 2, 2)?;
            let halves = [2, 1].map(|value| vec![value; page as usize / 2]);
            range.holds(3, &halves.concat())
        })();
        range.finish()?;
        range.free()?;
        checked
    }
}
