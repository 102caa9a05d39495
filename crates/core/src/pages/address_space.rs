//! Reserved addresses, backed piece by piece.

use super::mappings::{ChargedPiece, Fate, Mappings};
use super::region::Region;
use crate::device::Account;
use crate::driver::{Error, ErrorKind, MAX_SIZE, Piece, Place, Refusal, Result, Size, Space};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Reserved addresses, of which only the mapped pieces are held and charged. Offsets and sizes
/// are multiples of the device's page size. A call that fails changes nothing, unless it says so.
///
/// A *whole range* is one that [`map`](Self::map) was given, or several such side by side. A call
/// that takes pieces away from their addresses fails as out of memory while
/// [`Supply::may_release`](crate::Supply::may_release) is false.
#[derive(Debug)]
pub struct AddressSpace(Region);

/// The pieces of a region that can sleep. On waking, one is copied while the next is mapped.
const SLEEPABLE_PIECE: u64 = 64 << 20;

impl AddressSpace {
    #[doc(hidden)]
    pub fn reserve(account: &Account, size: u64) -> Result<Self> {
        let (connection, space) = (&account.device.0.connection, account.space);
        let Some(paging) = connection.info.paging.filter(|_| space == Space::Device) else {
            let device = &connection.info;
            let message = format!("the {space} memory of {device} cannot be mapped by page");
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let size = (size.clamp(1, 2 * MAX_SIZE)).next_multiple_of(paging.preferred_page_size);
        match connection.memory_call(|calls| calls.reserve(size)) {
            Ok(memory) => {
                (account.core().reserved_bytes).fetch_add(size, Relaxed);
                let region = Region::new(account, memory, size, Some(Mappings::default()));
                if let Some(sleep_state) = &account.ledger.sleep_state {
                    sleep_state.add_reservation(Arc::downgrade(&region.0) as _);
                }
                Ok(Self(region))
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let message = format!("could not reserve {} of address space: {error}", Size(size));
                Err(Error::refused_by(Refusal::AddressSpace, message))
            }
            Err(error) => Err(error),
        }
    }

    /// A region that is mapped throughout. The size is one that a reservation can have.
    pub(super) fn backed(account: &Account, size: u64) -> Result<Region> {
        account.ledger.check_room(size)?;
        let page = (account.device.info().paging).map_or(0, |paging| paging.page_size);
        let (space, step) = (Self::reserve(account, size)?, SLEEPABLE_PIECE.max(page));
        let range = |offset: u64| (offset, step.min(size - offset));
        let ranges: Vec<_> = (0..size).step_by(step as usize).map(range).collect();
        // SAFETY: the ranges make up the new space.
        unsafe { space.map(&ranges, drop) }.map(|()| space.0)
    }

    /// The whole range, to cut blocks from where it is mapped.
    #[inline]
    pub fn region(&self) -> &Region {
        &self.0
    }

    /// Backs each offset and size, and calls `mapped` with its index. Idle pieces of the device come
    /// first, and then new ones. The limit is charged for all at once, so that
    /// racing requests cannot each get half. If the driver fails, the earlier ranges stay backed.
    ///
    /// # Safety
    /// The ranges lie in the space, apart, and are unmapped.
    pub unsafe fn map(&self, ranges: &[(u64, u64)], mut mapped: impl FnMut(usize)) -> Result<()> {
        let (account, store) = (self.account(), &self.account().device.0.page_store);
        account.device.0.connection.check_alive()?;
        let _awake = account.ledger.stay_awake()?;
        let total: u64 = ranges.iter().map(|&(_, size)| size).sum();
        // SAFETY: they come from the store, and are neither charged nor mapped.
        let put_back = |piece| unsafe { store.put(piece) };
        // An engine sends a buffer to another process as pieces of one size.
        let is_one_piece_each = account.device.tracks_all_work();
        let take = |&(_, size): &(u64, u64)| {
            let mut idle = store.take(size);
            let is_partial = |piece: &mut Piece| is_one_piece_each && piece.size() != size;
            idle.extract_if(.., is_partial).for_each(put_back);
            idle
        };
        let mut reused: Vec<_> = ranges.iter().map(take).collect();
        let mut back_all = || {
            let reused_bytes = reused.iter().flatten().map(Piece::size).sum();
            let mut for_reused = account.ledger.promise_from_store(reused_bytes)?;
            let mut for_new = account.promise(total - reused_bytes)?;
            for (index, (&(offset, size), idle)) in ranges.iter().zip(&mut reused).enumerate() {
                let mut missing = size - idle.iter().map(Piece::size).sum::<u64>();
                let charge = |piece| ChargedPiece::charge(piece, account, &mut for_reused);
                let mut pieces: Vec<_> = idle.drain(..).map(charge).collect();
                while missing != 0 {
                    let size = match is_one_piece_each {
                        true => missing,
                        false => missing.min(store.largest_new_piece()),
                    };
                    match ChargedPiece::create(account, size, &mut for_new) {
                        Ok(new) => pieces.push(new),
                        Err(error) => return Err(ChargedPiece::abandon(pieces, error)),
                    }
                    missing -= size;
                }
                // SAFETY: the caller's promise, and the pieces fill the range.
                unsafe { self.mappings()?.map(pieces, self.at(offset)) }?;
                mapped(index);
            }
            Ok(())
        };
        let result = back_all();
        reused.into_iter().flatten().for_each(put_back);
        result
    }

    /// Takes the pieces of a range away from it. Those that are mapped nowhere else go back to the
    /// driver or, when memory is short, to whoever maps pages next.
    ///
    /// # Safety
    /// It is a whole range, and no work will touch it any more at these addresses.
    pub unsafe fn unmap(&self, offset: u64, size: u64) -> Result<()> {
        let fate = match self.account().device.0.page_store.is_short() {
            true => Fate::Stored,
            false => Fate::Destroyed,
        };
        // SAFETY: the caller's promise.
        (self.account()).releasing(|| unsafe { self.remove(offset, size, fate) })
    }

    /// Gives the addresses back, and their pieces to the device's page store.
    ///
    /// # Safety
    /// No work will touch the space any more.
    #[doc(hidden)]
    pub unsafe fn recycle(self) -> Result<()> {
        // If that is refused, the pieces are destroyed with the region once it is allowed.
        // SAFETY: the caller's promise.
        _ = (self.account()).releasing(|| unsafe { self.remove(0, self.0.size(), Fate::Stored) });
        self.0.release()
    }

    /// Moves the pieces of a range to another place. Their contents need not survive.
    ///
    /// # Safety
    /// As for [`unmap`](Self::unmap) at `from`, and for [`map`](Self::map) at `to`, which is in a
    /// space of the same supply.
    pub unsafe fn move_to(&self, from: u64, to: (&Self, u64), size: u64) -> Result<()> {
        let _awake = self.account().ledger.stay_awake()?;
        // SAFETY: the caller's promise, and the old place is unmapped next.
        self.account().releasing(|| unsafe {
            self.map_again(from, to, size)?;
            self.remove(from, size, Fate::Destroyed)
        })
    }

    /// Maps the pieces of a range at a further place, where [`Supply::paging`](crate::Supply::paging)
    /// has [`Paging::aliasing`](crate::Paging::aliasing). Work may still be running on them.
    ///
    /// # Safety
    /// The range at `from` is whole. The one at `to` is unmapped, and in a space of the same supply.
    /// The two are the same memory from now on.
    pub unsafe fn alias(&self, from: u64, to: (&Self, u64), size: u64) -> Result<()> {
        if !self
            .account()
            .paging()
            .is_some_and(|paging| paging.aliasing)
        {
            return Err(Error::lacks("map this memory twice"));
        }
        // SAFETY: the caller's promise.
        unsafe { self.map_again(from, to, size) }
    }

    /// # Safety
    /// As for [`alias`](Self::alias). Without aliasing, the range at `from` is idle and unmapped next.
    unsafe fn map_again(&self, from: u64, (space, to): (&Self, u64), size: u64) -> Result<()> {
        let (account, pieces) = (
            self.account(),
            self.mappings()?.pieces_in(from..from + size),
        );
        // SAFETY: the caller's promise.
        unsafe { space.mappings()?.map(pieces, space.at(to)) }?;
        account.ledger.give(0, 1);
        tracing::debug!(device = %account.device.info(), from, to, size, "moved pages");
        Ok(())
    }

    /// # Safety
    /// As for [`unmap`](Self::unmap).
    unsafe fn remove(&self, offset: u64, size: u64, fate: Fate) -> Result<()> {
        let (memory, range) = (self.0.0.native(), offset..offset + size);
        // SAFETY: the caller's promise.
        let unmapped = unsafe { self.mappings()?.unmap(memory, range, fate) };
        // The pieces count as unmapped all the same, so the caller has nothing to undo.
        self.account().device.0.connection.log_failure(unmapped);
        Ok(())
    }

    fn at(&self, offset: u64) -> Place<'_> {
        (self.0.0.native(), offset)
    }

    fn mappings(&self) -> Result<&Mappings> {
        self.0.0.mappings()
    }

    fn account(&self) -> &Account {
        &self.0.0.account
    }
}
