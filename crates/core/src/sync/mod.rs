//! What the floors above share: the lock, per-thread storage, forks and the background thread.

pub(crate) mod background;
mod lock;
mod per_thread;
mod primitives;
mod process;
mod word;
#[cfg(not(loom))]
mod words;

pub use lock::{Lock, LockGuard};
pub(crate) use per_thread::{PerThread, Thread};
pub(crate) use primitives::{AtomicBool, AtomicU64, Backoff, fence};
pub use process::Process;
pub(crate) use process::{UnderWay, stay_loaded};
