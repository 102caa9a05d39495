//! What an engine's passes read, upload and wait for.

use crate::rig::*;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use stowage_core::{ErrorKind, Space};
use stowage_pool::{Event, Observer, Policy, Pool};

#[test]
fn a_model_that_fits_is_uploaded_once() {
    on_each_device(8 * UNIT, |rig| {
        let weights = rig.model("model", &[UNIT; 8]);
        rig.passes(&weights, 4);
        let stats = weights.stats();
        assert_eq!(
            [stats.uploaded_bytes, stats.resident_bytes, stats.held_bytes],
            [8 * UNIT; 3]
        );
    });
}

#[test]
fn a_steady_pass_uploads_only_what_lacks_room_and_what_the_slots_displace() {
    on_each_device(6 * UNIT, |rig| {
        let weights = rig.model("model", &[UNIT; 12]);
        let slots = if rig.mock.is_some() { 2 } else { 1 };
        assert_eq!(rig.passes(&weights, 4), (6 + slots) * UNIT);
        let metrics = rig.device.metrics();
        assert_eq!(
            (metrics.offloaded_bytes, metrics.resident_bytes),
            (12 * UNIT, 6 * UNIT)
        );
        assert_eq!(metrics.uploaded_bytes, weights.stats().uploaded_bytes);
    });
}

#[test]
fn an_observer_sees_each_upload_as_a_buffer_that_lives_while_it_is_resident() {
    #[derive(Default)]
    struct Seen(Mutex<(HashMap<u64, u64>, u64)>);
    impl Observer for Seen {
        fn observe(&self, event: Event<'_>) {
            let (live, uploaded) = &mut *self.0.lock().unwrap();
            match event {
                Event::Alloc { id, size, name, .. } => {
                    assert_eq!(
                        (live.insert(id, size), name),
                        (None, Some("model (offloaded)"))
                    );
                    *uploaded += size;
                }
                Event::Free { id, .. } => _ = live.remove(&id).unwrap(),
                _ => {}
            }
        }
    }
    on_each_device(4 * UNIT, |rig| {
        let seen = Arc::new(Seen::default());
        let pool = Pool::builder(&rig.device).observer(seen.clone());
        let weights = model_in(&pool.build(Policy::AUTO).unwrap(), "model", &[UNIT; 6]);
        rig.passes(&weights, 3);
        let ((live, uploaded), stats) = (seen.0.lock().unwrap().clone(), weights.stats());
        assert_eq!(
            (live.values().sum(), uploaded),
            (stats.resident_bytes, stats.uploaded_bytes)
        );
        drop(weights);
        assert!(seen.0.lock().unwrap().0.is_empty());
    });
}

#[test]
fn on_a_stalled_stream_each_unit_reads_its_own_bytes_with_no_wait_and_no_mapping() {
    for units in [9, 10] {
        on_each_mock(5 * UNIT, |rig| {
            let weights = rig.model("model", &vec![UNIT; units]);
            rig.passes(&weights, 3);
            let queue = rig.mock.as_ref().unwrap().queue(&rig.stream).unwrap();
            let (calls, mut outputs) = (
                rig.device.usage(Space::Device).driver_calls,
                Outputs::default(),
            );
            queue.stall();
            rig.queue(
                &weights,
                (0..units).cycle().take(3 * units),
                &rig.stream,
                &mut outputs,
            );
            assert_eq!(rig.device.usage(Space::Device).driver_calls, calls);
            queue.resume();
            outputs.check(&rig.stream);
        });
    }
}

#[test]
fn with_virtual_memory_an_address_never_changes() {
    on_each_device(6 * UNIT, |rig| {
        let weights = rig.model("model", &[UNIT; 8]);
        let places = || {
            Vec::from_iter((0..8).map(|unit| weights.acquire(unit, &rig.stream).unwrap()[0].id()))
        };
        let first = places();
        let other = rig.pool.allocate(4 * UNIT).unwrap();
        assert_eq!(places() == first, weights.has_fixed_addresses());
        assert_eq!(
            weights.has_fixed_addresses(),
            rig.device.info().paging.is_some()
        );
        drop(other);
    });
}

#[test]
fn large_units_keep_a_part_each_and_need_no_more_room_than_the_largest() {
    for limit in [66 * MIB, 136 * MIB] {
        on_each_device(limit, |rig| {
            let weights = rig.model("model", &[66 * MIB, 34 * MIB, 34 * MIB, 34 * MIB, 1000]);
            let uploaded = rig.passes(&weights, 3);
            if limit > 66 * MIB && weights.has_fixed_addresses() {
                assert!(uploaded < 130 * MIB, "{uploaded}");
            }
        });
    }
}

#[test]
fn another_order_is_learned_and_unused_units_take_no_room() {
    on_each_device(4 * UNIT, |rig| {
        let (weights, mut uploaded) = (rig.model("model", &[UNIT; 12]), Vec::new());
        for _ in 0..6 {
            let mut outputs = Outputs::default();
            rig.queue(&weights, [11, 3, 11, 7, 11], &rig.stream, &mut outputs);
            outputs.check(&rig.stream);
            uploaded.push(weights.stats().uploaded_bytes);
        }
        assert!(uploaded[5] - uploaded[4] <= UNIT, "{uploaded:?}");
    });
}

#[test]
fn a_unit_that_is_held_stays_while_others_pass() {
    on_each_device(3 * UNIT, |rig| {
        let weights = rig.model("model", &[UNIT; 8]);
        rig.passes(&weights, 2);
        let (held, mut outputs) = (weights.acquire(0, &rig.stream).unwrap(), Outputs::default());
        rig.queue(&weights, (1..8).cycle().take(21), &rig.stream, &mut outputs);
        outputs.check(&rig.stream);
        let mut found = vec![0; UNIT as usize];
        held[0].read(&rig.stream, 0, &mut found).unwrap();
        assert!(found == bytes_of(0, UNIT));

        let more = [1, 2].map(|unit| weights.acquire(unit, &rig.stream).unwrap());
        let error = weights.acquire(3, &rig.stream).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(
            error
                .to_string()
                .contains("weights: 6 MiB resident, of 16 MiB offloaded"),
            "{error}"
        );
        drop((held, more));
        rig.passes(&weights, 1);
    });
}

#[test]
fn a_slot_waits_for_a_further_stream_that_has_read_it() {
    on_each_mock(2 * UNIT + 2 * MIB, |rig| {
        let mut copy = rig.pool.allocate(UNIT).unwrap();
        let (weights, other) = (
            rig.model("model", &[UNIT; 6]),
            rig.device.create_stream().unwrap(),
        );
        rig.passes(&weights, 2);
        let (queue, mut outputs) = (
            rig.mock.as_ref().unwrap().queue(&other).unwrap(),
            Outputs::default(),
        );
        queue.stall();
        let unit = weights.acquire(0, &rig.stream).unwrap();
        copy.copy_from(&other, 0, &unit[0], 0, UNIT).unwrap();
        drop(unit);
        rig.queue(&weights, 1..6, &rig.stream, &mut outputs);
        queue.resume();
        outputs.check(&rig.stream);
        let mut found = vec![0; UNIT as usize];
        copy.read(&other, 0, &mut found).unwrap();
        assert!(found == bytes_of(0, UNIT));
    });
}

#[test]
fn a_slot_that_waits_for_unsubmitted_work_is_an_error_until_that_is_submitted() {
    on_each_mock(2 * UNIT, |rig| {
        let (weights, mut outputs) = (rig.model("model", &[UNIT; 6]), Outputs::default());
        rig.passes(&weights, 2);
        let queue = rig.mock.as_ref().unwrap().queue(&rig.stream).unwrap();
        queue.withhold();
        rig.queue(&weights, 0..2, &rig.stream, &mut outputs);
        let error = weights.acquire(2, &rig.stream).unwrap_err();
        assert!(error.to_string().contains("submit each unit"), "{error}");
        queue.resume();
        rig.queue(&weights, 2..6, &rig.stream, &mut outputs);
        outputs.check(&rig.stream);
    });
}
