//! An explanation as JSON. `docs/memory-problems.md` lists the fields.

use super::diagnosis::Diagnosis;
use super::findings::Explanation;
use super::holders;
use super::remedies::Verdict;
use super::room::Limiter;
use crate::source;
use serde_json::{Value, json};

const MOST_HOLDERS: usize = 1000;

pub fn object(explanation: &Explanation) -> Value {
    let Explanation {
        origin, diagnosis, ..
    } = explanation;
    let (shown, rest) = holders::shorten(&explanation.holders, MOST_HOLDERS);
    let holders = shown.into_iter().chain(&rest).map(|holder| {
        json!({"name": holder.group.name(), "bytes": holder.bytes, "buffers": holder.buffers})
    });
    let growth = explanation.growth.iter().map(|growth| {
        json!({
            "name": growth.group.name(),
            "bytes": growth.bytes,
            "buffers": growth.buffers,
            "bytes_per_step": growth.bytes_per_step,
        })
    });
    let diagnosis = diagnosis.as_ref();
    json!({
        "device": origin.device,
        "cause": diagnosis.map(|diagnosis| diagnosis.cause.name()),
        "cause_is_proven": diagnosis.map(|diagnosis| diagnosis.is_proven),
        "survived": diagnosis.map(|_| explanation.survived_for.is_some()),
        "limited_by": diagnosis.and_then(|diagnosis| diagnosis.limiter).map(limiter_name),
        "has_history": !origin.lacks_history,
        "failed_request_bytes": diagnosis.map(|diagnosis| diagnosis.failure.bytes),
        "failed_request_name": diagnosis.map(|diagnosis| &diagnosis.failure.name),
        "at_failure": diagnosis.map(at_failure),
        "must_go_bytes": explanation.must_go_bytes(),
        "peak_live_bytes": explanation.peak_live_bytes,
        "peak_held_bytes": origin.peak_held_bytes,
        "capacity_bytes": origin.capacity_bytes,
        "holders": Value::from_iter(holders),
        "steps": explanation.steps.as_ref().map(|steps| steps.count()),
        "growth": Value::from_iter(growth),
        "remedies": remedies(explanation),
        "notes": source::notes(origin),
    })
}

pub fn limiter_name(limiter: Limiter) -> &'static str {
    match limiter {
        Limiter::Stowage => "stowage",
        Limiter::PyTorch => "pytorch",
    }
}

fn at_failure(diagnosis: &Diagnosis) -> Value {
    let failure = &diagnosis.failure;
    json!({
        "live_bytes": diagnosis.live_bytes,
        "pending_bytes": failure.pending_bytes,
        "held_bytes": failure.held_bytes,
        "idle_in_private_pools_bytes": diagnosis.private_idle_bytes(),
        "largest_free_range": failure.largest_free_range,
        "device_free_bytes": failure.device_free_bytes,
        "room_bytes": diagnosis.room.known(),
    })
}

fn remedies(explanation: &Explanation) -> Value {
    let change = explanation.change.iter().map(|change| {
        json!({
            "allocator": null,
            "settings": null,
            "change": change.name,
            "how": change.how,
            "saves_bytes": change.saves_bytes,
            "needs_bytes": null,
            "fits": null,
            "steps_bought": null,
        })
    });
    let allocators = explanation.remedies.list.iter().map(|remedy| {
        let (fits, steps_bought) = match remedy.verdict {
            Some(Verdict::Fits) => (Some(true), None),
            Some(Verdict::Buys { steps }) => (None, Some(steps)),
            Some(Verdict::TooMuch) => (Some(false), None),
            Some(Verdict::Unknown) | None => (None, None),
        };
        json!({
            "allocator": remedy.allocator.name(),
            "settings": remedy.allocator.settings(),
            "change": null,
            "how": remedy.allocator.how(&explanation.origin),
            "saves_bytes": remedy.saves_bytes,
            "needs_bytes": remedy.needs_bytes,
            "fits": fits,
            "steps_bought": steps_bought,
        })
    });
    change.chain(allocators).collect()
}
