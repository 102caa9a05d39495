//! A limit that a device shares with other processes.

use crate::driver::{Neighbour, Result};

/// A device's membership of a group of processes. No call waits for another process.
pub trait Group: Send + Sync {
    /// The group's name.
    fn name(&self) -> &str;
    /// The most that all members together may hold.
    fn limit(&self) -> Option<u64>;
    /// Counts `bytes` more for this member, or returns false if they do not fit.
    fn charge(&self, bytes: u64) -> Result<bool>;
    /// Undoes a charge.
    fn refund(&self, bytes: u64);
    /// How much more this member could charge at the last look. It takes no lock.
    fn room(&self) -> u64;
    /// Reads what the others hold now, and returns the room.
    fn look(&self) -> u64;
    /// Asks the others for memory, unless they have none that could help.
    fn ask(&self, shortage: Shortage, may_evict: bool) -> Option<Box<dyn Appeal + '_>>;
    /// The others, largest first.
    fn neighbours(&self) -> Vec<Neighbour>;
}

/// What a member lacks.
#[derive(Debug, Clone, Copy)]
pub enum Shortage {
    /// Room under the group's limit to hold this many bytes in all.
    Limit(u64),
    /// This many bytes, which the driver has refused.
    Driver(u64),
}

/// A request to the other members. Once it is dropped they evict no more for it.
pub trait Appeal {
    /// Whether each has given what it will.
    fn is_answered(&self) -> bool;
}
