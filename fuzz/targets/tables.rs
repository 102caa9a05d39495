//! Traces and lifetime tables: whatever is accepted is sound, and survives being written again.
#![no_main]

use stowage::trace::{Event, Trace, TraceWriter, lifetimes};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = lifetimes::from_reader(bytes);
    let Ok(trace) = Trace::from_reader(bytes) else {
        return;
    };
    let mut writer = TraceWriter::new(Vec::new()).unwrap();
    for (index, &event) in trace.events().iter().enumerate() {
        match event {
            Event::Alloc { slot, stream, size } => {
                writer.alloc(slot.into(), size, stream.into(), trace.name(index))
            }
            Event::Free { slot, stream, .. } => writer.free(slot.into(), stream.into()),
            Event::Use { slot, stream } => writer.use_on(slot.into(), stream.into()),
            _ => writer.step(),
        }
        .unwrap();
    }
    let again = Trace::from_reader(&writer.into_inner()[..]).unwrap();
    assert_eq!(
        (again.event_count(), again.peak_live_bytes()),
        (trace.event_count(), trace.peak_live_bytes())
    );
});
