//! The recorder as a guest in a process that forks, or has no room for its files.
#![cfg(target_os = "linux")]

mod no_room;
mod other_processes;

use std::process::Command;
use std::sync::Arc;
use stowage_core::{Device, Space};
use stowage_host::Dry;
use stowage_pool::{Policy, Pool};
use stowage_trace::Recorder;

const LIMIT: u64 = 1 << 30;
/// Names the folder, in a test that runs again as a process of its own.
const FOLDER: &str = "STOWAGE_TEST_FOLDER";

/// A pool on a device of its own.
fn recorded_pool(recorder: &Arc<Recorder>) -> Pool {
    let device = Device::new(Dry::new(0)).unwrap();
    device.set_limit(Space::Device, Some(LIMIT)).unwrap();
    device.set_retry_timeout(std::time::Duration::ZERO);
    let pool = Pool::builder(&device).observer(recorder.clone());
    pool.build(Policy::BFC).unwrap()
}

fn churn(pool: &Pool, buffers: usize) {
    (0..buffers).for_each(|_| drop(pool.allocate(1000).unwrap()));
}

/// Runs the present test again, as the last arguments of `launcher`.
fn run_again(mut launcher: Command, folder: &std::path::Path) {
    let child = launcher
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(FOLDER, folder)
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&child.stdout).contains("ok. 1 passed"),
        "{child:?}"
    );
}
