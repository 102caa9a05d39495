//! Idle memory that is charged to a pool and kept outside its allocator.

use std::sync::Weak;
use std::time::{Duration, Instant};
use stowage_core::Lock;

/// Keeps things for reuse that are [charged](crate::Pool::charge) to a pool, such as images with
/// their own memory. Once [added](crate::Pool::add_cache), it is trimmed whenever the pool is.
pub trait Cache: Send + Sync {
    /// Gives back at least `bytes`, or all that it can within `patience`. It runs on any thread,
    /// and must not allocate.
    fn give_back(&self, bytes: u64, patience: Duration);
}

#[derive(Default)]
pub(super) struct Caches(Lock<Vec<Weak<dyn Cache>>>);

impl Caches {
    pub fn add(&self, cache: Weak<dyn Cache>) {
        let mut caches = self.0.lock();
        caches.retain(|cache| cache.strong_count() != 0);
        caches.push(cache);
    }

    /// Asks each in turn for what `excess` says is still held too much.
    pub fn trim(&self, excess: impl Fn() -> u64, patience: Duration) {
        let (caches, start) = (self.0.lock().clone(), Instant::now());
        for cache in caches.iter().filter_map(Weak::upgrade) {
            cache.give_back(excess(), patience.saturating_sub(start.elapsed()));
        }
    }
}
