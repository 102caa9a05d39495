//! The backend against the stand-in driver. Nothing here runs on hardware.
#![cfg(target_os = "linux")]

#[macro_use]
mod engine;
mod adoption;
mod capture;
mod failures;
mod ipc;
mod offloading;
mod peers;
mod retirement;
mod serving;
mod slices;
mod strictness;
mod tensors;
mod waiting;

use stowage_conformance::Suite;
use stowage_core::ErrorKind;
use stowage_cuda::Cuda;
use stowage_cuda_stand_in::StandIn;

const MIB: u64 = 1 << 20;

#[test]
fn the_suite_passes_with_no_skip_and_no_rule_broken() {
    let driver = StandIn::load();
    let report = Suite::new(|| Cuda::new(1)).stall(Cuda::stall).run();
    report.assert_passed();
    assert!(report.device.contains("stand-in"), "{report}");
    let expected = |skip: &&stowage_conformance::Outcome| {
        skip.pool == Some("paged") && skip.case.contains("pinned")
    };
    assert_eq!(report.skips().find(|skip| !expected(skip)), None);
    driver.assert_clean();
}

#[test]
fn a_bad_ordinal_lists_the_valid_ones() {
    let driver = StandIn::load();
    assert_eq!(Cuda::count().unwrap(), 2);
    for ordinal in [2, u32::MAX] {
        let error = Cuda::new(ordinal).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().ends_with("are 0, 1"), "{error}");
    }
    driver.assert_clean();
}
