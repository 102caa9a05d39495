//! How much the job's allocator could have held when a request failed.

use crate::source::is_of_pytorch;
use stowage_models::pytorch_segment_size;
use stowage_trace::{Failure, Origin};

/// A CUDA context and its libraries take some hundreds of MiB that no file shows. This much of a
/// device, and at most a sixteenth, is taken to be out of PyTorch's reach.
const CONTEXT_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    /// What it held and what the driver had free.
    Measured(u64),
    Limit(u64),
    /// The device's memory, less a context.
    Estimated(u64),
    /// The most that the file shows it to have had.
    AtLeast(u64),
}

/// Who set a limit below what the device had to give.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Limiter {
    Stowage,
    PyTorch,
}

impl Room {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Measured(bytes)
            | Self::Limit(bytes)
            | Self::Estimated(bytes)
            | Self::AtLeast(bytes) => bytes,
        }
    }

    pub fn known(self) -> Option<u64> {
        (!matches!(self, Self::AtLeast(_))).then(|| self.bytes())
    }

    pub fn is_exact(self) -> bool {
        matches!(self, Self::Measured(_) | Self::Limit(_))
    }

    pub fn of(
        origin: &Origin,
        failure: &Failure,
        live_bytes: u64,
        peak_live_bytes: u64,
    ) -> (Self, Option<Limiter>) {
        let shown = peak_live_bytes.max(failure.earlier_peak_held_bytes.unwrap_or(0));
        let held = failure.held_bytes.unwrap_or(live_bytes);
        let Some(free) = failure.device_free_bytes else {
            let room = match origin.capacity_bytes {
                Some(memory) if is_of_pytorch(origin) => {
                    Self::Estimated(less_context(memory).max(shown).min(memory))
                }
                Some(limit) => Self::Limit(limit),
                None => Self::AtLeast(shown),
            };
            return (room, None);
        };
        let (reachable, stowage) = (
            held.saturating_add(free),
            origin.stowage_pool.map(|_| Limiter::Stowage),
        );
        match (origin.limit_bytes, origin.capacity_bytes) {
            (Some(limit), _) if limit < reachable => {
                (Self::Limit(limit), stowage.or(Some(Limiter::PyTorch)))
            }
            (_, Some(limit)) if limit < reachable => (Self::Limit(limit), stowage),
            // Stowage asks the driver again for a while, so only a limit leaves this much free.
            _ if stowage.is_some() && free >= pytorch_segment_size(failure.bytes) => {
                (Self::AtLeast(shown), stowage)
            }
            _ if failure.held_bytes.is_some() => (Self::Measured(reachable), None),
            _ => (Self::AtLeast(reachable), None),
        }
    }
}

pub fn less_context(memory: u64) -> u64 {
    memory - CONTEXT_BYTES.min(memory / 16)
}
