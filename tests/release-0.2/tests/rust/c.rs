//! A C program of 0.2 links against the present library, and runs.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::Command;

#[test]
fn the_c_program_runs_with_its_own_header_and_with_the_present_one() {
    let home = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = tempfile::tempdir().unwrap();
    let [library, program] = ["libstowage.so.0", "program"].map(|name| folder.path().join(name));
    let built = std::env::current_exe()
        .unwrap()
        .with_file_name("libstowage_capi.so");
    std::os::unix::fs::symlink(built, &library).unwrap();
    for headers in ["c", "../../crates/capi/include"] {
        let mut compiler = Command::new("cc");
        compiler
            .current_dir(home)
            .args(["-Werror", "c/program.c", "-I", headers, "-o"]);
        assert!(
            compiler
                .args([&program, &library])
                .status()
                .unwrap()
                .success()
        );
        let mut run = Command::new(&program);
        let output = run
            .env_clear()
            .env("LD_LIBRARY_PATH", folder.path())
            .output()
            .unwrap();
        assert_eq!(output.stdout, b"done\n", "{output:?}");
    }
}
