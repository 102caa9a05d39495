//! Copies in pinned memory, ordinary memory and files, and bad input.

use crate::rig::*;
use std::io::Write;
use std::time::{Duration, SystemTime};
use stowage_core::{ErrorKind, Space};
use stowage_offload::{Source, WeightFile, Weights};
use tempfile::NamedTempFile;

fn in_a_file(rig: &Rig, units: usize) -> (NamedTempFile, Weights) {
    let mut file = NamedTempFile::new().unwrap();
    (0..units).for_each(|unit| file.write_all(&bytes_of(unit, UNIT)).unwrap());
    // A clock may tick too slowly to tell this write from the test's next.
    (file
        .as_file()
        .set_modified(SystemTime::now() - Duration::from_secs(60)))
    .unwrap();
    let (open, builder) = (
        WeightFile::open(file.path()).unwrap(),
        Weights::builder(&rig.pool, "model"),
    );
    let parts = (0..units as u64).map(|unit| [open.part(unit * UNIT, UNIT).unwrap()]);
    (
        file,
        parts
            .fold(builder, |builder, unit| builder.unit(unit))
            .build()
            .unwrap(),
    )
}

#[test]
fn pinned_memory_is_exact_and_past_its_limit_uploads_are_staged() {
    on(mock(), 4 * UNIT, |rig| {
        let size = UNIT - 1024;
        let weights = rig.model("model", &[size; 8]);
        let pinned = || rig.device.usage(Space::Pinned).held_bytes;
        assert_eq!([weights.stats().pinned_bytes, pinned()], [8 * size; 2]);
        drop(weights);
        for (limit, units) in [(6 * UNIT, 5), (96 << 10, 0)] {
            rig.device.set_limit(Space::Pinned, Some(limit)).unwrap();
            let weights = rig.model("model", &[size; 8]);
            rig.passes(&weights, 2);
            assert_eq!(weights.stats().pinned_bytes, units * size);
        }
    });
}

#[test]
fn parts_of_every_kind_and_size_lie_aligned_in_one_unit() {
    on_each_device(UNIT, |rig| {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(b"..in a file").unwrap();
        let pinned = stowage_pool::Pool::builder(&rig.device).space(Space::Pinned);
        let mut buffer = pinned
            .build(stowage_pool::Policy::DIRECT)
            .unwrap()
            .allocate(6)
            .unwrap();
        buffer.write(&rig.stream, 0, b"pinned").unwrap();
        let in_file = WeightFile::open(file.path()).unwrap().part(2, 9).unwrap();
        let parts = [
            Source::memory("memory"),
            Source::memory(""),
            in_file,
            Source::pinned(buffer.share()),
        ];
        let weights = Weights::builder(&rig.pool, "model")
            .unit(parts)
            .unit([])
            .build()
            .unwrap();
        let unit = weights.acquire(0, &rig.stream).unwrap();
        for (part, expected) in unit.iter().zip(["memory", "", "in a file", "pinned"]) {
            let mut found = vec![0; part.size() as usize];
            part.read(&rig.stream, 0, &mut found).unwrap();
            assert_eq!(found, expected.as_bytes());
            assert!(part.offset().is_multiple_of(rig.device.info().alignment));
        }
        assert!(weights.acquire(1, &rig.stream).unwrap().is_empty());
    });
}

#[test]
fn a_file_that_was_cut_short_or_has_changed_is_an_error_and_the_rest_stays_whole() {
    for (length, words) in [(UNIT, "was cut short"), (6 * UNIT, "has changed")] {
        on_each_device(3 * UNIT, |rig| {
            let (mut file, weights) = in_a_file(rig, 6);
            rig.passes(&weights, 2);
            file.as_file().set_len(length).unwrap();
            std::io::Seek::rewind(&mut file).unwrap();
            file.write_all(b"other").unwrap();
            let (mut failures, mut outputs) = (0, Outputs::default());
            for unit in 0..6 {
                match weights.acquire(unit, &rig.stream) {
                    Ok(_) => rig.queue(&weights, [unit], &rig.stream, &mut outputs),
                    Err(error) => failures += u32::from(error.to_string().contains(words)),
                }
            }
            assert!(failures >= 3);
            outputs.check(&rig.stream);
            rig.pool.allocate(3 * UNIT).unwrap();
        });
    }
}

#[test]
fn a_file_may_be_deleted_or_pinned() {
    on_each_device(2 * UNIT, |rig| {
        let (file, weights) = in_a_file(rig, 4);
        drop(file);
        assert_eq!(weights.pin(1).unwrap().is_some(), rig.mock.is_some());
        rig.passes(&weights, 2);
    });
}

#[test]
fn bad_input_names_its_cause() {
    on_each_device(2 * UNIT, |rig| {
        let builder = || Weights::builder(&rig.pool, "model");
        let says = |error: stowage_core::Error, kind, words: &str| {
            assert!(
                error.kind() == kind && error.to_string().contains(words),
                "{error:?}"
            );
        };
        let large = builder()
            .unit([Source::memory("small")])
            .unit([Source::memory(vec![0; 5 << 20])]);
        says(
            large.build().unwrap_err(),
            ErrorKind::TooLarge,
            "unit 1 of \"model\"",
        );
        says(
            builder().build().unwrap_err(),
            ErrorKind::InvalidInput,
            "at least one unit",
        );
        let on_device = Source::pinned(rig.pool.allocate(1).unwrap().share());
        says(
            builder().unit([on_device]).build().unwrap_err(),
            ErrorKind::InvalidInput,
            "not pinned",
        );
        let file = NamedTempFile::new().unwrap();
        let short = WeightFile::open(file.path()).unwrap().part(1, u64::MAX);
        says(short.unwrap_err(), ErrorKind::InvalidInput, "cut short");
        says(
            WeightFile::open(std::env::temp_dir()).unwrap_err(),
            ErrorKind::InvalidInput,
            "not a plain file",
        );

        let weights = rig.model("model", &[2 * UNIT; 2]);
        says(
            weights.acquire(2, &rig.stream).unwrap_err(),
            ErrorKind::InvalidInput,
            "no unit 2",
        );
        rig.device.set_limit(Space::Device, Some(UNIT)).unwrap();
        says(
            weights.acquire(0, &rig.stream).unwrap_err(),
            ErrorKind::TooLarge,
            "above the limit",
        );
        rig.device.set_limit(Space::Device, Some(2 * UNIT)).unwrap();
        rig.passes(&weights, 2);
    });
}
