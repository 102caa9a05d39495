//! Each driver call fails in turn.

use crate::rig::*;
use stowage::{ErrorKind, Request, Space};
use stowage_mock::Mock;

/// Grows, reuses across streams, moves pages, retires and trims, going on past any error.
fn work(rig: &Rig) {
    let (Ok(a), Ok(b)) = (rig.device.create_stream(), rig.device.create_stream()) else {
        return;
    };
    let mut kept = Vec::new();
    for (turn, size) in [4, 1, 6, 2, 12, 3, 20, 1].into_iter().enumerate() {
        let (stream, other) = if turn % 3 == 0 { (&a, &b) } else { (&b, &a) };
        let Ok(mut buffer) = rig.pool.allocate(
            Request::new(size * MIB)
                .stream(stream)
                .zeroed(true)
                .long_lived(turn == 5),
        ) else {
            continue;
        };
        let _ = buffer.fill(other, 1);
        if turn % 2 == 1 {
            kept.push(buffer);
        }
    }
    assert_eq!(
        rig.pool.stats().live_bytes,
        kept.iter().map(|buffer| buffer.size()).sum::<u64>()
    );
    let _ = (a.retire(), rig.pool.trim());
}

fn fail_each_call(kind: ErrorKind, afterwards: impl Fn(&Rig)) {
    for policy in ALL {
        let (mock, calls) = (|| Mock::new(0, GIB).without_data(), std::cell::Cell::new(0));
        each_on(mock, &[policy], Some(32 * MIB), |rig| {
            work(rig);
            calls.set(rig.mock.calls());
        });
        assert!(calls.get() > 50);
        for skipped in 0..calls.get() {
            each_on(mock, &[policy], Some(32 * MIB), |rig| {
                println!("failing call {skipped}");
                rig.mock.fail_call(skipped, kind);
                work(rig);
                assert_eq!(
                    (
                        rig.pool.stats().live_bytes,
                        rig.device.usage(Space::Device).held_bytes
                    ),
                    (0, rig.mock.held_bytes())
                );
                afterwards(rig);
            });
        }
    }
}

#[test]
fn after_any_one_failed_call_the_whole_limit_can_still_be_had() {
    for kind in [ErrorKind::Driver, ErrorKind::OutOfMemory] {
        fail_each_call(kind, |rig| _ = rig.pool.allocate(32 * MIB).unwrap());
    }
}

#[test]
fn a_lost_device_gives_errors_and_no_hang() {
    fail_each_call(ErrorKind::DeviceLost, |rig| {
        rig.device.set_retry_timeout(std::time::Duration::MAX);
        assert!(rig.device.is_lost());
        assert_eq!(rig.refusal(KIB), ErrorKind::DeviceLost);
    });
}

#[test]
fn losing_the_device_ends_a_wait_for_a_stalled_stream() {
    each(&ALL, Some(8 * MIB), |rig| {
        let (stream, _stalled) = rig.stalled();
        drop(rig.written(&stream, 8 * MIB, 1));
        rig.device.set_retry_timeout(LONG);
        let mock = rig.mock.clone();
        rig.device
            .on_pressure(move |_| mock.fail_call(0, ErrorKind::DeviceLost));
        assert_eq!(rig.refusal(8 * MIB), ErrorKind::DeviceLost);
    });
}
