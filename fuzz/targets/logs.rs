//! Logs and error messages: the bytes alone, and between the openings that each engine's reader seeks.
#![no_main]

use stowage_trace::logs::{self, Contents};

const OPENINGS: [&str; 7] = [
    "",
    "CUDA out of memory. Tried to allocate ",
    "out of memory on cuda:0 asking for ",
    "Allocator (GPU_0_bfc) ran out of memory trying to allocate ",
    "OOM when allocating tensor with shape[",
    "using device CUDA0 (GPU) - 9 MiB free failed to allocate CUDA0 buffer of size ",
    "max seq len (9), (",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for opening in OPENINGS {
        let text = [opening.as_bytes(), bytes].concat();
        if let Ok(Contents::Messages(messages)) = logs::from_reader(&text[..]) {
            assert!(!messages.is_empty());
            // A device's name is printed as it is.
            let devices = messages.iter().filter_map(|one| one.device.as_deref());
            assert!(devices.flat_map(str::chars).all(|c| c.is_ascii_graphic()));
        }
    }
});
