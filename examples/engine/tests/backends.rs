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

/// Returns the standard output and error of a run that succeeded, unless it was skipped.
fn output(argument: &str, variables: &[(&str, &str)]) -> Option<[String; 2]> {
    let output = Command::new(env!("CARGO_BIN_EXE_stowage-example-engine"))
        .args(argument.split(' '))
        .env_remove("STOWAGE_CONF")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let [said, errors] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{said}{errors}");
    if let Some((backend, _)) = said.split_once(": skipped") {
        skip(backend, &said);
        return None;
    }
    Some([said, errors])
}

/// The same, of a run that matched the host and printed nothing else.
fn run(backend: &str, variables: &[(&str, &str)]) -> Option<[String; 2]> {
    let expected = format!("{backend}: 240 outputs match the host's; 13 tensors");
    output(backend, variables).inspect(|[said, _]| {
        assert!(
            said.starts_with(&expected) && said.lines().count() == 1,
            "{said}"
        );
    })
}

/// The same, with the weights offloaded.
fn run_offloaded(backend: &str, variables: &[(&str, &str)]) -> Option<[String; 2]> {
    let expected = format!("{backend}: 1536 outputs equal those without offloading");
    output(&format!("{backend} offload"), variables).inspect(|[said, _]| {
        assert!(
            said.starts_with(&expected) && said.lines().count() == 1,
            "{said}"
        );
    })
}

#[test]
fn offloading_changes_no_output() {
    run_offloaded("host", &[]);
    #[cfg(feature = "cuda")]
    run_offloaded("cuda", &[]);
    #[cfg(feature = "opencl")]
    for settings in ["", "pinned_limit=4MiB"] {
        run_offloaded("opencl", &[("STOWAGE_CONF", settings)]);
    }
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

#[cfg(feature = "vulkan")]
mod vulkan {
    use super::{output, run, run_offloaded, skip};

    /// The layer prints its findings to standard output, and the loader its layers to standard error.
    const VALIDATED: [(&str, &str); 4] = [
        ("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation"),
        ("VK_LAYER_VALIDATE_SYNC", "1"),
        ("VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "1"),
        ("VK_LOADER_DEBUG", "layer"),
    ];

    /// Returns the standard output.
    fn check_layer([said, log]: [String; 2]) -> String {
        let inserted =
            |line: &str| line.contains("Insert") && line.contains("VK_LAYER_KHRONOS_validation");
        if !log.lines().any(inserted) {
            skip(
                "vulkan",
                "vulkan: skipped validation: the layer was not found",
            );
        }
        said
    }

    fn on_the_sparse_driver(test: impl FnOnce(&[(&str, &str)])) {
        let Ok(driver) = std::env::var("STOWAGE_TEST_SPARSE_VULKAN") else {
            let why = "vulkan: skipped paging: STOWAGE_TEST_SPARSE_VULKAN names no driver";
            return skip("vulkan", why);
        };
        let chosen = [
            ("VK_DRIVER_FILES", &*driver),
            ("VK_ICD_FILENAMES", &*driver),
            ("STOWAGE_CONF", "pool=paged"),
        ];
        test(&[&VALIDATED[..], &chosen].concat());
    }

    #[test]
    fn it_matches_the_host_and_the_validation_layer_is_silent() {
        run("vulkan", &VALIDATED).map(check_layer);
    }

    #[test]
    fn offloading_changes_no_output_and_the_validation_layer_is_silent() {
        let staged = [&VALIDATED[..], &[("STOWAGE_CONF", "pinned_limit=4MiB")]].concat();
        run_offloaded("vulkan", &staged).map(check_layer);
        on_the_sparse_driver(|variables| {
            _ = check_layer(run_offloaded("vulkan", variables).unwrap())
        });
    }

    #[test]
    fn it_matches_the_host_from_paged_memory() {
        on_the_sparse_driver(|variables| {
            let said = check_layer(run("vulkan", variables).unwrap());
            assert!(said.ends_with("held by paged\n"), "{said}");
        });
    }

    #[test]
    fn it_matches_the_host_from_a_cache_that_grows_sleeps_and_wakes() {
        on_the_sparse_driver(|variables| {
            let said = check_layer(output("vulkan-cache", variables).unwrap());
            let stages = ["before growth", "after growth", "after sleep and wake"];
            assert_eq!(said.lines().count(), stages.len(), "{said}");
            for (line, stage) in said.lines().zip(stages) {
                assert!(
                    line.contains(&format!("match the host's {stage}")),
                    "{said}"
                );
            }
        });
    }
}
