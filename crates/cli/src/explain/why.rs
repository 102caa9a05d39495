//! A diagnosis in words, with the figures that prove it.

use super::diagnosis::{Cause, Diagnosis};
use super::private;
use super::room::Room;
use crate::text::{count, printable};
use stowage::Size;
use stowage_trace::{Format, Origin};

pub const LESS_LIVE: &str = "a smaller batch, activation checkpointing, lower precision, or torch.no_grad() where nothing is trained";

pub fn title(cause: Cause, is_proven: bool) -> String {
    let words = match cause {
        Cause::TooMuchLive => "too much is live",
        Cause::Leak(_) => "a leak",
        Cause::Fragmentation => "fragmentation",
        Cause::IdleInPrivatePools => "idle memory was kept in private pools",
        Cause::CacheKeptFromPrivatePool => "idle memory was kept from a private pool",
        Cause::PendingFrees => "streams had not finished with freed memory",
        Cause::KeptForOtherStream => "idle memory was kept for other streams",
        Cause::Refused => return "a cap on the job, or another process".into(),
        Cause::Taken(_) => "another process",
    };
    format!("{}{words}", if is_proven { "" } else { "probably " })
}

pub fn proof(diagnosis: &Diagnosis, origin: &Origin) -> String {
    let sum = format!(
        "{} live and {} asked for make {}.",
        Size(diagnosis.live_bytes),
        Size(diagnosis.failure.bytes),
        Size(diagnosis.needed_bytes())
    );
    let parts = [
        Some(sum),
        Some(room(diagnosis, origin)),
        obstacle(diagnosis, origin),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// The allocator that served PyTorch.
pub fn holder(origin: &Origin) -> &'static str {
    origin.stowage_pool.map_or("PyTorch", |_| "Stowage")
}

fn room(diagnosis: &Diagnosis, origin: &Origin) -> String {
    let size = |bytes: Option<u64>| Size(bytes.unwrap_or(0));
    let (held, free) = (
        size(diagnosis.failure.held_bytes),
        size(diagnosis.failure.device_free_bytes),
    );
    let room = Size(diagnosis.room.bytes());
    match diagnosis.room {
        Room::Measured(_) => format!(
            "There was room for {room}: {} held {held}, and {free} was free on the device.",
            holder(origin)
        ),
        Room::AtLeast(_) if diagnosis.limiter.is_some() => format!(
            "The device had {free} free, so Stowage refused at a limit of its own, which is {room} or more. The job's error names it; give it with --capacity."
        ),
        Room::Limit(_) => format!("The limit was {room}."),
        Room::Estimated(_) => format!(
            "The device has {}, of which a process can use about {room}.",
            size(origin.capacity_bytes)
        ),
        Room::AtLeast(_) => format!(
            "The file shows room for {room}, but not whether there was more: give the device's memory or the limit with --capacity."
        ),
    }
}

fn obstacle(diagnosis: &Diagnosis, origin: &Origin) -> Option<String> {
    let failure = &diagnosis.failure;
    if let Cause::Leak(bytes) = diagnosis.cause {
        return Some(format!(
            "Of what was live, {} had been left behind step by step. If the job is meant to keep that, then too much is live.",
            Size(bytes)
        ));
    }
    let Some(idle) = diagnosis.idle_bytes().map(Size) else {
        return match diagnosis.cause {
            Cause::PendingFrees => Some(pending(diagnosis)),
            Cause::Fragmentation if origin.format == Format::Trace => Some(
                "A recording does not show pending streams or other processes; the job's own error does.".into(),
            ),
            _ => None,
        };
    };
    let little_idle = match idle {
        Size(0) => "Nothing that was held was idle.".into(),
        _ => format!("Only {idle} of what was held was idle."),
    };
    Some(match diagnosis.cause {
        Cause::TooMuchLive
            if diagnosis.room.is_exact()
                && origin.capacity_bytes.is_none()
                && diagnosis.limiter.is_none() =>
        {
            format!(
                "{little_idle} If the device is much larger than this room, another process has the rest: give its size with --capacity."
            )
        }
        Cause::IdleInPrivatePools => private_pools(diagnosis)?,
        Cause::CacheKeptFromPrivatePool => format!(
            "{} lay in empty segments, which PyTorch does not give back during a capture or inside use_mem_pool.",
            Size(failure.empty_segment_bytes?)
        ),
        Cause::TooMuchLive | Cause::Leak(_) => little_idle,
        Cause::Fragmentation => match failure.largest_free_range {
            Some(largest) if largest < failure.bytes => format!(
                "{idle} was held but idle, in pieces of at most {}.",
                Size(largest)
            ),
            _ => format!(
                "{idle} was held but idle, and {} could neither use it nor give it back.",
                holder(origin)
            ),
        },
        Cause::PendingFrees => pending(diagnosis),
        Cause::KeptForOtherStream => format!(
            "{idle} was held but idle, and {} of it was kept for other streams, in pieces of up to {}. PyTorch reuses memory only on the stream that first had it.",
            Size(failure.idle_bytes_of_other_streams?),
            Size(failure.largest_range_of_other_streams?)
        ),
        Cause::Refused => format!(
            "PyTorch needed to hold only {}, and was refused. The file cannot tell why. Either the job is capped, as by torch.cuda.set_per_process_memory_fraction, or something else had the memory for a moment. Give a cap with --capacity.",
            Size(diagnosis.wanted_bytes()?)
        ),
        Cause::Taken(whole) => format!(
            "{} {}, so {} had gone to another process, or to a library in this one such as NCCL.",
            match failure.earlier_peak_held_bytes == Some(whole) {
                true => format!("Earlier {} had held", holder(origin)),
                false => "Alone on the device it could hold about".into(),
            },
            Size(whole),
            Size(whole - diagnosis.room.bytes())
        ),
    })
}

fn pending(diagnosis: &Diagnosis) -> String {
    let bytes = Size(diagnosis.failure.pending_bytes);
    format!("Another {bytes} had been freed, but streams were still using it.")
}

fn private_pools(diagnosis: &Diagnosis) -> Option<String> {
    let ((pool, usage), others) = diagnosis.private_pools.split_first()?;
    let kind = match pool.is_of_one_graph() {
        true => "a CUDA graph's",
        false => "a MemPool, or one that graphs share",
    };
    let site =
        (usage.first_site.as_deref()).map(|site| format!(", first used at {}", printable(site)));
    let others = match others.len() as u64 {
        0 => String::new(),
        more => format!(
            " Another {} was idle in {}.",
            Size(private::idle_bytes(others)),
            count(more, "other pool")
        ),
    };
    Some(format!(
        "The pool {pool}, which is {kind}{}, held {} with {} idle.{others} A private pool lends nothing, and gives nothing back until it is deleted.",
        site.unwrap_or_default(),
        Size(usage.held_bytes),
        Size(usage.idle_bytes())
    ))
}
