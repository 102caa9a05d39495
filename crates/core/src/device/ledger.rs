//! Bytes held against a limit. Ledgers chain: a pool's, its budget's, its device's.

use crate::sync::Mutex;
use crate::{Error, Result, Size, Usage};
use std::fmt;
use std::sync::Arc;

/// A limit and who set it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Limit {
    pub bytes: u64,
    pub origin: Arc<str>,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the limit of {} (set by {})",
            Size(self.bytes),
            self.origin
        )
    }
}

#[derive(Default)]
struct Books {
    limit: Option<Limit>,
    /// Held, and promised to driver calls in flight. Never above the limit.
    charged: u64,
    held: u64,
    peak_held: u64,
    driver_calls: u64,
}

impl Books {
    fn check_room(&self, bytes: u64) -> Result<()> {
        let cap = self.limit.as_ref().map_or(u64::MAX, |limit| limit.bytes);
        if bytes <= cap - self.charged {
            return Ok(());
        }
        let limit = self
            .limit
            .as_ref()
            .map_or("any limit".into(), Limit::to_string);
        let (bytes, held) = (Size(bytes), Size(self.charged));
        Err(Error::refusal_by_limit(format!(
            "out of memory: {bytes} more than the {held} held would pass {limit}"
        )))
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    parent: Option<Arc<Ledger>>,
    books: Mutex<Books>,
}

impl Ledger {
    pub fn under(parent: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self {
            parent: Some(parent.clone()),
            books: Mutex::default(),
        })
    }

    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |ledger| ledger.parent.as_deref())
    }

    /// Charges `bytes` before the driver is asked for them.
    pub fn promise(&self, bytes: u64) -> Result<Promise<'_>> {
        let mut promise = Promise {
            ledger: self,
            bytes,
            levels: 0,
        };
        for ledger in self.chain() {
            ledger.charge(bytes)?;
            promise.levels += 1;
        }
        Ok(promise)
    }

    fn charge(&self, bytes: u64) -> Result<()> {
        let mut books = self.books.lock();
        books.check_room(bytes)?;
        books.charged += bytes;
        Ok(())
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        self.chain()
            .try_for_each(|ledger| ledger.books.lock().check_room(bytes))
    }

    /// Records that the driver has the bytes back.
    pub fn give(&self, bytes: u64, driver_calls: u64) {
        for ledger in self.chain() {
            let mut books = ledger.books.lock();
            books.charged -= bytes;
            books.held -= bytes;
            books.driver_calls += driver_calls;
        }
    }

    /// Sets the limit, unless more is held. Then it returns what is.
    pub fn set_limit(&self, limit: Option<Limit>) -> Result<(), u64> {
        let mut books = self.books.lock();
        if limit
            .as_ref()
            .is_some_and(|limit| limit.bytes < books.charged)
        {
            return Err(books.charged);
        }
        books.limit = limit;
        Ok(())
    }

    pub fn limit(&self) -> Option<Limit> {
        self.books.lock().limit.clone()
    }

    /// The bytes left under this ledger's own limit.
    pub fn room(&self) -> u64 {
        let books = self.books.lock();
        books
            .limit
            .as_ref()
            .map_or(u64::MAX, |limit| limit.bytes - books.charged)
    }

    pub fn lowest_limit(&self) -> Option<Limit> {
        self.chain()
            .filter_map(Self::limit)
            .min_by_key(|limit| limit.bytes)
    }

    pub fn is_under(&self, other: &Self) -> bool {
        self.chain().any(|ledger| std::ptr::eq(ledger, other))
    }

    pub fn usage(&self) -> Usage {
        let books = self.books.lock();
        Usage {
            limit: books.limit.as_ref().map(|limit| limit.bytes),
            held_bytes: books.held,
            peak_held_bytes: books.peak_held,
            driver_calls: books.driver_calls,
        }
    }

    pub fn reset_peak(&self) {
        let mut books = self.books.lock();
        books.peak_held = books.held;
    }
}

/// A charge on the first `levels` ledgers of a chain, undone on drop as far as it is not kept.
pub(crate) struct Promise<'a> {
    ledger: &'a Ledger,
    bytes: u64,
    levels: usize,
}

impl Promise<'_> {
    /// Records that the driver has given some of the bytes.
    pub fn keep(&mut self, bytes: u64, driver_calls: u64) {
        self.bytes -= bytes;
        for ledger in self.ledger.chain() {
            let mut books = ledger.books.lock();
            books.held += bytes;
            books.peak_held = books.peak_held.max(books.held);
            books.driver_calls += driver_calls;
        }
    }
}

impl Drop for Promise<'_> {
    fn drop(&mut self) {
        for ledger in self
            .ledger
            .chain()
            .take(self.levels)
            .filter(|_| self.bytes != 0)
        {
            ledger.books.lock().charged -= self.bytes;
        }
    }
}
