//! Tells a listener where the device has memory, as libraries that register it by address need.

use std::fmt;
use std::sync::OnceLock;

/// What happens to a range of device memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryChange {
    /// The driver has just allocated it.
    Allocated,
    /// It is about to be freed.
    Freeing,
    /// A piece has just been mapped there.
    Mapped,
    /// That piece is about to be unmapped.
    Unmapping,
}

type Callback = Box<dyn Fn(MemoryChange, u64, u64) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Observer(OnceLock<Callback>);

impl Observer {
    /// False if there is a callback already.
    pub fn set(&self, callback: Callback) -> bool {
        self.0.set(callback).is_ok()
    }

    pub fn tell(&self, change: MemoryChange, address: u64, size: u64) {
        if let Some(callback) = self.0.get() {
            callback(change, address, size);
        }
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observer")
    }
}
