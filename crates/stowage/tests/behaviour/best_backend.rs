//! Which backend is chosen where drivers run on the host's own processor.

use stowage::Backend;

#[test]
fn a_software_driver_never_beats_the_host() {
    let best = Backend::best();
    let names: Vec<_> = (0..best.count().unwrap())
        .filter_map(|ordinal| Some(best.open(ordinal).ok()?.info().name.clone()))
        .collect();
    // Lavapipe, PoCL before and since release 4, and Intel's runtime.
    let software = ["llvmpipe", "pthread", "cpu-", "CPU", "Processor"];
    let is_hardware = |name: &String| !software.iter().any(|word| name.contains(word));
    assert!(names.iter().any(is_hardware), "{best} has only {names:?}");
}
