//! Snapshots in a zip, a page or JSON, memory timelines and RMM's logs, each behind its first bytes.
#![no_main]

use stowage::trace::{Event, Trace};

const STARTS: [&[u8]; 7] = [
    b"PK\x03\x04",
    b"<script>const local_files = [{\"base64\": \"gAR",
    b"{\"segments\": [{\"address\": 0, \"total_size\": 9, \"blocks\": [], \"segment_pool_id\": [1, 0]}], \"device_traces\": [[",
    b"[{\"total_size\":",
    b"[[-1, 1, ",
    b"[[1], [[0, ",
    b"Thread,Time,Action,Pointer,Size,Stream\n1,t,allocate",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for start in STARTS {
        if let Ok(trace) = Trace::from_reader(&[start, bytes].concat()[..]) {
            let trace = trace.with_failed_request();
            let mut private = trace.origin().private_buffers.keys();
            assert!(private.all(|&index| matches!(trace.events()[index], Event::Alloc { .. })));
        }
    }
});
