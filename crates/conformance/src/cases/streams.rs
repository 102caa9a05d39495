//! Work that is still pending when the host moves on.

use crate::check::{Check, noise, refused};
use crate::rig::{Rig, holds, holds_only};
use crate::stall::{BRIEFLY, UNTIL_DROPPED};
use stowage_core::ErrorKind;
use stowage_pool::Request;

const SIZE: u64 = 64 << 10;

pub fn a_stream_runs_its_work_in_order(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let request = Request::new(SIZE).stream(&stream);
    let (mut old, mut copy) = (pool.allocate(request)?, pool.allocate(request)?);
    let _stall = rig.stall(&stream, BRIEFLY)?;
    old.fill(&stream, 1)?;
    copy.copy_from(&stream, 0, &old, 0, SIZE)?;
    old.fill(&stream, 2)?;
    drop(old);
    let mut reused = pool.allocate(request)?;
    reused.fill(&stream, 3)?;
    holds_only(&copy, &stream, 1, "a copy between two fills")?;
    holds_only(&reused, &stream, 3, "memory reused on its stream")
}

pub fn a_second_stream_waits_for_the_first(rig: &Rig) -> Check {
    let (pool, first) = rig.with_data()?;
    let second = rig.device.create_stream()?;
    let mut buffer = pool.allocate(Request::new(SIZE).stream(&first))?;
    buffer.fill(&first, 1)?;
    first.synchronize()?;
    let _stall = rig.stall(&first, BRIEFLY)?;
    buffer.fill(&first, 2)?;
    holds_only(&buffer, &second, 2, "a read behind another stream's fill")
}

pub fn an_upload_is_done_with_its_source(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let mut buffer = pool.allocate(Request::new(SIZE).stream(&stream))?;
    let mut source = noise(1, SIZE);
    let _stall = rig.stall(&stream, BRIEFLY)?;
    buffer.fill(&stream, 1)?;
    buffer.write(&stream, 0, &source)?;
    source.fill(0);
    let what = "a write behind a fill, whose source then changed";
    let outcome = holds(&buffer, &stream, &noise(1, SIZE), what);
    std::hint::black_box(source);
    outcome
}

pub fn pending_memory_reaches_no_other_stream(rig: &Rig) -> Check {
    memory_is_held_back(rig, false)
}

pub fn a_declared_use_delays_reuse(rig: &Rig) -> Check {
    memory_is_held_back(rig, true)
}

/// All the memory there is has a fill pending on one stream, and another wants it.
fn memory_is_held_back(rig: &Rig, owner_asks_again: bool) -> Check {
    rig.limit_to_units(1)?;
    let (pool, stalled) = rig.with_data()?;
    let asking = rig.device.create_stream()?;
    let owner = if owner_asks_again { &asking } else { &stalled };
    let mut old = pool.allocate(Request::new(rig.unit).stream(owner))?;
    let stall = rig.stall(&stalled, UNTIL_DROPPED)?;
    old.fill(&stalled, 1)?;
    drop(old);
    let request = Request::new(rig.unit).stream(&asking);
    let early = pool.allocate(request.retry(false));
    if !stall.has_ended() {
        refused(early, ErrorKind::OutOfMemory, "asking for pending memory")?;
    } else {
        drop(early);
    }
    let mut new = std::thread::scope(|scope| {
        scope.spawn(move || {
            std::thread::sleep(BRIEFLY);
            drop(stall);
        });
        pool.allocate(request)
    })?;
    new.fill(&asking, 2)?;
    rig.device.synchronize()?;
    holds_only(&new, &asking, 2, "memory that another stream had")
}

pub fn dropped_streams_give_their_memory_up(rig: &Rig) -> Check {
    rig.limit_to_units(1)?;
    let pool = rig.pool()?;
    for value in 0..8 {
        let stream = rig.device.create_stream()?;
        let mut buffer = pool.allocate(Request::new(rig.unit / 8).stream(&stream))?;
        if rig.device.has_transfers() {
            buffer.fill(&stream, value)?;
        }
    }
    let _everything = pool.allocate(rig.unit)?;
    rig.counters_agree()
}

pub fn teardown_waits_for_pending_work(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let mut buffer = pool.allocate(Request::new(SIZE).stream(&stream))?;
    let stall = rig.stall(&stream, BRIEFLY)?;
    buffer.fill(&stream, 1)?;
    drop((pool, buffer));
    ensure!(
        stall.has_ended(),
        "a pool gave its memory back with a fill still pending"
    );
    Ok(())
}
