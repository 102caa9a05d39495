//! A C program of 0.1 links against the present library, and runs.
#![cfg(target_os = "linux")]

use std::process::Command;

#[test]
fn the_c_program_runs_with_its_own_header() {
    build_and_run("c");
}

#[test]
fn the_c_program_runs_with_the_present_header() {
    build_and_run("../../crates/capi/include");
}

fn build_and_run(headers: &str) {
    let folder = tempfile::tempdir().unwrap();
    let built = std::env::current_exe()
        .unwrap()
        .with_file_name("libstowage_capi.so");
    // Programs linked against 0.1 ask for this name.
    std::os::unix::fs::symlink(built, folder.path().join("libstowage.so.0")).unwrap();
    let compiler = Command::new("cc")
        .current_dir(&folder)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/c/program.c"))
        .arg(format!("-I{}/{headers}", env!("CARGO_MANIFEST_DIR")))
        .args(["libstowage.so.0", "-o", "program"])
        .status();
    assert!(compiler.unwrap().success());
    let output = Command::new(folder.path().join("program"))
        .env_clear()
        .env("LD_LIBRARY_PATH", folder.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout, b"done\n");
}
