//! Buffers that are known by their addresses alone.
//!
//! An address has one slot, where it costs one atomic operation and no search. If the slot is
//! taken, the buffer spills into a map, under the slot's lock.

mod slot;

use crate::{Buffer, Error, ErrorKind, Result, Stream, invalid};
use dashmap::DashMap;
use slot::Slot;
use std::fmt;
use std::hash::{BuildHasherDefault, Hasher};

const SLOTS: usize = 4096;
/// The golden ratio, as a fraction of 2^64.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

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
    slots: Box<[Slot]>,
    spill: DashMap<u64, Buffer, BuildHasherDefault<AddressHasher>>,
}

impl AddressTable {
    /// An empty table, which takes 256 KiB.
    pub fn new() -> Self {
        Self {
            slots: (0..SLOTS).map(|_| Slot::default()).collect(),
            spill: DashMap::default(),
        }
    }

    /// Keeps a buffer and returns its address. It fails, and frees the buffer, if the backend has
    /// no addresses or if another device's buffer is here under the same one.
    #[inline]
    pub fn insert(&self, buffer: Buffer) -> Result<u64> {
        let Some(address) = buffer.device_address() else {
            return without_address(buffer);
        };
        let refused = self.slot(address).with(|held, spilled| {
            if held.is_some() || *spilled != 0 {
                return self.insert_among_others(held, spilled, address, buffer);
            }
            *held = Some((address, buffer));
            None
        });
        match refused {
            None => Ok(address),
            Some(_) => Err(taken(address)),
        }
    }

    /// Gives back the buffer that starts at `address`. Any other address is an error, and changes
    /// nothing.
    #[inline]
    pub fn remove(&self, address: u64) -> Result<Buffer> {
        let found = self.slot(address).with(|held, spilled| {
            (held.take_if(|held| held.0 == address))
                .or_else(|| self.spill.remove(&address).inspect(|_| *spilled -= 1))
        });
        match found {
            Some((_, buffer)) => Ok(buffer),
            None if address == 0 => Ok(Buffer::empty()),
            None => Err(unknown(address)),
        }
    }

    /// Calls [`Buffer::use_on`] on the buffer that starts at `address`.
    pub fn use_on(&self, address: u64, stream: &Stream) -> Result<()> {
        match self.inspect(address, |buffer| buffer.use_on(stream)) {
            Some(result) => result,
            None if address == 0 => Ok(()),
            None => Err(unknown(address)),
        }
    }

    /// Whether a buffer here starts at `address`.
    pub fn contains(&self, address: u64) -> bool {
        self.inspect(address, |_| ()).is_some()
    }

    /// How many buffers are here. It visits every slot.
    pub fn len(&self) -> usize {
        let held = |slot: &&Slot| slot.with(|held, _| held.is_some());
        self.slots.iter().filter(held).count() + self.spill.len()
    }

    /// Whether no buffer is here.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn slot(&self, address: u64) -> &Slot {
        &self.slots[(address.wrapping_mul(MULTIPLIER) >> (u64::BITS - SLOTS.ilog2())) as usize]
    }

    fn inspect<T>(&self, address: u64, look: impl FnOnce(&Buffer) -> T) -> Option<T> {
        self.slot(address).with(|held, _| match held {
            Some((start, buffer)) if *start == address => Some(look(buffer)),
            _ => self.spill.get(&address).map(|buffer| look(&buffer)),
        })
    }

    /// Returns the buffer if its address is here already, to be freed outside the lock.
    #[inline(never)]
    fn insert_among_others(
        &self,
        held: &mut Option<(u64, Buffer)>,
        spilled: &mut u32,
        address: u64,
        buffer: Buffer,
    ) -> Option<Buffer> {
        if held.as_ref().is_some_and(|held| held.0 == address)
            || *spilled != 0 && self.spill.contains_key(&address)
        {
            return Some(buffer);
        }
        // The older one goes, since most buffers die young.
        if let Some((start, older)) = held.replace((address, buffer)) {
            self.spill.insert(start, older);
            *spilled += 1;
        }
        None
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

/// One multiplication. The map reads both ends of a hash, and an address's low bits are zero, so
/// the product's halves are folded together.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    #[inline]
    fn write_u64(&mut self, address: u64) {
        let product = u128::from(self.0 ^ address) * u128::from(MULTIPLIER);
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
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
    fn an_address_is_refused_twice_in_its_slot_and_after_it_has_spilled() {
        let (pool, table) = (pool(Backend::Host), AddressTable::new());
        let (mut held, mut spilled) = (None, 0);
        let mut refuses = |address| {
            let buffer = pool.allocate(64).unwrap();
            (table.insert_among_others(&mut held, &mut spilled, address, buffer)).is_some()
        };
        assert_eq!([1, 1, 2, 1].map(&mut refuses), [false, true, false, true]);
        assert_eq!(pool.stats().live_buffers, 2);
    }

    #[test]
    fn a_buffer_with_no_address_is_refused_and_freed() {
        let (pool, table) = (pool(Backend::Dry), AddressTable::new());
        let error = table.insert(pool.allocate(64).unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_eq!(pool.stats().live_buffers, 0);
    }
}
