//! Runs the engine on each backend. The engine itself compares its output with the host's.

use std::io::Write;
use std::process::Command;

/// Says what is skipped, or fails in CI, which has every driver but CUDA's.
fn skip(backend: &str, why: &str) {
    let required = backend != "cuda" && std::env::var("CI").as_deref() == Ok("true");
    assert!(!required, "{why}");
    // Not `eprintln!`, which the test harness hides.
    let line = format!("example engine on {}\n", why.trim_end());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Returns the standard error of a run that matched the host and printed nothing else.
fn run(backend: &str, variables: &[(&str, &str)]) -> Option<String> {
    let output = Command::new(env!("CARGO_BIN_EXE_stowage-example-engine"))
        .arg(backend)
        .env_remove("STOWAGE_CONF")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let [said, errors] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{said}{errors}");
    if said.starts_with(&format!("{backend}: skipped")) {
        skip(backend, &said);
        return None;
    }
    let expected = format!("{backend}: 240 outputs match the host's; 13 tensors");
    assert!(
        said.starts_with(&expected) && said.lines().count() == 1,
        "{said}"
    );
    Some(errors)
}

#[test]
fn the_host_reads_no_freed_tensor() {
    // Freed memory is then poisoned, and would show in the output as NaN.
    assert!(run("host", &[("STOWAGE_CONF", "debug=true")]).is_some());
}

#[test]
#[cfg(feature = "cuda")]
fn cuda_matches_the_host() {
    run("cuda", &[]);
}

#[test]
#[cfg(feature = "opencl")]
fn opencl_matches_the_host() {
    run("opencl", &[]);
}

#[test]
#[cfg(feature = "vulkan")]
fn vulkan_matches_the_host_and_the_validation_layer_is_silent() {
    // The layer prints its findings to standard output, and the loader its layers to standard error.
    let variables = [
        ("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation"),
        ("VK_LAYER_VALIDATE_SYNC", "1"),
        ("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1"),
        ("VK_LOADER_DEBUG", "layer"),
    ];
    let inserted =
        |line: &str| line.contains("Insert") && line.contains("VK_LAYER_KHRONOS_validation");
    if run("vulkan", &variables).is_some_and(|log| !log.lines().any(inserted)) {
        skip(
            "vulkan",
            "vulkan: skipped validation: the layer was not found",
        );
    }
}
