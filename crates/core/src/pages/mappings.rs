//! Which pieces are mapped where in one reservation.

use crate::device::{Account, Ledger, Promise, page_store};
use crate::driver::{Error, Native, Piece, Place, Result};
use crate::sync::Lock;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A piece and the account that it is charged to. Each of its mappings holds a reference.
pub(super) struct ChargedPiece {
    piece: Piece,
    account: Account,
}

pub(super) enum Mapping {
    Backed(Arc<ChargedPiece>),
    /// The piece has gone for its budget's sleep, and a new one comes on waking.
    Asleep(Vacancy),
}

pub(super) struct Vacancy(u64, Arc<Ledger>);

/// By offset.
#[derive(Default)]
pub(super) struct Mappings(Lock<BTreeMap<u64, Mapping>>);

/// Where a piece goes once it is mapped nowhere.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Destroyed,
    Stored,
}

impl ChargedPiece {
    /// Takes a new piece from the driver, out of the bytes that were promised.
    pub fn create(account: &Account, size: u64, promise: &mut Promise<'_>) -> Result<Arc<Self>> {
        let connection = &account.device.0.connection;
        let created = connection.memory_call(|calls| calls.create_piece(size));
        let piece = created.map_err(|error| account.note_refusal(error))?;
        tracing::debug!(device = %connection.info, size, "took pages");
        Ok(Self::charge(piece, account, promise))
    }

    pub fn charge(piece: Piece, account: &Account, promise: &mut Promise<'_>) -> Arc<Self> {
        promise.keep(piece.size(), 1);
        let account = account.clone();
        Arc::new(Self { piece, account })
    }

    /// Lets go of pieces that could not be mapped because of `error`, which it returns.
    pub fn abandon(pieces: Vec<Arc<Self>>, error: Error) -> Error {
        // The first error is the one that names the cause.
        (pieces.into_iter()).for_each(|one| _ = one.let_go(Fate::Destroyed));
        error
    }

    /// Gives up one reference, which stands for no mapping any more.
    fn let_go(self: Arc<Self>, fate: Fate) -> Result<()> {
        let Some(Self { piece, account }) = Arc::into_inner(self) else {
            return Ok(());
        };
        let device = &account.device.0;
        if fate == Fate::Destroyed || !device.page_store.can_keep_pieces() {
            // SAFETY: each mapping has a reference, and this was the last.
            return unsafe { page_store::destroy(piece, &device.connection, &account.ledger) };
        }
        account.ledger.give_to_store(piece.size());
        // SAFETY: as above, and only the device's ledger counts it now.
        unsafe { device.page_store.put(piece) };
        Ok(())
    }
}

impl Mapping {
    fn size(&self) -> u64 {
        match self {
            Self::Backed(charged) => charged.piece.size(),
            Self::Asleep(Vacancy(size, _)) => *size,
        }
    }

    /// # Safety
    /// It was at `place`, where no work will touch it any more.
    unsafe fn unmap(self, place: Place<'_>, fate: Fate) -> Result<()> {
        let Self::Backed(charged) = self else {
            return Ok(());
        };
        let connection = &charged.account.device.0.connection;
        // SAFETY: the caller's promise.
        let unmapped =
            connection.memory_call(|calls| unsafe { calls.unmap(&charged.piece, place) });
        unmapped.and(charged.let_go(fate))
    }
}

impl Drop for Vacancy {
    fn drop(&mut self) {
        self.1.sleeping.fetch_sub(self.0, Relaxed);
    }
}

impl Mappings {
    /// The range of each piece, and whether it has memory now.
    pub fn ranges(&self) -> Vec<(Range<u64>, bool)> {
        let range =
            |(&at, one): (&u64, &Mapping)| (at..at + one.size(), matches!(one, Mapping::Backed(_)));
        self.0.lock().iter().map(range).collect()
    }

    /// New references to the pieces in a range, for [`map`](Self::map).
    pub fn pieces_in(&self, range: Range<u64>) -> Vec<Arc<ChargedPiece>> {
        let backed = |(_, one): (_, &Mapping)| match one {
            Mapping::Backed(charged) => Some(charged.clone()),
            Mapping::Asleep(_) => None,
        };
        self.0.lock().range(range).filter_map(backed).collect()
    }

    /// Shows the piece that an offset lies in, and where that starts, outside the lock.
    pub fn with_piece_at<T>(&self, offset: u64, look: impl FnOnce(u64, &Piece) -> T) -> Option<T> {
        let (start, charged) = match self.0.lock().range(..=offset).next_back()? {
            (&start, Mapping::Backed(charged)) => (start, charged.clone()),
            (_, Mapping::Asleep(_)) => return None,
        };
        (offset - start < charged.piece.size()).then(|| look(start, &charged.piece))
    }

    /// Maps pieces side by side. If that fails, it lets go of them.
    ///
    /// # Safety
    /// As for [`VirtualMemory::map`](crate::VirtualMemory::map), and `to` is in this reservation.
    pub unsafe fn map(&self, pieces: Vec<Arc<ChargedPiece>>, to: Place<'_>) -> Result<()> {
        let Some(account) = pieces.first().map(|first| &first.account) else {
            return Ok(());
        };
        let connection = &account.device.0.connection;
        let raw: Vec<_> = pieces.iter().map(|charged| &charged.piece).collect();
        // SAFETY: the caller's promise.
        if let Err(error) = connection.memory_call(|calls| unsafe { calls.map(&raw, to) }) {
            let error = account.note_refusal(error);
            return Err(ChargedPiece::abandon(pieces, error));
        }
        let (mut mappings, mut offset) = (self.0.lock(), to.1);
        for charged in pieces {
            let at = offset;
            offset += charged.piece.size();
            mappings.insert(at, Mapping::Backed(charged));
        }
        Ok(())
    }

    /// Unmaps every piece that starts in a range. All count as unmapped even if this fails.
    ///
    /// # Safety
    /// `memory` is this reservation, and no work will touch those pieces there any more.
    pub unsafe fn unmap(&self, memory: &Native, range: Range<u64>, fate: Fate) -> Result<()> {
        let removed: Vec<_> = self.0.lock().extract_if(range, |_, _| true).collect();
        // SAFETY: the caller's promise.
        let unmap = |(offset, one): (u64, Mapping)| unsafe { one.unmap((memory, offset), fate) };
        removed.into_iter().map(unmap).fold(Ok(()), Result::and)
    }

    /// Destroys every piece, and notes where they were. `ledger` is that of the reservation.
    ///
    /// # Safety
    /// As for [`unmap`](Self::unmap), and no other thread changes the mappings meanwhile.
    pub unsafe fn vacate(&self, memory: &Native, ledger: &Arc<Ledger>) -> Result<()> {
        let ranges = self.ranges();
        // SAFETY: the caller's promise.
        let unmapped = unsafe { self.unmap(memory, 0..u64::MAX, Fate::Destroyed) };
        let mut mappings = self.0.lock();
        for (Range { start, end }, _) in ranges {
            ledger.sleeping.fetch_add(end - start, Relaxed);
            mappings.insert(start, Mapping::Asleep(Vacancy(end - start, ledger.clone())));
        }
        unmapped
    }
}
