//! Limits, running out, and giving back.

use crate::check::{Check, refused};
use crate::rig::{MIB, Rig};
use stowage_core::ErrorKind;
use stowage_pool::Request;

pub fn the_limit_holds_and_frees_make_room(rig: &Rig) -> Check {
    rig.limit_to_units(3)?;
    let (pool, unit) = (rig.pool()?, rig.unit);
    let mut live = vec![
        pool.allocate(unit)?,
        pool.allocate(unit)?,
        pool.allocate(unit)?,
    ];
    let one_more = pool.allocate(Request::new(1).retry(false));
    refused(one_more, ErrorKind::OutOfMemory, "a byte over the limit")?;
    let never = pool.allocate(3 * unit + 1);
    refused(never, ErrorKind::TooLarge, "more than the limit")?;
    rig.counters_agree()?;
    live.pop();
    live.push(pool.allocate(unit)?);
    live.clear();
    pool.allocate(2 * unit)?.free()?;
    let peak = rig.driver.peak_bytes();
    ensure!(peak <= 3 * unit, "{peak} bytes held, above the limit");
    rig.counters_agree()
}

pub fn a_refusal_by_the_driver_is_survived(rig: &Rig) -> Check {
    rig.limit_to_units(1)?;
    let pool = rig.pool()?;
    rig.driver.refuse(true);
    for size in [256, 2304, rig.unit] {
        let result = pool.allocate(Request::new(size).retry(false));
        refused(result, ErrorKind::OutOfMemory, "asking a full driver")?;
    }
    let requests = rig.driver.requests();
    ensure!(requests <= 200, "three refusals took {requests} calls");
    rig.counters_agree()?;
    rig.driver.refuse(false);
    Ok(pool.allocate(rig.unit)?.free()?)
}

pub fn pools_share_the_limit(rig: &Rig) -> Check {
    rig.limit_to_units(1)?;
    let (first, second) = (rig.pool()?, rig.pool()?);
    let buffer = first.allocate(rig.unit)?;
    let result = second.allocate(Request::new(rig.unit).retry(false));
    refused(result, ErrorKind::OutOfMemory, "a second pool's request")?;
    drop(buffer);
    let _from_the_first_pools_cache = second.allocate(rig.unit)?;
    rig.counters_agree()
}

pub fn trimming_gives_everything_back(rig: &Rig) -> Check {
    let pool = rig.pool()?;
    for step in 0..40 {
        pool.allocate(MIB + step * 4096)?.free()?;
        rig.counters_agree()?;
    }
    pool.trim()?;
    let (stats, taken) = (pool.stats(), rig.driver.bytes());
    ensure!(
        (stats.live_bytes, stats.held_bytes, taken) == (0, 0, 0),
        "after a trim the driver has {taken} bytes, and the pool {stats:?}"
    );
    Ok(())
}
