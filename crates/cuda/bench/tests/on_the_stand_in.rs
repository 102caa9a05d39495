//! The benchmark is mostly run on other people's GPUs, so it must keep the driver's rules.
#![cfg(target_os = "linux")]

use std::process::Command;

#[test]
fn it_gives_each_cost_and_what_each_allocator_holds() {
    let folder = tempfile::tempdir().unwrap();
    stowage_cuda_stand_in::install(folder.path()).unwrap();
    let write = |name: &str, mebibytes: u64| {
        let (path, size) = (folder.path().join(name), mebibytes << 20);
        let rows = format!("op,id,bytes\nalloc,0,{size}\nalloc,1,{size}\nfree,0,\n");
        std::fs::write(&path, rows).map(|()| path).unwrap()
    };
    let output = Command::new(env!("CARGO_BIN_EXE_stowage-bench-cuda"))
        .args([write("pair.csv", 64), write("vast.csv", 1 << 20)])
        .arg("--layer-mib=2")
        .env("LD_LIBRARY_PATH", folder.path())
        .output()
        .unwrap();
    // The stand-in prints each broken rule there.
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    let text = String::from_utf8_lossy(&output.stdout);
    for row in [
        "| Create a piece | 192, 192 |",
        "| Map it | 38, 38 |",
        "| no room |",
        "| 75% |",
        "| vast | does not fit |",
    ] {
        assert!(text.contains(row), "{text}");
    }
    assert_eq!(text.matches("| 1.000, ").count(), 3, "{text}");
}
