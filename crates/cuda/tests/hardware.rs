//! The conformance suite on the machine's own driver, where there is one.

use std::io::Write;
use stowage_conformance::Suite;
use stowage_core::ErrorKind;
use stowage_cuda::Cuda;

#[test]
fn each_device_conforms_or_a_plain_error_says_there_is_none() {
    match Cuda::count() {
        Ok(count) => (0..count).for_each(|ordinal| {
            let suite = Suite::new(|| Cuda::new(ordinal)).stall(Cuda::stall);
            suite.run().assert_passed();
        }),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
            assert_eq!(Cuda::new(0).unwrap_err().to_string(), error.to_string());
            // Not `eprintln!`, which the test harness hides.
            writeln!(std::io::stderr(), "skipped CUDA hardware: {error}").unwrap();
        }
    }
}
