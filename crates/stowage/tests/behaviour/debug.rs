//! Guard bytes and poison.

use crate::rig::*;
use stowage::executor::{Executor, Transfers};
use stowage::{Backend, ErrorKind, Platform, Pool, Request};
use stowage_mock::Mock;

#[test]
fn an_overrun_on_the_host_names_its_buffer() {
    for pool in ["direct", "free-list", "bfc", "paged"] {
        let platform = Platform::builder()
            .backend(Backend::Host)
            .settings(&format!("debug=1,pool={pool}"))
            .build()
            .unwrap();
        for (at, expected) in [
            (99, None),
            (102, Some("3 B past its end")),
            (-1, Some("1 B before its start")),
        ] {
            let buffer = platform
                .allocate(0, Request::new(100).alignment(128).name("scores"))
                .unwrap();
            assert_eq!(
                (
                    buffer.device_address().unwrap() % 128,
                    platform.pool(0).unwrap().stats().live_bytes
                ),
                (0, 100)
            );
            // SAFETY: the guards are part of the same allocation.
            unsafe { buffer.host_address().unwrap().offset(at).write(0) };
            let expected = expected.map(|reach| {
                format!(
                    "the buffer \"scores\" of 100 B on host:0 was overrun: a write reached {reach}"
                )
            });
            assert_eq!(buffer.free().err().map(|error| error.to_string()), expected);
        }
    }
}

#[test]
fn a_kernels_overrun_is_found_and_freed_memory_is_poisoned() {
    each(&CACHING, None, |rig| {
        let policy: stowage::Policy = rig.pool.name().parse().unwrap();
        let pool = Pool::builder(&rig.device)
            .debug(true)
            .build(policy)
            .unwrap();
        let (stream, _) = rig.stream();
        let buffer = pool.allocate(Request::new(KIB).stream(&stream)).unwrap();
        let native: std::sync::Arc<<Mock as Executor>::Stream> = stream.native::<Mock>().unwrap();
        // SAFETY: the extra byte is in the guard.
        unsafe {
            rig.mock.fill(
                &native,
                (buffer.memory::<Mock>().unwrap(), buffer.offset()),
                KIB + 1,
                0,
            )
        }
        .unwrap();
        assert_eq!(buffer.free().unwrap_err().kind(), ErrorKind::Corruption);
        let reused = pool.allocate(Request::new(KIB).stream(&stream)).unwrap();
        assert_eq!(contents(&reused, &stream), [0xFF; KIB as usize]);
    });
}
