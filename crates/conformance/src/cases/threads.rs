//! Any thread may do anything.

use crate::check::Check;
use crate::rig::{Rig, holds_only};
use std::panic::resume_unwind;
use std::thread::{ScopedJoinHandle, scope};
use stowage_pool::{Pool, Request};

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

pub fn threads_keep_their_own_data(rig: &Rig) -> Check {
    let pool = &rig.pool()?;
    scope(|scope| {
        let threads = [0, 1, 2, 3].map(|number| scope.spawn(move || churn(pool, number)));
        threads.map(join).into_iter().collect::<Check>()
    })?;
    let stats = pool.stats();
    ensure!(
        (stats.allocations, stats.live_bytes) == (4 * u64::from(ROUNDS), 0),
        "the threads left {stats:?}"
    );
    rig.counters_agree()
}

const ROUNDS: u8 = 24;

fn churn(pool: &Pool, number: u8) -> Check {
    let (stream, has_data) = (
        pool.device().create_stream()?,
        pool.device().has_transfers(),
    );
    let mut random = fastrand::Rng::with_seed(number.into());
    let mut previous = None;
    for value in number * ROUNDS..(number + 1) * ROUNDS {
        let mut buffer = pool.allocate(Request::new(random.u64(1..50_000)).stream(&stream))?;
        if has_data {
            buffer.fill(&stream, value)?;
            if let Some((buffer, value)) = previous.replace((buffer, value)) {
                holds_only(&buffer, &stream, value, "a thread's own buffer")?;
            }
        }
        if value % 8 == 7 {
            pool.trim()?;
        }
    }
    Ok(())
}

pub fn another_thread_can_free_and_trim(rig: &Rig) -> Check {
    let (pool, stream) = (&rig.pool()?, rig.device.create_stream()?);
    let buffer = pool.allocate(Request::new(rig.unit).stream(&stream))?;
    let elsewhere = move || {
        buffer.free()?;
        stream.retire()?;
        pool.trim()
    };
    scope(|scope| join(scope.spawn(elsewhere)))?;
    let taken = rig.driver.bytes();
    ensure!(taken == 0, "{taken} bytes did not go back to the driver");
    Ok(())
}
