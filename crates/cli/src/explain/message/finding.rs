//! The cause of a failure, as far as the figures of its message prove it.

use crate::explain::diagnosis::{Cause, is_too_tight};
use crate::explain::room::less_context;
use stowage::Size;
use stowage_trace::logs::{Detail, Engine, Message};

const MAY_BE_A_LEAK: &str = "One moment cannot show whether a leak filled the memory.";

#[derive(Default)]
pub struct Finding {
    pub cause: Option<Cause>,
    pub is_proven: bool,
    /// Whether the engine's own limit stopped it, and not the device.
    pub is_at_limit: bool,
    pub room_bytes: Option<u64>,
    pub must_go_bytes: Option<u64>,
    pub proof: String,
}

pub fn held_bytes(message: &Message) -> Option<u64> {
    let idle = [message.idle_bytes, message.private_idle_bytes]
        .into_iter()
        .flatten();
    Some(idle.fold(message.live_bytes?, u64::saturating_add))
}

impl Finding {
    pub fn of(message: &Message) -> Self {
        let said = |cause, proof: String| Self {
            cause: Some(cause),
            is_proven: true,
            proof,
            ..Self::default()
        };
        let size = |bytes: Option<u64>| Size(bytes.unwrap_or(0));
        match message.detail {
            Detail::SequenceTooLong { tokens, fitting_tokens } => Self {
                room_bytes: message.limit_bytes,
                must_go_bytes: (message.request_bytes.zip(message.limit_bytes)).and_then(|(asked, room)| asked.checked_sub(room)),
                ..said(
                    Cause::TooMuchLive,
                    format!(
                        "What the weights and the activations leave of vLLM's share cannot hold the KV cache of one request of {tokens} tokens.{}",
                        fitting_tokens.map_or(String::new(), |most| format!(" It holds {most}."))
                    ),
                )
            },
            Detail::NoRoomForCache => said(
                Cause::TooMuchLive,
                "The weights and the activations leave nothing of vLLM's share for the KV cache.".into(),
            ),
            Detail::WarmUp { requests } => said(
                Cause::TooMuchLive,
                format!("The KV cache left too little to serve {requests} requests at once."),
            ),
            Detail::ShareNotFree => {
                let (all, free) = (size(message.capacity_bytes), size(message.free_bytes));
                let (asked, used) = (size(message.request_bytes), Size(all.0.saturating_sub(free.0)));
                let proof = format!("vLLM was told to take {asked} of {all}, but {used} was in use before it began, and {free} was free.");
                // A share of nearly all the device leaves no room for vLLM's own context.
                said(if free.0 < less_context(all.0) { Cause::Taken(all.0) } else { Cause::TooMuchLive }, proof)
            }
            Detail::OutsideAllocator => Self::unknown(
                "The driver refused a library or a new context, and not the engine's allocator, so the message has no figures. The device was full: of this job's memory, or of another process's.".into(),
            ),
            Detail::Stowage { cause, .. } => Self::of_stowage(message, cause),
            _ => Self::of_figures(message),
        }
    }

    fn unknown(proof: String) -> Self {
        Self {
            proof,
            ..Self::default()
        }
    }

    /// Stowage knew more than it printed, so its own finding stands.
    fn of_stowage(message: &Message, named: Option<stowage::Cause>) -> Self {
        let figures = Self::of_figures(message);
        let Some(named) = named else { return figures };
        let cause = match named {
            stowage::Cause::TooMuchLive => Some(Cause::TooMuchLive),
            stowage::Cause::Fragmentation => Some(Cause::Fragmentation),
            stowage::Cause::PendingStreams => Some(Cause::PendingFrees),
            stowage::Cause::AnotherProcess => Some(Cause::Taken(0)),
            stowage::Cause::GraphCapture | stowage::Cause::PrivatePools => {
                Some(Cause::IdleInPrivatePools)
            }
            _ => None,
        };
        let proof = match figures.cause == cause {
            true => figures.proof,
            false => format!("Stowage found that {named}."),
        };
        Self {
            must_go_bytes: figures.must_go_bytes.filter(|_| figures.cause == cause),
            is_proven: true,
            cause,
            proof,
            ..figures
        }
    }

    fn of_figures(message: &Message) -> Self {
        let Some(request) = message.request_bytes else {
            return Self::unknown(
                "It has no figures. If it was cut short, paste all of it.".into(),
            );
        };
        let held = held_bytes(message);
        // On Windows the driver lends the host's memory, so more may be held than the device has.
        if message
            .capacity_bytes
            .is_some_and(|all| message.live_bytes > Some(all))
        {
            return Self::of_request_alone(message, request);
        }
        // Without the idle bytes, the free ones show only part of the room.
        let reachable =
            (held.zip(message.free_bytes)).map(|(held, free)| held.saturating_add(free));
        let limit =
            (message.limit_bytes).filter(|&limit| reachable.is_none_or(|bytes| limit < bytes));
        let (Some(live), Some(room)) = (message.live_bytes, limit.or(reachable)) else {
            return Self::of_request_alone(message, request);
        };
        let needed = live.saturating_add(request);
        let sum = format!(
            "{} live and {} asked for make {}.",
            Size(live),
            Size(request),
            Size(needed)
        );
        let of_room = match (limit, message.engine) {
            (Some(_), Engine::LlamaCpp) => {
                format!("{} was free when the model began to load.", Size(room))
            }
            (Some(_), _) => format!("The limit was {}.", Size(room)),
            (None, _) => format!(
                "There was room for {}: {} was held, and {} was free on the device.",
                Size(room),
                Size(held.unwrap_or(0)),
                Size(message.free_bytes.unwrap_or(0))
            ),
        };
        let (cause, is_proven, obstacle) = match limit {
            None => taken(message, needed, room),
            Some(_) => None,
        }
        .unwrap_or_else(|| obstacle(message, needed, room, limit.is_some()));
        let is_of_size = matches!(cause, Some(Cause::TooMuchLive));
        Self {
            cause,
            is_proven,
            is_at_limit: limit.is_some() && message.engine != Engine::LlamaCpp,
            room_bytes: Some(room),
            must_go_bytes: needed
                .checked_sub(room)
                .filter(|&over| over > 0 && is_of_size),
            proof: format!("{sum} {of_room} {obstacle}").trim_end().into(),
        }
    }

    fn of_request_alone(message: &Message, request: u64) -> Self {
        let needed = request.saturating_add(message.live_bytes.unwrap_or(0));
        match message.capacity_bytes.or(message.limit_bytes) {
            Some(most) if needed > most => Self {
                cause: Some(Cause::TooMuchLive),
                is_proven: true,
                must_go_bytes: Some(needed - most),
                proof: format!("The job needed at least {}, and there is only {} in all.", Size(needed), Size(most)),
                ..Self::default()
            },
            Some(_) => Self::unknown("The request alone would fit, and the message does not say what else was live or free.".into()),
            None => Self::unknown(
                "It names the request, but not what was live or how much there was. With the device's size in --capacity, a request that could never fit is told apart.".into(),
            ),
        }
    }
}

/// A cause, whether it is proven, and the sentences that show it.
type Obstacle = (Option<Cause>, bool, String);

/// Whether the job would have fitted in what it could not reach, and that was more than lay idle.
fn taken(message: &Message, needed: u64, room: u64) -> Option<Obstacle> {
    let (capacity, listed) = (message.capacity_bytes?, message.other_processes_bytes);
    let lost = listed
        .filter(|&bytes| bytes > 0)
        .unwrap_or(less_context(capacity).saturating_sub(room));
    let idle = held_bytes(message)? - message.live_bytes?;
    let is_enough =
        needed <= room.saturating_add(lost) && message.free_bytes < message.request_bytes;
    // `cudaMallocAsync` keeps idle memory that the message does not count.
    if !is_enough
        || lost <= capacity / 16
        || (needed <= room && lost <= idle)
        || message.idle_bytes.is_none()
    {
        return None;
    }
    let (lost, cause) = (Size(lost), Some(Cause::Taken(capacity)));
    Some(match listed {
        Some(1..) => (cause, true, format!("Other processes had {lost}.")),
        Some(0) => (
            cause,
            false,
            format!(
                "No other process is listed, so about {lost} had gone to a library in this one, such as NCCL, or to another container."
            ),
        ),
        None => (
            cause,
            false,
            format!(
                "Of the device's {}, about {lost} had gone to another process, or to a library in this one such as NCCL.",
                Size(capacity)
            ),
        ),
    })
}

fn obstacle(message: &Message, needed: u64, room: u64, is_at_limit: bool) -> Obstacle {
    let (idle, private) = (
        message.idle_bytes.unwrap_or(0),
        message.private_idle_bytes.unwrap_or(0),
    );
    let is_static = message.engine == Engine::LlamaCpp;
    let leak = if is_static { "" } else { MAY_BE_A_LEAK };
    let knows_room = is_at_limit || message.idle_bytes.is_some();
    // PyTorch asks the driver for up to 20 MiB where it was asked for less.
    let wanted = message
        .request_bytes
        .map(stowage_models::pytorch_segment_size);
    if !is_at_limit && message.free_bytes >= wanted.map(|bytes| bytes.saturating_add(room / 100)) {
        let proof = "The device had enough free. Either something else had the memory for a moment, or the driver is short of something else, such as the host's memory.";
        (None, false, proof.into())
    } else if needed > room
        && !knows_room
        && message
            .capacity_bytes
            .is_some_and(|all| needed <= less_context(all))
    {
        (None, false, "The rest of the device was idle in the allocator or held by another process, and the message does not say which.".into())
    } else if needed > room {
        (Some(Cause::TooMuchLive), true, leak.into())
    } else if is_too_tight(needed, room) {
        (
            Some(Cause::TooMuchLive),
            true,
            format!(
                "That leaves under 1% to spare, which is tighter than any allocator packs. {leak}"
            ),
        )
    } else if private > idle {
        let proof = format!(
            "{} lay idle in the private pools of CUDA graphs or MemPools, which serve nothing else.",
            Size(private)
        );
        (Some(Cause::IdleInPrivatePools), true, proof)
    } else if is_static {
        (None, false, "So the request should have fitted. Something else took memory meanwhile, or the backend allows no single buffer of that size.".into())
    } else if message.device.as_deref() == Some("mps") || message.detail == Detail::AsyncAllocator {
        (None, false, "So the request should have fitted.".into())
    } else {
        let idle = message.idle_bytes.map_or(
            room - (needed - message.request_bytes.unwrap_or(0)).min(room),
            |_| idle,
        );
        let proof = format!(
            "{} was idle but could not serve the request: it lay in pieces, or was kept for other streams. {leak}",
            Size(idle)
        );
        (Some(Cause::Fragmentation), false, proof)
    }
}
