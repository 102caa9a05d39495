//! Settings strings, and the sizes in them.
#![no_main]

use stowage::{Dry, Platform};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // Those keys create files.
    let lower = text.to_ascii_lowercase();
    if lower.contains("record") || lower.contains("group") {
        return;
    }
    let builder = Platform::builder()
        .ignore_environment()
        .executor(Dry::new(0))
        .executor(Dry::new(2));
    if let Ok(platform) = builder.settings(text).build() {
        let _ = platform.allocate(2, stowage::Request::new(1000).retry(false));
        assert_eq!(platform.pool(2).unwrap().stats().live_bytes, 0);
    }
});
