//! Finding the driver. A process chooses it once, so each test runs this program again.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::Command;
use stowage_core::Executor;
use stowage_cuda::Cuda;

#[test]
#[ignore = "the other tests run this, and read what it prints"]
fn describe_the_first_device() {
    println!("{:?}", Cuda::new(0).map(|cuda| cuda.info().name));
}

fn first_device_with_libraries_in(folder: &Path) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "describe_the_first_device"])
        .env("LD_LIBRARY_PATH", folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_installed_stand_in_is_found_and_says_what_it_is() {
    let folder = tempfile::tempdir().unwrap();
    stowage_cuda_stand_in::install(folder.path()).unwrap();
    let said = first_device_with_libraries_in(folder.path());
    assert!(said.contains("stand-in (not hardware)"), "{said}");
}

#[test]
fn a_library_that_does_not_load_is_unavailable() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libcuda.so.1"), "not a library").unwrap();
    let said = first_device_with_libraries_in(folder.path());
    assert!(said.contains("Unavailable: no NVIDIA driver"), "{said}");
}

#[test]
fn a_missing_symbol_is_named() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mut words = maps.split_whitespace();
    let libc = words.find(|word| word.contains("/libc.") || word.contains("/libc-"));
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(libc.unwrap(), folder.path().join("libcuda.so.1")).unwrap();
    let said = first_device_with_libraries_in(folder.path());
    assert!(said.contains("libcuda.so.1 has no cuInit"), "{said}");
}
