//! Requests that cannot be served, each of which is an error and not a panic in wgpu.

use crate::{MIB, storage, validated};
use stowage_core::{Cause, ErrorKind};
use wgpu::{BufferDescriptor, BufferUsages as Usages};

#[test]
fn a_full_device_names_its_holders_by_label() {
    validated(|rig| {
        rig.limit(4 * MIB);
        rig.device.set_retry_timeout(Default::default());
        let labelled = |label| BufferDescriptor {
            label: Some(label),
            ..storage(3 * MIB)
        };
        let _weights = rig.pool.allocate(&labelled("weights")).unwrap();
        let error = rig.pool.allocate(&labelled("logits")).unwrap_err();
        let report = error.out_of_memory().unwrap();
        assert_eq!(
            (report.cause, report.name.as_deref()),
            (Cause::TooMuchLive, Some("logits"))
        );
        assert_eq!(
            (&*report.holders[0].name, report.holders[0].bytes),
            ("weights", 3 * MIB)
        );
    });
}

#[test]
fn bad_descriptors_say_what_is_wrong_and_hold_nothing() {
    validated(|rig| {
        let using = |usage| BufferDescriptor {
            usage,
            ..storage(64)
        };
        let mapped = BufferDescriptor {
            mapped_at_creation: true,
            ..storage(64)
        };
        let unusable = BufferDescriptor {
            size: 0,
            ..using(Usages::empty())
        };
        for (desc, kind, cause) in [
            (storage(u64::MAX), ErrorKind::TooLarge, "max_buffer_size"),
            (using(Usages::empty()), ErrorKind::InvalidInput, "usage"),
            (unusable, ErrorKind::InvalidInput, "wgpu refused"),
            (using(Usages::MAP_READ), ErrorKind::Unsupported, "MAP_READ"),
            (mapped, ErrorKind::Unsupported, "write_buffer"),
        ] {
            let error = rig.pool.allocate(&desc).unwrap_err();
            assert!(
                error.kind() == kind && error.to_string().contains(cause),
                "{error:?}"
            );
        }
        assert_eq!(rig.pool.pool().held_bytes(), 0);
    });
}

#[test]
fn every_size_and_unmappable_usage_is_served() {
    validated(|rig| {
        for usage in [
            Usages::UNIFORM,
            Usages::INDIRECT,
            Usages::VERTEX,
            Usages::INDEX,
        ] {
            for size in [0, 1, 7, 256] {
                let buffer = rig
                    .pool
                    .allocate(&BufferDescriptor {
                        usage,
                        ..storage(size)
                    })
                    .unwrap();
                assert_eq!((buffer.size(), buffer.usage()), (size, usage));
                assert!(rig.live_bytes() >= size);
            }
        }
        rig.finish();
        assert_eq!(rig.live_bytes(), 0);
    });
}
