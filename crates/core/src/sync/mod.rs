//! The lock, the one way to wait, forks and the background thread.

#[doc(hidden)]
pub mod background;
mod lock;
mod primitives;
mod process;
mod wait;
mod word;
#[cfg(not(loom))]
mod words;

pub use lock::{Lock, LockGuard};
pub(crate) use primitives::{AtomicBool, AtomicU64};
pub use process::Process;
pub(crate) use process::{UnderWay, stay_loaded};
pub use wait::wait_until;
pub(crate) use wait::{Backoff, FOR_EVER};
