//! Files stored with 0.2 open whole.

use std::path::Path;
use stowage::trace::{Failure, Format, Origin, Trace};

fn read(name: &str) -> Trace {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("files/0.2")
        .join(name);
    Trace::read_all(path).unwrap().remove(0)
}

#[test]
fn a_recording_that_ends_with_a_failed_request_says_so() {
    let trace = read("failed.csv");
    let (origin, failure): (&Origin, &Failure) =
        (trace.origin(), trace.origin().failure.as_ref().unwrap());
    assert_eq!(
        (origin.format, trace.name(0)),
        (Format::Trace, Some("weights"))
    );
    assert_eq!(
        (failure.bytes, failure.name.as_deref()),
        (4 << 20, Some("logits"))
    );
    assert!(failure.is_event && failure.event == 1 && failure.held_bytes.is_none());
}

#[test]
fn a_profile_opens_with_its_operators_its_device_and_its_failure() {
    let trace = read("profile.json");
    let origin = trace.origin();
    assert_eq!(
        (origin.format, origin.device.as_deref()),
        (Format::Profile, Some("cuda:0"))
    );
    assert_eq!(
        (origin.capacity_bytes, origin.peak_held_bytes),
        (Some(16 << 30), Some(12 << 30))
    );
    assert!(origin.other_devices.is_empty() && origin.sites_in_model.is_empty());
    assert!(!origin.lacks_history && !origin.expandable_segments && origin.live_before == 0);

    let failure = origin.failure.as_ref().unwrap();
    assert_eq!((failure.earlier_failures, failure.pending_bytes), (0, 0));
    let names: Vec<_> = (0..trace.events().len())
        .filter_map(|at| trace.name(at))
        .collect();
    assert_eq!(names, ["aten::linear"]);
    assert_eq!(trace.with_failed_request().peak_live_bytes(), 20 << 30);
    assert!(Trace::read_cpu("no such file").is_err());
}
