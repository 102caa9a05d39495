//! Buffers that are known by their addresses alone.

use crate::{Buffer, Error, ErrorKind, Result, Stream, invalid};
use dashmap::{DashMap, Entry};
use std::fmt;
use std::hash::{BuildHasherDefault, Hasher};

/// A pool has one lock, so more would only spread the entries over more cache lines.
const SHARDS: usize = 4;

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
    buffers: DashMap<u64, Buffer, BuildHasherDefault<AddressHasher>>,
}

impl AddressTable {
    /// An empty table.
    pub fn new() -> Self {
        Self {
            buffers: DashMap::with_hasher_and_shard_amount(Default::default(), SHARDS),
        }
    }

    /// Keeps a buffer and returns its address. It fails, and frees the buffer, if the backend has
    /// no addresses or if another device's buffer is here under the same one.
    #[inline]
    pub fn insert(&self, buffer: Buffer) -> Result<u64> {
        let Some(address) = buffer.device_address() else {
            return without_address(buffer);
        };
        match self.buffers.entry(address) {
            Entry::Vacant(vacant) => {
                vacant.insert(buffer);
                Ok(address)
            }
            Entry::Occupied(_) => Err(taken(address)),
        }
    }

    /// Gives back the buffer that starts at `address`. Any other address is an error, and changes
    /// nothing.
    #[inline]
    pub fn remove(&self, address: u64) -> Result<Buffer> {
        match self.buffers.remove(&address) {
            Some((_, buffer)) => Ok(buffer),
            None if address == 0 => Ok(Buffer::empty()),
            None => Err(unknown(address)),
        }
    }

    /// Calls [`Buffer::use_on`] on the buffer that starts at `address`.
    pub fn use_on(&self, address: u64, stream: &Stream) -> Result<()> {
        match self.buffers.get(&address) {
            Some(buffer) => buffer.use_on(stream),
            None if address == 0 => Ok(()),
            None => Err(unknown(address)),
        }
    }

    /// Whether a buffer here starts at `address`.
    pub fn contains(&self, address: u64) -> bool {
        self.buffers.contains_key(&address)
    }

    /// How many buffers are here.
    pub fn len(&self) -> usize {
        self.buffers.len()
    }

    /// Whether no buffer is here.
    pub fn is_empty(&self) -> bool {
        self.buffers.is_empty()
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
        let product = u128::from(self.0 ^ address) * 0x9e37_79b9_7f4a_7c15;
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
        let addresses: Vec<_> = (1..=2000).map(insert).collect();
        let won = std::sync::Mutex::new(Vec::new());
        on_eight_threads(|| {
            for buffer in addresses.iter().flat_map(|&at| table.remove(at)) {
                won.lock().unwrap().push(buffer.size());
            }
        });
        let mut won = won.into_inner().unwrap();
        won.sort_unstable();
        assert!(won.into_iter().eq(1..=2000));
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
    fn a_buffer_with_no_address_is_refused_and_freed() {
        let (pool, table) = (pool(Backend::Dry), AddressTable::new());
        let error = table.insert(pool.allocate(64).unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_eq!(pool.stats().live_buffers, 0);
    }
}
