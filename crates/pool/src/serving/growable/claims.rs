//! The pages that one growable buffer has claimed, and how they are counted.

use crate::front::{Event, Pool, Request};
use crate::growable_memory::{GrowableMemory, Pages};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::internal::{Ask, Client, Refusal, obtain_by};
use stowage_core::{Mark, Result, StreamId};

pub(super) struct Claims {
    pub owner: Arc<Owner>,
    pub pages: Arc<Pages>,
    /// By offset. A buffer and its forks share those of their prefix.
    live: BTreeMap<u64, Arc<LivePage>>,
}

/// What a buffer's pages are counted under. It lasts while a fork has any of them.
pub(super) struct Owner {
    pub pool: Pool,
    pub name: Option<Box<str>>,
    label: u32,
    stream: StreamId,
    memory: Arc<GrowableMemory>,
    page_size: u64,
}

/// Counts a page as live. An observer sees it as a buffer with this id.
struct LivePage(u64, Arc<Owner>);

impl Claims {
    pub fn new(pool: &Pool, pages: Arc<Pages>, name: Option<&str>, stream: StreamId) -> Self {
        let (name, memory) = (name.map(Box::<str>::from), pages.memory.clone());
        let owner = Arc::new(Owner {
            pool: pool.clone(),
            label: memory.add_buffer(name.as_deref()),
            name,
            stream,
            memory,
            page_size: pages.page_size,
        });
        let live = BTreeMap::new();
        Self { owner, pages, live }
    }

    /// The offsets of the pages that a range of bytes touches.
    pub fn pages_of(&self, bytes: Range<u64>) -> impl Iterator<Item = u64> + use<> {
        let size = self.pages.page_size;
        let end = if bytes.is_empty() { 0 } else { bytes.end };
        (bytes.start / size * size..end).step_by(size as usize)
    }

    /// Claims every page that the bytes touch, or none. `first_id` numbers the buffer's first byte.
    ///
    /// # Safety
    /// The bytes lie within the buffer's capacity.
    pub unsafe fn claim(
        &mut self,
        bytes: Range<u64>,
        first_id: u64,
        options: Request,
    ) -> Result<()> {
        let (account, size) = (&self.pages.memory.account, self.pages.page_size);
        let claimed = self
            .live
            .range(bytes.start / size * size..bytes.end)
            .count() as u64;
        // Before the pages are listed, of which there may be billions.
        account.check_can_fit((bytes.end - bytes.start).saturating_sub(claimed * size))?;
        let is_new = |page: &u64| !self.live.contains_key(page);
        let new: Vec<_> = self.pages_of(bytes).filter(is_new).collect();
        if let Err(missing) = self.pages.claim_spares(&new) {
            drop(account.ledger.stay_awake()?);
            let own = self.live.len() as u64 - self.shared_pages() + new.len() as u64;
            account.check_can_fit(own * size)?;
            // SAFETY: the caller's promise.
            self.obtain(missing, options, || unsafe { self.pages.back(&new, true) })?;
        }
        let Owner { name, stream, .. } = &*self.owner;
        (self.owner.memory).count_bytes(self.owner.label, (new.len() as u64 * size) as i64);
        for page in new {
            let (id, stream, name) = (first_id.wrapping_add(page), *stream, name.as_deref());
            (self.owner.pool.shared).observe(|| Event::Alloc {
                id,
                size,
                stream,
                name,
            });
            self.live
                .insert(page, Arc::new(LivePage(id, self.owner.clone())));
        }
        Ok(())
    }

    fn obtain(&self, size: u64, options: Request, back: impl Fn() -> Result<()>) -> Result<()> {
        let Owner { pool, memory, .. } = &*self.owner;
        let (name, stream) = (self.owner.name.as_deref(), self.owner.stream);
        let (account, held) = (&memory.account, memory.account.ledger.held());
        let ask = Ask {
            size,
            name,
            retry: options.retry,
            timeout: options.timeout,
            waits_for_threads: options.waits_for_threads,
        };
        obtain_by(account, ask, back).inspect_err(|error| {
            if error.refusal() == Refusal::Driver {
                // Pages that were made before the driver refused would only starve other programs.
                let trimmed = memory.trim(held, Duration::ZERO);
                pool.shared
                    .log_failure(trimmed.and(account.device.empty_page_store()));
            }
            if ask.retry && error.out_of_memory().is_some() {
                pool.shared
                    .observe(|| Event::OutOfMemory { size, stream, name });
            }
        })
    }

    /// Gives up those pages of a range of bytes that are no longer `needed`.
    pub fn unclaim(&mut self, bytes: Range<u64>, needed: impl Fn(u64) -> bool, marks: Vec<Mark>) {
        let range = bytes.start / self.pages.page_size * self.pages.page_size..bytes.end;
        let ended = self.live.extract_if(range, |&page, _| !needed(page));
        let pages: Vec<_> = ended.map(|(page, _)| page).collect();
        if !pages.is_empty() {
            self.pages.unclaim(&pages, marks);
            self.keep_max_idle();
        }
    }

    /// # Safety
    /// As for [`Pages::share`].
    pub unsafe fn share(&mut self, source: &Self, len: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.pages.share(&source.pages, len) }?;
        let shared = source.live.range(..len);
        self.live = shared.map(|(&page, live)| (page, live.clone())).collect();
        Ok(())
    }

    /// Ends the buffer. The marks cover all its streams.
    pub fn retire(&mut self, marks: Vec<Mark>) {
        let own = self.live.len() as u64 - self.shared_pages();
        self.live.clear();
        self.pages.retire(own * self.pages.page_size, marks);
        self.keep_max_idle();
    }

    /// They come first, and a longer prefix is shared by no more buffers than a shorter one.
    fn shared_pages(&self) -> u64 {
        let is_shared = |live: &&Arc<LivePage>| Arc::strong_count(live) > 1;
        self.live.values().take_while(is_shared).count() as u64
    }

    fn keep_max_idle(&self) {
        let pool = &self.owner.pool.shared;
        pool.log_failure(pool.keep_max_idle());
    }
}

impl Drop for LivePage {
    fn drop(&mut self) {
        let Self(id, owner) = &*self;
        let (id, stream) = (*id, owner.stream);
        owner.pool.shared.observe(|| Event::Free { id, stream });
        (owner.memory).count_bytes(owner.label, -(owner.page_size as i64));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.memory.remove_buffer(self.label);
    }
}
