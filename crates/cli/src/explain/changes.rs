//! What would help other than another allocator: a change to the job, or to what is around it.

use super::diagnosis::{Cause, Diagnosis};
use super::holders::{self, Group, Holder};
use super::room::Limiter;
use crate::source::is_of_pytorch;
use stowage_trace::Trace;

/// How a recording's names for offloaded weights end. Each such buffer is one upload.
pub const OFFLOADED: &str = " (offloaded)";

pub struct Change {
    /// Its name in JSON.
    pub name: &'static str,
    pub how: &'static str,
    /// What it would give back.
    pub saves_bytes: Option<u64>,
}

pub const STOP_OTHERS: &str = "stop what else uses the device; nvidia-smi lists it";
pub const RELEASE_POOLS: &str = "delete unused graphs, or let graphs share one pool";

impl Change {
    pub fn free_growth(bytes: u64) -> Self {
        Self {
            name: "free_growth",
            how: "free what grows",
            saves_bytes: Some(bytes),
        }
    }

    /// Offers offloading to a job that trains nothing, and whose weights are most of what is live.
    pub fn offload(trace: &Trace, diagnosis: &Diagnosis, holders: &[Holder]) -> Option<Self> {
        let are_weights = |name: &str| {
            let is_named = ["weight", "parameter"]
                .iter()
                .any(|word| name.to_lowercase().contains(word));
            (is_named || trace.origin().sites_in_setup.contains(name)) && !name.ends_with(OFFLOADED)
        };
        let weights = (holders.iter())
            .filter(|one| matches!(&one.group, Group::Site(name) if are_weights(name)));
        let (bytes, buffers) = weights.fold((0, 0), |sum, one| {
            (sum.0 + one.bytes, sum.1 + one.buffers.unwrap_or(0))
        });
        // Some must stay for the others to pass through.
        let saves_bytes = bytes - bytes / buffers.max(1);
        let excess = diagnosis
            .needed_bytes()
            .saturating_sub(diagnosis.room.bytes());
        let is_trained = (0..trace.events().len()).any(|at| {
            trace
                .name(at)
                .is_some_and(|name| name.ends_with("(backward pass)"))
        });
        let helps = saves_bytes > excess && 2 * bytes > holders::total(holders);
        (diagnosis.cause == Cause::TooMuchLive && helps && !is_trained).then_some(Self {
            name: "offload",
            how: match is_of_pytorch(trace.origin()) {
                true => "unless it is trained, stowage.offload(model) in place of model.cuda()",
                false => "offload the weights, with stowage::Weights",
            },
            saves_bytes: Some(saves_bytes),
        })
    }

    pub fn that_cures(diagnosis: &Diagnosis) -> Option<Self> {
        let failure = &diagnosis.failure;
        let (name, how, saves_bytes) = match diagnosis.cause {
            Cause::Leak(bytes) => return Some(Self::free_growth(bytes)),
            Cause::IdleInPrivatePools => (
                "release_pools",
                match diagnosis.private_pools.first()?.0.is_of_one_graph() {
                    true => RELEASE_POOLS,
                    false => "keep short-lived tensors out of the pool, or delete it",
                },
                Some(diagnosis.private_idle_bytes()),
            ),
            Cause::CacheKeptFromPrivatePool => (
                "empty_cache",
                "call torch.cuda.empty_cache() before the capture or pool",
                failure.empty_segment_bytes,
            ),
            Cause::PendingFrees => (
                "synchronize",
                "call torch.cuda.synchronize() before the request",
                Some(failure.pending_bytes),
            ),
            Cause::KeptForOtherStream => (
                "one_stream",
                "allocate on one stream, and lend tensors to the others",
                failure.idle_bytes_of_other_streams,
            ),
            Cause::Refused => (
                "raise_limit",
                "lift the job's cap, or stop what else uses the device",
                None,
            ),
            Cause::Taken(whole) => (
                "stop_others",
                STOP_OTHERS,
                Some(whole - diagnosis.room.bytes()),
            ),
            Cause::TooMuchLive | Cause::Fragmentation => {
                let reachable = failure
                    .held_bytes?
                    .saturating_add(failure.device_free_bytes?);
                let limiter = diagnosis
                    .limiter
                    .filter(|_| diagnosis.wanted_bytes() <= Some(reachable))?;
                ("raise_limit", raise(limiter), None)
            }
        };
        Some(Self {
            name,
            how,
            saves_bytes,
        })
    }
}

pub fn raise(limiter: Limiter) -> &'static str {
    match limiter {
        Limiter::Stowage => "raise Stowage's limit, or the budget's",
        Limiter::PyTorch => "raise torch.cuda.set_per_process_memory_fraction",
    }
}
