//! Turns a Chrome trace of `torch.profiler` into traces, reading it as a stream.
//!
//! The file is in no order of time, so the memory events and the operators are kept, in a few dozen
//! bytes each, and everything else is passed over.

mod buffers;
mod events;
mod finite;
mod json;
mod memory_event;
mod operators;
mod pairing;

use self::events::{Events, Kind};
use crate::input::Input;
use crate::{Error, Trace};

/// Whether `head` already shows that JSON is a profile.
pub(crate) fn is_profile(head: &[u8]) -> bool {
    String::from_utf8_lossy(head).contains("\"traceEvents\"")
}

/// A trace for each device with memory events: the accelerators in order, then the CPU.
pub(crate) fn read(input: Input) -> Result<Vec<Trace>, Error> {
    let mut events = Events::default();
    let memory_sizes = json::read(input, |event| events.add(event))?;
    let Events {
        mut devices,
        operators,
        ..
    } = events;
    if devices.is_empty() {
        return Err(Error::new(
            "the profile has no memory events; record it with torch.profiler.profile(profile_memory=True)",
        ));
    }
    for events in devices.values_mut() {
        events.sort_unstable_by(|a, b| a.time.total_cmp(&b.time).then(a.order.cmp(&b.order)));
    }
    let (names, step_ends) = operators.name(devices.values_mut());
    devices
        .into_iter()
        .map(|(device, events)| {
            let mut trace = buffers::into_trace(events, &names, &step_ends)?;
            trace.origin.device = Some(device.to_string());
            if device.kind != Kind::Cpu {
                trace.origin.capacity_bytes = memory_sizes.get(&device.ordinal).copied();
            }
            Ok(trace)
        })
        .collect()
}
