//! The pools of one device or budget.

use once_cell::race::OnceBox;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;
use stowage::allocator::Lock;
use stowage::{Policy, Pool, Result, Stats};

#[derive(Debug)]
pub(crate) struct Source {
    /// No other of its family has had it. That of the device itself is 0.
    pub id: u64,
    pub pool: Pool,
    pub can_sleep: bool,
    /// For an engine's own pool, which counts on each buffer being an allocation of the driver.
    segments: OnceBox<Pool>,
}

impl Source {
    pub fn segments(&self) -> Result<&Pool> {
        if let Some(pool) = self.segments.get() {
            return Ok(pool);
        }
        let pool = match self.pool.budget() {
            Some(budget) => Policy::DIRECT.pool_in(&budget),
            None => Policy::DIRECT.pool(self.pool.device()),
        }?;
        Ok(self.segments.get_or_init(|| pool.into()))
    }

    pub fn is_paged(&self) -> bool {
        self.pool.name() == Policy::PAGED.name()
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        std::iter::once(&self.pool).chain(self.segments.get())
    }

    /// The two pools may have had their peaks at different times, so those are upper bounds.
    pub fn stats(&self) -> Stats {
        let own = self.pool.stats();
        self.segments.get().map_or(own, |segments| {
            let ceiling = self.pool.device().usage(self.pool.space()).peak_held_bytes;
            own.plus(&segments.stats(), ceiling)
        })
    }
}

/// A device and its budgets.
#[derive(Debug, Default)]
pub(crate) struct Family {
    /// An engine may copy the device's memory to one that has no access to its mapped pages.
    pub needs_unmapped: AtomicBool,
    count: AtomicU64,
    sources: Lock<Vec<Weak<Source>>>,
    default_idle_timeout: Lock<Option<Duration>>,
    /// The id of each region's source, as last listed. A region's id is never reused.
    sources_by_region: Lock<HashMap<u64, u64>>,
}

impl Family {
    pub fn add(&self, pool: &Pool, can_sleep: bool) -> Arc<Source> {
        let source = Arc::new(Source {
            id: self.count.fetch_add(1, Relaxed),
            pool: pool.clone(),
            can_sleep,
            segments: OnceBox::new(),
        });
        let mut sources = self.sources.lock();
        sources.retain(|other| other.strong_count() != 0);
        sources.push(Arc::downgrade(&source));
        drop(sources);
        let period = *self.default_idle_timeout.lock();
        period.inspect(|&period| pool.set_default_idle_timeout(period));
        source
    }

    pub fn set_default_idle_timeout(&self, period: Duration) {
        let period = *self.default_idle_timeout.lock().get_or_insert(period);
        for source in self.sources() {
            source.pool.set_default_idle_timeout(period);
        }
    }

    pub fn sources(&self) -> Vec<Arc<Source>> {
        self.sources
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// The id of the source that holds a region, or 0 if none does.
    pub fn source_of(&self, region: u64) -> u64 {
        if let Some(&id) = self.sources_by_region.lock().get(&region) {
            return id;
        }
        let mut listed = HashMap::new();
        for source in self.sources() {
            let spans = source.pools().flat_map(Pool::spans);
            listed.extend(spans.map(|span| (span.region, source.id)));
        }
        let id = *listed.entry(region).or_default();
        *self.sources_by_region.lock() = listed;
        id
    }
}
