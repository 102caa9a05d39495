//! The suite on the backends that need no driver.

use stowage_conformance::{Suite, Verdict};
use stowage_core::{Error, ErrorKind};
use stowage_host::{Dry, Host};

#[test]
fn the_host_conforms() {
    let report = Suite::new(|| Ok(Host::new(0))).run();
    report.assert_passed();
    assert!(!report.skips().any(|skip| skip.case.contains("exactly")));
}

#[test]
fn the_dry_device_conforms_and_skips_what_needs_data() {
    let report = Suite::new(|| Ok(Dry::new(0))).run();
    report.assert_passed();
    let text = report.to_string();
    let line = "skipped bfc       fills_touch_exactly_their_range: the device cannot fill or copy";
    assert!(text.contains(line), "{text}");
}

#[test]
fn a_device_that_does_not_open_is_a_failure() {
    let report = Suite::<Dry>::new(|| Err(Error::new(ErrorKind::Unavailable, "no driver"))).run();
    assert!(!report.passed());
    assert!(
        matches!(&report.outcomes[0].verdict, Verdict::Failed(why) if why.contains("no driver"))
    );
}

#[test]
#[should_panic(expected = "0 passed")]
fn a_run_of_no_case_has_not_passed() {
    let suite = Suite::new(|| Ok(Dry::new(0))).only("no such case");
    suite.run().assert_passed();
}
