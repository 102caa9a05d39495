//! Alone in its process, because it watches the process's size.
#![allow(
    clippy::explicit_write,
    reason = "the harness would hide a skip told by `eprintln!`"
)]
#![cfg(target_os = "linux")]

use opencl3::device::{CL_DEVICE_TYPE_CPU, Device};
use std::io::Write;
use stowage_core::{ErrorKind, Executor, Space};
use stowage_opencl::OpenCl;

fn mapped_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmSize:");
    words.nth(1).unwrap().parse::<u64>().unwrap() << 10
}

#[test]
fn a_region_is_taken_from_the_system_when_it_is_made_or_else_is_refused() {
    const SIZE: u64 = 256 << 20;
    let is_cpu =
        |one: &OpenCl| Device::new(one.raw_device()).dev_type().unwrap() & CL_DEVICE_TYPE_CPU != 0;
    let Some(executor) = (0..)
        .map_while(|ordinal| OpenCl::new(ordinal).ok())
        .find(is_cpu)
    else {
        assert_ne!(
            std::env::var("CI").as_deref(),
            Ok("true"),
            "no OpenCL CPU device"
        );
        return writeln!(std::io::stderr(), "skipped commit: no OpenCL CPU device").unwrap();
    };
    let regions = [Space::Device, Space::Pinned].map(|space| {
        let before = mapped_bytes();
        let memory = executor.allocate(SIZE, space).unwrap();
        assert!(mapped_bytes() >= before + SIZE, "{space} memory is lazy");
        memory
    });
    let limit = format!("--as={}", mapped_bytes() + SIZE / 2);
    let mut prlimit = std::process::Command::new("prlimit");
    prlimit.args([limit, format!("--pid={}", std::process::id())]);
    assert!(prlimit.status().unwrap().success());
    let refusal = executor.allocate(SIZE, Space::Device).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
    for memory in regions {
        // SAFETY: no work was queued on it.
        unsafe { executor.free(memory) }.unwrap();
    }
}
