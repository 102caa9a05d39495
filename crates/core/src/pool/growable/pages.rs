//! The memory behind one growable buffer.
//!
//! From the start of its addresses lie the pages *borrowed* from another buffer, then its own up
//! to *claimed*, which the owner may touch, then *spare* ones up to *backed*, which anybody may
//! trim. Each page is one piece.

use crate::device::{
    Account, Activity, AddressSpace, Census, Coverage, Ledger, Mark, Mutex, Tenant,
};
use crate::driver::{Holder, Result};
use crate::pool::allocator::Block;
use crate::sync::{Lock, Naps, background};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often the background thread tries to release a dropped buffer.
const LOOK_EVERY: Duration = Duration::from_millis(2);

pub(super) struct Pages {
    pub account: Account,
    pub name: Option<String>,
    pub page_size: u64,
    state: Lock<State>,
    /// Held across driver calls, so that one thread at a time moves `backed`. `None` once released.
    memory: Mutex<Option<Memory>>,
}

struct Memory {
    space: AddressSpace,
    source: Option<Arc<Pages>>,
}

#[derive(Default)]
struct State {
    borrowed: u64,
    claimed: u64,
    backed: u64,
    /// The lengths that other buffers have borrowed.
    loans: Vec<u64>,
    /// The work that may still touch the spare pages.
    marks: Vec<Mark>,
    is_dropped: bool,
    is_released: bool,
}

impl State {
    /// Where the spare pages start.
    fn kept(&self) -> u64 {
        (self.loans.iter().copied()).fold(self.claimed.max(self.borrowed), u64::max)
    }

    fn is_finished(&self) -> bool {
        self.is_dropped && self.loans.is_empty()
    }

    fn has_nothing_to_release(&self) -> bool {
        self.is_released || !self.is_finished() && self.backed <= self.kept()
    }
}

impl Pages {
    /// Also gives the start of the addresses, which is valid until [`drop_after`](Self::drop_after).
    pub fn reserve(
        account: Account,
        name: Option<&str>,
        page_size: u64,
        size: u64,
    ) -> Result<(Arc<Self>, Block)> {
        let space = AddressSpace::on(&account, size.next_multiple_of(page_size))?;
        let start = Block::new(space.region(), 0, 0, 0);
        let pages = Arc::new(Self {
            account,
            name: name.map(Into::into),
            page_size,
            state: Lock::default(),
            memory: Mutex::new(Some(Memory {
                space,
                source: None,
            })),
        });
        let tenant = Arc::downgrade(&pages);
        (pages.account.device.0.connection.tenants).add(tenant, &pages.account.ledger);
        Ok((pages, start))
    }

    pub fn backed(&self) -> u64 {
        self.state.lock().backed
    }

    pub fn borrowed(&self) -> u64 {
        self.state.lock().borrowed
    }

    /// Claims up to `end` if that is backed, and otherwise says how much is missing.
    pub fn claim(&self, end: u64) -> Result<(), u64> {
        let mut state = self.state.lock();
        if end > state.backed {
            return Err(end - state.backed);
        }
        state.claimed = end;
        Ok(())
    }

    /// Backs the addresses up to `end`, and with `claim` claims them before they can be trimmed.
    pub fn back(&self, end: u64, claim: bool) -> Result<()> {
        let memory = self.memory.lock()?;
        let Some(memory) = memory.as_ref().filter(|_| !self.state.lock().is_dropped) else {
            return Ok(());
        };
        let offsets = (self.backed()..end).step_by(self.page_size as usize);
        let pieces: Vec<_> = offsets.map(|offset| (offset, self.page_size)).collect();
        // SAFETY: nothing is mapped from `backed` on, and the owner keeps `end` within the space.
        unsafe { (memory.space).map(&pieces, |_| self.state.lock().backed += self.page_size) }?;
        if claim {
            self.state.lock().claimed = end;
        }
        Ok(())
    }

    /// Makes the pages from `end` spare, once the marks have passed. They cover all its streams.
    pub fn unclaim(&self, end: u64, marks: Vec<Mark>) {
        let state = &mut *self.state.lock();
        (state.claimed, state.marks) = (end, marks);
    }

    /// Maps the first `len` bytes of `source` here too.
    ///
    /// # Safety
    /// `self` has no pages and room for these. They are whole pages that `source` has claimed, and
    /// that nothing writes from now on.
    pub unsafe fn borrow(&self, source: &Arc<Self>, len: u64) -> Result<()> {
        let (from, mut to) = (source.memory.lock()?, self.memory.lock()?);
        let (Some(from), Some(to)) = (&*from, &mut *to) else {
            return Ok(());
        };
        source.state.lock().loans.push(len);
        to.source = Some(source.clone());
        {
            let state = &mut *self.state.lock();
            (state.borrowed, state.backed) = (len, len);
        }
        // SAFETY: the caller's promise. The loan keeps the source's pieces until this space is gone.
        (0..len)
            .step_by(self.page_size as usize)
            .try_for_each(|at| unsafe { from.space.alias(at, (&to.space, at), self.page_size) })
    }

    /// Ends the owner's use. The memory goes back when the marks have passed and no loan is left.
    pub fn drop_after(self: Arc<Self>, marks: Vec<Mark>) {
        self.unclaim(0, marks);
        self.state.lock().is_dropped = true;
        Self::wind_up(Some(self));
    }

    /// Releases dropped buffers, from one to those that it borrowed from. What must wait is left
    /// to the background.
    fn wind_up(mut next: Option<Arc<Self>>) {
        while let Some(pages) = next.take().filter(|pages| pages.state.lock().is_dropped) {
            let connection = &pages.account.device.0.connection;
            connection.log_failure(pages.release(0, Duration::ZERO, &mut next));
            if !pages.is_wound_up() {
                // A piece that the driver will not take now goes with the whole space.
                background::run(Duration::ZERO, move || {
                    let has_failed = pages.trim(0, Duration::ZERO).is_err();
                    let is_stuck =
                        || !pages.state.lock().is_finished() || pages.memory.try_lock().is_err();
                    (!(pages.is_wound_up() || has_failed && is_stuck())).then_some(LOOK_EVERY)
                });
            }
        }
    }

    fn is_wound_up(&self) -> bool {
        self.state.lock().has_nothing_to_release()
    }

    /// Gives spare pages back, or everything if the buffer is finished. Its loan then ends, and
    /// `lender` is set to the buffer that made it.
    fn release(
        &self,
        target: u64,
        patience: Duration,
        lender: &mut Option<Arc<Self>>,
    ) -> Result<()> {
        let marks = match &*self.state.lock() {
            state if state.has_nothing_to_release() => return Ok(()),
            state => state.marks.clone(),
        };
        if !self.account.device.0.timelines.all_pass(&marks, patience) {
            return Ok(());
        }
        let (start, mut naps) = (Instant::now(), Naps::new());
        let mut memory = loop {
            match self.memory.try_lock()? {
                Some(memory) => break memory,
                None if start.elapsed() >= patience => return Ok(()),
                None => naps.sleep(),
            }
        };
        loop {
            let mut state = self.state.lock();
            // The owner has used and shrunk the buffer again meanwhile.
            if !state.marks.iter().all(|mark| marks.contains(mark)) {
                return Ok(());
            }
            if state.is_finished() {
                let borrowed = state.borrowed;
                (state.backed, state.borrowed) = (0, 0);
                drop(state);
                let released =
                    (memory.take()).map_or(Ok(()), |memory| memory.release(borrowed, lender));
                // Only now, so that a trim on another thread waits for the release.
                self.state.lock().is_released = true;
                return released;
            }
            let is_wanted = self.account.ledger.held() > target && state.backed > state.kept();
            let Some(memory) = memory.as_ref().filter(|_| is_wanted) else {
                return Ok(());
            };
            state.backed -= self.page_size;
            let offset = state.backed;
            drop(state);
            // SAFETY: the page is one piece, which is spare, idle, and can no longer be claimed.
            if let Err(error) = unsafe { memory.space.unmap(offset, self.page_size) } {
                self.state.lock().backed += self.page_size;
                return if self.account.may_release() {
                    Err(error)
                } else {
                    Ok(())
                };
            }
        }
    }

    fn own_bytes(&self) -> u64 {
        let state = self.state.lock();
        state.kept() - state.borrowed
    }
}

impl Memory {
    fn release(self, borrowed: u64, lender: &mut Option<Arc<Pages>>) -> Result<()> {
        let region = self.space.region().clone();
        drop(self.space);
        let released = region.release();
        if let Some(source) = &self.source {
            let loans = &mut source.state.lock().loans;
            loans.extract_if(.., |&mut loan| loan == borrowed).next();
        }
        *lender = self.source;
        released
    }
}

impl Tenant for Pages {
    fn ledger(&self) -> &Ledger {
        &self.account.ledger
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let mut lender = None;
        let released = self.release(target, patience, &mut lender);
        Self::wind_up(lender);
        released
    }

    fn activity(&self) -> Activity {
        Activity {
            live_bytes: self.own_bytes(),
            ..Activity::default()
        }
    }

    fn census(&self) -> Census {
        let live_bytes = self.own_bytes();
        let (spare, marks) = {
            let state = self.state.lock();
            (
                state.backed.saturating_sub(state.kept()),
                state.marks.clone(),
            )
        };
        let is_idle = spare == 0
            || self
                .account
                .device
                .0
                .timelines
                .all_pass(&marks, Duration::ZERO);
        Census {
            live_bytes,
            named_bytes: live_bytes * u64::from(self.name.is_some()),
            pending_bytes: spare * u64::from(!is_idle),
            ..Census::default()
        }
    }

    fn holders(&self, _: Coverage) -> Vec<Holder> {
        let bytes = self.own_bytes();
        let holder = |name| Holder {
            name,
            bytes,
            buffers: 1,
        };
        self.name
            .clone()
            .filter(|_| bytes != 0)
            .map(holder)
            .into_iter()
            .collect()
    }
}
