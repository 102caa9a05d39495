//! Buffers that are known by their addresses alone.

use crate::{Buffer, Error, ErrorKind, Result, Stream, invalid};
use foldhash::fast::FixedState;
use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::Lock;
use stowage_core::internal::Process;

/// Enough that threads seldom meet at one.
const SHARDS: usize = 256;
/// A shard with room for more than this many buffers shrinks when it is mostly empty.
const SMALL_SHARD: usize = 64;

#[repr(align(64))]
#[derive(Default)]
struct Shard(Lock<HashMap<u64, Held, foldhash::fast::RandomState>>);

enum Held {
    Alone(Buffer),
    /// It has been used outside the lock, where a pool's observer may run.
    Lent(Arc<Buffer>, Process),
}

/// Owns buffers for an engine that frees by address. Any thread may use it, and dropping it frees
/// the buffers that are left.
///
/// An address is the buffer's [`device_address`](Buffer::device_address). Zero stands for every
/// empty buffer, and is never stored.
///
/// ```
/// use stowage::{AddressTable, Backend, Platform};
///
/// let platform = Platform::builder().backend(Backend::Host).build()?;
/// let table = AddressTable::new();
/// let address = table.insert(platform.allocate(0, 4096)?)?;
/// table.remove(address)?.free()?;
/// assert!(table.remove(address).is_err());
/// # stowage::Result::<()>::Ok(())
/// ```
pub struct AddressTable {
    shards: Box<[Shard; SHARDS]>,
}

impl AddressTable {
    /// An empty table.
    pub fn new() -> Self {
        Self {
            shards: Box::new(std::array::from_fn(|_| Shard::default())),
        }
    }

    /// Keeps a buffer and returns its address. It fails, and frees the buffer, if the backend has
    /// no addresses or if another device's buffer is here under the same one.
    #[inline]
    pub fn insert(&self, buffer: Buffer) -> Result<u64> {
        let Some(address) = buffer.device_address() else {
            return without_address(buffer);
        };
        match self.shard(address).lock().entry(address) {
            Vacant(vacant) => _ = vacant.insert(Held::Alone(buffer)),
            // The buffer is an argument, and so is freed after the lock is let go.
            Occupied(_) => return Err(taken(address)),
        }
        Ok(address)
    }

    /// Gives back the buffer that starts at `address`. Any other address is an error, and changes
    /// nothing.
    #[inline]
    pub fn remove(&self, address: u64) -> Result<Buffer> {
        let mut shard = self.shard(address).lock();
        let found = shard.remove(&address);
        if shard.capacity() > SMALL_SHARD.max(8 * shard.len()) {
            shard.shrink_to(SMALL_SHARD / 2);
        }
        drop(shard);
        match found {
            Some(Held::Alone(buffer)) => Ok(buffer),
            Some(Held::Lent(buffer, process)) => Ok(take_back(buffer, process)),
            None if address == 0 => Ok(Buffer::empty()),
            None => Err(unknown(address)),
        }
    }

    /// Calls [`Buffer::use_on`] on the buffer that starts at `address`.
    pub fn use_on(&self, address: u64, stream: &Stream) -> Result<()> {
        let mut shard = self.shard(address).lock();
        let (buffer, process) = match shard.remove(&address) {
            Some(Held::Alone(buffer)) => (Arc::new(buffer), Process::current()),
            Some(Held::Lent(buffer, process)) if Arc::strong_count(&buffer) > 1 => {
                (buffer, process)
            }
            Some(Held::Lent(buffer, _)) => (buffer, Process::current()),
            None if address == 0 => return Ok(()),
            None => return Err(unknown(address)),
        };
        shard.insert(address, Held::Lent(buffer.clone(), process));
        drop(shard);
        buffer.use_on(stream)
    }

    /// Whether a buffer here starts at `address`.
    pub fn contains(&self, address: u64) -> bool {
        self.shard(address).lock().contains_key(&address)
    }

    /// The [`region_id`](Buffer::region_id) of the buffer that starts at `address`, if one does.
    pub fn region_id(&self, address: u64) -> Option<u64> {
        Some(match self.shard(address).lock().get(&address)? {
            Held::Alone(buffer) => buffer.region_id(),
            Held::Lent(buffer, _) => buffer.region_id(),
        })
    }

    /// How many buffers are here.
    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.lock().len()).sum()
    }

    /// Whether no buffer is here.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn shard(&self, address: u64) -> &Lock<HashMap<u64, Held, foldhash::fast::RandomState>> {
        &self.shards[FixedState::default().hash_one(address) as usize % SHARDS].0
    }
}

/// Waits for the calls of `use_on` that other threads of `process` have begun.
#[cold]
fn take_back(mut lent: Arc<Buffer>, process: Process) -> Buffer {
    loop {
        match Arc::try_unwrap(lent) {
            Ok(buffer) => return buffer,
            Err(still_lent) if process.is_current() => lent = still_lent,
            // The parent's thread keeps the buffer for good, and there is nothing to free.
            Err(_) => return Buffer::empty(),
        }
        std::thread::sleep(Duration::from_micros(50));
    }
}

#[cold]
fn without_address(buffer: Buffer) -> Result<u64> {
    match buffer.device() {
        None => Ok(0),
        Some(device) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("the buffers of {} have no addresses", device.info()),
        )),
    }
}

#[cold]
fn taken(address: u64) -> Error {
    invalid(format!(
        "another device's buffer is at {address:#x}; keep one table for each device"
    ))
}

#[cold]
fn unknown(address: u64) -> Error {
    invalid(format!(
        "no live buffer starts at {address:#x}: it was freed already, or was not allocated here"
    ))
}

impl Default for AddressTable {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for AddressTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddressTable({} buffers)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Backend, Policy, Pool, Request, Stats};

    fn pool(backend: Backend) -> Pool {
        Policy::BFC.pool(&backend.open(0).unwrap()).unwrap()
    }

    fn on_eight_threads(work: impl Fn() + Sync) {
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(&work)));
    }

    #[test]
    fn empty_buffers_from_eight_threads_touch_nothing() {
        let (pool, table) = (pool(Backend::Host), AddressTable::new());
        on_eight_threads(|| {
            for alignment in [1, 4096].repeat(1000) {
                let buffer = pool.allocate(Request::new(0).alignment(alignment));
                assert_eq!(table.insert(buffer.unwrap()).unwrap(), 0);
                table.remove(0).unwrap().free().unwrap();
            }
        });
        assert!(table.is_empty());
        assert_eq!(pool.stats(), Stats::default());
    }

    #[test]
    fn of_racing_frees_exactly_one_gets_the_buffer() {
        let (pool, table) = (pool(Backend::Host), AddressTable::new());
        let insert = |size| table.insert(pool.allocate(size).unwrap()).unwrap();
        let addresses: Vec<_> = (1..=10_000).map(insert).collect();
        assert_eq!(table.len(), 10_000);
        assert!(addresses.iter().all(|&at| table.contains(at)));
        let won = std::sync::Mutex::new(Vec::new());
        on_eight_threads(|| {
            for buffer in addresses.iter().flat_map(|&at| table.remove(at)) {
                won.lock().unwrap().push(buffer.size());
            }
        });
        let mut won = won.into_inner().unwrap();
        won.sort_unstable();
        assert!(won.into_iter().eq(1..=10_000));
        assert_eq!(pool.stats().live_buffers, 0);
    }

    #[test]
    fn an_address_inside_a_buffer_frees_nothing() {
        let (pool, table) = (pool(Backend::Host), AddressTable::new());
        let address = table.insert(pool.allocate(4096).unwrap()).unwrap();
        let error = table.remove(address + 64).unwrap_err();
        assert!(error.to_string().contains("no live buffer starts at 0x"));
        assert!(table.contains(address));
        drop(table);
        assert_eq!(pool.stats().live_buffers, 0);
    }

    #[test]
    fn an_observer_may_use_the_table() {
        struct Looks(Arc<AddressTable>);
        impl crate::allocator::Observer for Looks {
            fn observe(&self, event: crate::allocator::Event<'_>) {
                assert!(
                    self.0.len()
                        == usize::from(matches!(event, crate::allocator::Event::Use { .. }))
                );
            }
        }
        let (device, table) = (
            stowage_mock::Mock::new(0, 1 << 30).device().unwrap(),
            Arc::default(),
        );
        let builder = Pool::builder(&device).observer(Arc::new(Looks(Arc::clone(&table))));
        let pool = builder.build(Policy::BFC).unwrap();
        let address = table.insert(pool.allocate(64).unwrap()).unwrap();
        table
            .use_on(address, &device.create_stream().unwrap())
            .unwrap();
        assert_eq!(table.remove(address).unwrap().size(), 64);
    }

    #[test]
    fn a_buffer_with_no_address_is_refused_and_freed() {
        let (pool, table) = (pool(Backend::Dry), AddressTable::new());
        let error = table.insert(pool.allocate(64).unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_eq!(pool.stats().live_buffers, 0);
    }
}
