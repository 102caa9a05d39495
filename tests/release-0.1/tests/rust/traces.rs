//! Building, writing and recording traces.

use crate::Outcome;
use std::sync::Arc;
use stowage::trace::lifetimes::{self, Lifetime};
use stowage::trace::report::{Collector, Page};
use stowage::trace::*;
use stowage::{Backend, Policy, Pool};

#[test]
fn a_written_trace_reads_as_the_built_one() -> Outcome {
    let (mut writer, mut builder) = (TraceWriter::new(Vec::new())?, TraceBuilder::new());
    writer.alloc(7, 64, 0, Some("bias"))?;
    writer.step()?;
    writer.use_on(7, 1)?;
    writer.free(7, 0)?;
    builder.alloc_on(7, 64, 0, Some("bias"))?;
    builder.step()?;
    builder.use_on(7, 1)?;
    builder.free_on(7, 0)?;
    builder.alloc(8, 1)?;
    builder.free(8)?;
    assert!(writer.get_mut().starts_with(b"op,"));
    let trace = Trace::from_reader(&writer.into_inner()[..])?;
    assert_eq!(trace.events(), &builder.finish().events()[..4]);
    assert_eq!(
        trace.events()[0],
        Event::Alloc {
            slot: 0,
            stream: 0,
            size: 64
        }
    );
    assert_eq!(
        trace.events()[2..],
        [
            Event::Use { slot: 0, stream: 1 },
            Event::Free {
                slot: 0,
                stream: 0,
                size: 64
            }
        ]
    );
    assert_eq!(
        (trace.slot_count(), trace.id(0), trace.line(0)),
        (1, Some("7".into()), Some(3))
    );
    assert_eq!(lifetimes::from_trace(&trace)[0].size, 64);
    let _: (u64, Option<&PyTorchRun>) = (FORMAT_VERSION, trace.pytorch());

    let error: Error = Trace::from_reader(&b"op,id,bytes\nfree,1,\n"[..]).unwrap_err();
    assert_eq!((error.line(), error.io_kind()), (Some(2), None));
    Ok(())
}

#[test]
fn lifetimes_and_pages_are_written() -> Outcome {
    let (rows, mut table) = ([Lifetime::new("a", 0, 2, 64)], Vec::new());
    lifetimes::write(&mut table, &rows, &[0], Some(&[0]))?;
    assert_eq!(lifetimes::from_reader(&table[..])?, rows);

    let (mut pool, mut page) = (Collector::new("mine"), Vec::new());
    pool.alloc(0, 0, 1, 0, 64, Some("bias"));
    pool.held(0, 4096);
    pool.free(1, 0);
    pool.fail("it ran out");
    Page::new("a title")
        .pool(pool)
        .reference("a peer", 8192)
        .write(&mut page)?;
    assert!(String::from_utf8(page)?.contains("a title"));
    Ok(())
}

#[test]
fn a_pool_is_recorded_and_snapshotted() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("run.csv");
    Recorder::ring(folder.path().join("ring.csv"), 10)?;
    let builder =
        Pool::builder(&Backend::Host.open(0)?).observer(Arc::new(Recorder::create(&path)?));
    let pool = builder.build(|supply| Policy::BFC.allocator(supply))?;
    let buffer = pool.allocate(100)?;
    let (snapshot, mut json) = (Snapshot::of(&pool), Vec::new());
    snapshot.write(&mut json)?;
    assert_eq!(Snapshot::from_reader(&json[..])?, snapshot);
    let region: &SnapshotRegion = &snapshot.regions[0];
    let _: &SnapshotBlock = &region.blocks[0];
    drop((buffer, pool));
    assert_eq!(Trace::read(path)?.event_count(), 2);
    Ok(())
}
