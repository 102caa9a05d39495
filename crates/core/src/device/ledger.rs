//! Bytes held against a limit. Ledgers chain: a pool's, its budget's, its device's. The last may
//! be a member of a group of processes.

use super::group::Group;
use super::sleep_state::{AwakeGuard, SleepState};
use crate::driver::{Error, Refusal, Result, Size};
use crate::sync::{AtomicU64, Lock};
use once_cell::race::OnceBox;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// What a device or budget holds against its limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Usage {
    /// The most that may be held, if anything is set. For a device in a group, it is the group's
    /// limit if that is lower.
    pub limit: Option<u64>,
    /// The bytes held from the driver, with those of outside [`Charge`](crate::Charge)s.
    pub held_bytes: u64,
    /// The most that `held_bytes` has been.
    pub peak_held_bytes: u64,
    /// The regions or physical pieces made, moved or released.
    pub driver_calls: u64,
    /// What the backend holds for itself besides `held_bytes`, which is zero for a budget. In pinned
    /// memory that is a fixed amount for staging, on top of the limit. In device memory it is on its
    /// way back to the driver, and stays within the limit.
    pub overhead_bytes: u64,
    /// The part of `held_bytes` that is idle pages in no pool, which serve whoever maps pages next.
    /// Any trim gives them back. It is zero for a budget.
    pub stored_bytes: u64,
    /// How much more the limit of the device's group allowed a moment ago, if there is one.
    pub group_room: Option<u64>,
}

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
    /// The part of what is held that is outside any pool.
    outside: u64,
    peak_held: u64,
    driver_calls: u64,
}

impl Books {
    /// `reusable` bytes of those that are charged count as room.
    fn check_room(&self, bytes: u64, reusable: u64) -> Result<()> {
        if bytes <= self.room().saturating_add(reusable) {
            return Ok(());
        }
        let limit = self
            .limit
            .as_ref()
            .map_or("any limit".into(), Limit::to_string);
        let (bytes, held) = (Size(bytes), Size(self.charged));
        Err(Error::refused_by(
            Refusal::Limit,
            format!("out of memory: {bytes} more than the {held} held would pass {limit}"),
        ))
    }

    fn room(&self) -> u64 {
        self.limit.as_ref().map_or(u64::MAX, |limit| limit.bytes) - self.charged
    }
}

#[derive(Default)]
#[doc(hidden)]
pub struct Ledger {
    parent: Option<Arc<Ledger>>,
    /// The name of the budget that this is.
    pub budget: Option<Arc<str>>,
    /// That of the budget at or above it, if that can sleep.
    pub(crate) sleep_state: Option<Arc<SleepState>>,
    books: Lock<Books>,
    /// Of a device. Its books are charged before the group, and refunded after it.
    group: OnceBox<Arc<dyn Group>>,
    /// Written under the lock, and read without it.
    held: AtomicU64,
    fast_path_ceiling: AtomicU64,
    /// Of a device: the held bytes that lie idle in its page store, and so count as room.
    pub(super) stored: AtomicU64,
    /// Of a pool: the bytes that it has given up for its budget's sleep, and needs back to wake.
    pub(crate) sleeping: AtomicU64,
}

impl Ledger {
    pub fn under(parent: &Arc<Self>, budget: Option<Arc<str>>) -> Arc<Self> {
        Arc::new(Self {
            parent: Some(parent.clone()),
            budget,
            sleep_state: parent.sleep_state.clone(),
            ..Self::default()
        })
    }

    pub(crate) fn sleepable(
        parent: &Arc<Self>,
        budget: &str,
        sleep_state: Arc<SleepState>,
    ) -> Arc<Self> {
        Arc::new(Self {
            parent: Some(parent.clone()),
            budget: Some(budget.into()),
            sleep_state: Some(sleep_state),
            ..Self::default()
        })
    }

    pub(super) fn join(&self, group: Arc<dyn Group>) -> Result<()> {
        let books = self.books.lock();
        if books.charged != 0 || self.group.get().is_some() {
            return Err(Error::invalid(
                "a device can join one group, and only while it holds no memory",
            ));
        }
        _ = self.group.set(Box::new(group));
        Ok(())
    }

    pub(super) fn group(&self) -> Option<&dyn Group> {
        self.group.get().map(|group| &**group)
    }

    pub fn can_sleep(&self) -> bool {
        self.sleep_state.is_some()
    }

    pub fn is_asleep(&self) -> bool {
        self.sleep_state
            .as_deref()
            .is_some_and(SleepState::is_asleep)
    }

    /// A thread that touches or maps the memory holds this guard, which keeps the budget awake.
    pub fn stay_awake(&self) -> Result<Option<AwakeGuard<'_>>> {
        self.sleep_state
            .as_deref()
            .map(SleepState::keep_awake)
            .transpose()
    }

    #[inline]
    pub fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    /// The largest request that may go straight to a pool's allocator. It is zero while the device
    /// must see every request: when one is waiting for memory, in sleep, and once the device is lost.
    #[inline(always)]
    pub fn fast_path_ceiling(&self) -> u64 {
        self.fast_path_ceiling.load(Acquire)
    }

    pub fn set_fast_path_ceiling(&self, bytes: u64) {
        self.fast_path_ceiling.store(bytes, Release);
    }

    /// The budget at or above this ledger.
    pub fn enclosing_budget(&self) -> Option<&Self> {
        self.chain().find(|ledger| ledger.budget.is_some())
    }

    /// Counts bytes that no pool holds.
    pub fn charge_outside(&self, bytes: u64) -> Result<()> {
        self.promise(bytes)?.keep(bytes, 0);
        (self.chain()).for_each(|ledger| ledger.books.lock().outside += bytes);
        Ok(())
    }

    pub fn give_outside(&self, bytes: u64) {
        (self.chain()).for_each(|ledger| ledger.books.lock().outside -= bytes);
        self.give(bytes, 0);
    }

    pub fn outside(&self) -> u64 {
        self.books.lock().outside
    }

    /// The bytes promised to driver calls in flight.
    pub fn promised(&self) -> u64 {
        let books = self.books.lock();
        books.charged - self.held()
    }

    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |ledger| ledger.parent.as_deref())
    }

    /// Charges `bytes` before the driver is asked for them.
    pub(crate) fn promise(&self, bytes: u64) -> Result<Promise<'_>> {
        self.promise_on(bytes, usize::MAX)
    }

    /// Charges `bytes` that the device's ledger counts already, in its page store.
    pub(crate) fn promise_from_store(&self, bytes: u64) -> Result<Promise<'_>> {
        self.promise_on(bytes, self.chain().count() - 1)
    }

    fn promise_on(&self, bytes: u64, levels: usize) -> Result<Promise<'_>> {
        let mut promise = Promise {
            ledger: self,
            bytes,
            levels: 0,
        };
        for ledger in self.chain().take(levels) {
            ledger.charge(bytes)?;
            promise.levels += 1;
        }
        Ok(promise)
    }

    fn charge(&self, bytes: u64) -> Result<()> {
        let mut books = self.books.lock();
        books.check_room(bytes, 0)?;
        books.charged += bytes;
        drop(books);
        let Some(group) = self.group() else {
            return Ok(());
        };
        let fits = group.charge(bytes);
        if matches!(fits, Ok(true)) {
            return Ok(());
        }
        self.books.lock().charged -= bytes;
        fits.and(Err(self.refusal_by(group, bytes)))
    }

    fn refusal_by(&self, group: &dyn Group, bytes: u64) -> Error {
        let (name, size, room) = (group.name(), Size(bytes), Size(group.room()));
        let message = format!("out of memory: the group {name:?} has {room} left, not {size}");
        let kept = self.books.lock().charged.saturating_sub(self.stored());
        Error::refused_by(Refusal::Group, message).short_of(kept.saturating_add(bytes))
    }

    /// Takes bytes off the group's accounts, if this is a member.
    fn refund(&self, bytes: u64) {
        self.group().inspect(|group| group.refund(bytes));
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        self.chain().try_for_each(|ledger| {
            (ledger.books.lock()).check_room(bytes, ledger.stored())?;
            let new = bytes.saturating_sub(ledger.stored());
            match ledger.group() {
                Some(group) if new > group.room() && new > group.look() => {
                    Err(ledger.refusal_by(group, bytes))
                }
                _ => Ok(()),
            }
        })
    }

    #[inline]
    pub fn stored(&self) -> u64 {
        self.stored.load(Relaxed)
    }

    /// Records that the driver has the bytes back.
    pub fn give(&self, bytes: u64, driver_calls: u64) {
        self.chain()
            .for_each(|ledger| ledger.uncharge(bytes, driver_calls));
    }

    /// Records that a piece has gone to the page store, where only the device's ledger counts it.
    pub fn give_to_store(&self, bytes: u64) {
        let below_device = self.chain().filter(|ledger| ledger.parent.is_some());
        below_device.for_each(|ledger| ledger.uncharge(bytes, 1));
    }

    fn uncharge(&self, bytes: u64, driver_calls: u64) {
        self.refund(bytes);
        let mut books = self.books.lock();
        books.charged -= bytes;
        self.held.store(self.held() - bytes, Relaxed);
        books.driver_calls += driver_calls;
    }

    /// Sets the limit, unless more is held. Then it returns what is.
    pub(crate) fn set_limit(&self, limit: Option<Limit>) -> Result<(), u64> {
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

    /// Its own limit, or its group's if that is lower.
    pub(crate) fn limit(&self) -> Option<Limit> {
        let own = self.books.lock().limit.clone();
        (own.into_iter().chain(self.group_limit())).min_by_key(|limit| limit.bytes)
    }

    pub(super) fn group_limit(&self) -> Option<Limit> {
        let group = self.group()?;
        Some(Limit {
            bytes: group.limit()?,
            origin: format!("the group {:?}", group.name()).into(),
        })
    }

    pub fn limit_bytes(&self) -> Option<u64> {
        let own = self.books.lock().limit.as_ref().map(|limit| limit.bytes);
        let of_group = self.group().and_then(Group::limit);
        own.into_iter().chain(of_group).min()
    }

    /// The bytes left under this ledger's own limit, and its group's.
    pub fn room(&self) -> u64 {
        let books = self.books.lock();
        let own = books.limit.as_ref().map_or(u64::MAX, |_| books.room());
        let of_group = self.group().map_or(u64::MAX, Group::room);
        own.min(of_group).saturating_add(self.stored())
    }

    /// How much more the limits at and above this ledger allow.
    pub fn least_room(&self) -> u64 {
        self.chain().map(Self::room).min().unwrap_or(u64::MAX)
    }

    pub(crate) fn lowest_limit(&self) -> Option<Limit> {
        self.chain()
            .filter_map(Self::limit)
            .min_by_key(|limit| limit.bytes)
    }

    pub fn lowest_limit_bytes(&self) -> Option<u64> {
        self.chain().filter_map(Self::limit_bytes).min()
    }

    pub fn is_under(&self, other: &Self) -> bool {
        self.chain().any(|ledger| std::ptr::eq(ledger, other))
    }

    pub fn usage(&self) -> Usage {
        let limit = self.limit_bytes();
        let books = self.books.lock();
        Usage {
            limit,
            group_room: (self.group()).and_then(|group| group.limit().map(|_| group.room())),
            held_bytes: self.held(),
            peak_held_bytes: books.peak_held,
            driver_calls: books.driver_calls,
            overhead_bytes: 0,
            stored_bytes: self.stored(),
        }
    }

    pub fn reset_peak(&self) {
        let mut books = self.books.lock();
        books.peak_held = self.held();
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
        for ledger in self.ledger.chain().take(self.levels) {
            let mut books = ledger.books.lock();
            ledger.held.store(ledger.held() + bytes, Relaxed);
            books.peak_held = books.peak_held.max(ledger.held());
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
            ledger.refund(self.bytes);
            ledger.books.lock().charged -= self.bytes;
        }
    }
}
