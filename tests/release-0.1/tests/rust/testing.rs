//! The mock device, the counting allocator and the suite's options.

use crate::MIB;
use std::time::Duration;
use stowage::testing::*;
use stowage::{Allocator, ErrorKind, Executor, Host, Policy, Pool, Request, Result};

#[test]
fn the_mock_stalls_counts_and_fails() -> Result<()> {
    let mock = Mock::new(0, 64 * MIB)
        .with_info(|info| info.alignment = 64)
        .without_data();
    let (device, counts) = (mock.device()?, Counts::default());
    let pool = Pool::builder(&device).build(|supply| -> Result<Counting<Box<dyn Allocator>>> {
        Ok(counts.wrap(&supply, Policy::DIRECT.allocator(supply.clone())?))
    })?;
    let stream = device.create_stream()?;
    let queue: Queue = mock.queue(&stream)?;
    let mut buffer = pool.allocate(Request::new(MIB).stream(&stream))?;
    queue.stall();
    buffer.fill(&stream, 1)?;
    assert!(queue.unfinished() > 0);
    queue.advance(1);
    queue.resume();
    queue.set_capturing(false);
    assert_eq!(
        (mock.requests(), mock.held_bytes(), mock.peak_held_bytes()),
        (vec![MIB], MIB, MIB)
    );
    let count: DeviceCount = counts.of(0);
    assert_eq!((count.allocations, count.frees), (1, 0));
    mock.refuse(0);
    mock.hold_allocations(false);
    mock.fail_call(0, ErrorKind::Driver);
    assert_eq!(pool.allocate(MIB).unwrap_err().kind(), ErrorKind::Driver);
    assert!(mock.calls() > 0 && mock.violations().is_empty());
    let _: fn(&Mock, &MockStream) -> Result<MockFence> = Mock::record_fence;
    let _: unsafe fn(&Mock, MockMemory) -> Result<()> = Mock::free;
    Ok(())
}

#[test]
fn the_suite_runs_chosen_cases() {
    let suite = Suite::new(|| Ok(Host::new(0)))
        .only("sizes_round")
        .timeout(Duration::from_secs(60));
    let report: Report = suite.stall(|_, _| Ok(())).run();
    assert!(report.passed() && report.device.contains("host"));
    assert_eq!((report.failures().count(), report.skips().count()), (0, 0));
    let outcome: &Outcome = &report.outcomes[0];
    assert!(outcome.case.contains("sizes_round") && outcome.pool.is_none());
    let _: [fn(String) -> Verdict; 2] = [Verdict::Failed, Verdict::Skipped];
}
