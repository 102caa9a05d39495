//! What PyTorch's private pools hold: those of CUDA graphs, and `MemPool`s.

use std::collections::BTreeMap;
use stowage_trace::{Event, PrivatePool, Trace};

#[derive(Default)]
pub struct Usage {
    pub held_bytes: u64,
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    /// The first named buffer that it served.
    pub first_site: Option<String>,
}

impl Usage {
    pub fn idle_bytes(&self) -> u64 {
        self.held_bytes.saturating_sub(self.live_bytes)
    }
}

/// The pools that hold memory after the first `end` events, the idlest first.
pub fn after(trace: &Trace, end: usize) -> Vec<(PrivatePool, Usage)> {
    let (origin, mut pools) = (trace.origin(), BTreeMap::<_, Usage>::new());
    for segment in &origin.private_segments {
        if segment.taken <= end && segment.given_back.is_none_or(|event| event > end) {
            let held = &mut pools.entry(segment.pool).or_default().held_bytes;
            *held = held.saturating_add(segment.bytes);
        }
    }
    let mut in_slot = BTreeMap::new();
    for (index, event) in trace.events()[..end].iter().enumerate() {
        if let Event::Alloc { slot, size, .. } = *event
            && let Some(&pool) = origin.private_buffers.get(&index)
            && let Some(usage) = pools.get_mut(&pool)
        {
            in_slot.insert(slot, pool);
            usage.live_bytes += size;
            usage.peak_live_bytes = usage.peak_live_bytes.max(usage.live_bytes);
            if usage.first_site.is_none() {
                usage.first_site = trace.name(index).map(Into::into);
            }
        } else if let Event::Free { slot, size, .. } = *event
            && let Some(usage) = in_slot.remove(&slot).and_then(|pool| pools.get_mut(&pool))
        {
            usage.live_bytes -= size;
        }
    }
    let mut pools = Vec::from_iter(pools);
    pools.sort_by_key(|(_, usage)| std::cmp::Reverse(usage.idle_bytes()));
    pools
}

pub fn idle_bytes(pools: &[(PrivatePool, Usage)]) -> u64 {
    let idle = pools.iter().map(|(_, usage)| usage.idle_bytes());
    idle.fold(0, u64::saturating_add)
}
