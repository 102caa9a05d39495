//! The program reads the stored files, with the flags and JSON fields that scripts rely on.

use serde_json::{Value, json};
use std::env::consts::EXE_SUFFIX;
use std::process::Command;

/// Runs a command line in `files`, with `OUT` for a new file. Returns what it printed and wrote.
#[track_caller]
fn stowage(line: &str, code: i32) -> (String, String) {
    let test = std::env::current_exe().unwrap();
    let program = test
        .parent()
        .unwrap()
        .with_file_name(format!("stowage{EXE_SUFFIX}"));
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    let words = line.split(' ').map(|word| {
        if word == "OUT" {
            out.as_os_str()
        } else {
            word.as_ref()
        }
    });
    let output = Command::new(program)
        .args(words)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/files"))
        .env_remove("STOWAGE_CONF")
        .output()
        .expect("the program is not built: add `-p stowage-cli`");
    assert_eq!(output.status.code(), Some(code), "{line}: {output:?}");
    let written = std::fs::read_to_string(out).unwrap_or_default();
    (String::from_utf8(output.stdout).unwrap(), written)
}

#[track_caller]
fn json(line: &str, code: i32) -> Value {
    serde_json::from_str(&stowage(&format!("{line} --json"), code).0).unwrap()
}

#[test]
fn replay_takes_its_flags_and_gives_its_fields() {
    for pool in ["direct", "free-list", "bfc", "paged"] {
        let found = &json(
            &format!("replay 0.1/unversioned.csv --backend dry --device 0 --pool {pool}"),
            0,
        )[0];
        assert_eq!(found["pool"], pool);
        assert_eq!(found["events"], 5);
        assert_eq!(found["peak_live_bytes"], 3 << 20);
        assert!(found["peak_held_bytes"].as_u64() >= Some(3 << 20));
        assert!(found["driver_calls"].as_u64() > Some(0));
        assert!(found["ns_per_event"].is_number() && found.get("error").is_none());
    }
    for limit in ["64MiB", "80%", "8x"] {
        stowage(
            &format!("replay 0.1/recorded.csv --backend host --verify --limit {limit}"),
            0,
        );
    }
    let failed = &json("replay 0.1/unversioned.csv --pool bfc --limit 0.5x", 1)[0];
    assert!(failed["error"].is_string() && failed["ns_per_event"].is_null());
    let pytorch = &json("replay 0.1/pytorch.pickle --snapshot-device 0", 0)[0];
    assert_eq!(pytorch["pytorch_peak_held_bytes"], 2 << 20);
}

#[test]
fn fit_takes_its_flags_and_gives_its_fields() {
    let found = &json(
        "fit 0.1/pytorch.pickle --snapshot-device 0 --backend dry --device 0 --pool bfc",
        0,
    )[0];
    assert_eq!(found["pool"], "bfc");
    assert_eq!(found["peak_live_bytes"], 1000);
    assert!(found["limit_bytes"].as_u64() >= Some(1000));
}

#[test]
fn report_takes_its_flags_and_writes_a_page() {
    for line in [
        "report 0.1/recorded.csv -o OUT",
        "report 0.1/pytorch.pickle --snapshot-device 0 --backend dry --device 0 --pool bfc --limit 1GiB --output OUT",
    ] {
        assert!(stowage(line, 0).1.contains("<script"));
    }
}

#[test]
fn plan_takes_its_flags_and_gives_its_fields() {
    let found = json(
        "plan 0.1/plan.csv --capacity 1MiB --seconds 5 --steps 100 --seed 1 --alignment 256",
        0,
    );
    assert_eq!(found["status"], "planned");
    assert_eq!(found["buffers"], 3);
    assert_eq!(found["lower_bound_bytes"], 5120);
    assert!(found["arena_bytes"].as_u64() >= Some(5120));
    assert_eq!(found["arena_sizes"][0], found["arena_bytes"]);
    assert!(
        found["optimal"].is_boolean() && found["steps"].is_u64() && found["seconds"].is_number()
    );

    let refused = json("plan 0.1/plan.csv --capacity 5000", 1);
    assert_eq!(refused["status"], "impossible");
    assert_eq!(refused["lower_bound_bytes"], 5120);
    assert_eq!(refused.get("arena_bytes"), Some(&Value::Null));

    assert!(
        stowage("plan 0.1/plan.csv -o OUT", 0)
            .1
            .starts_with("id,lower,upper,size,offset")
    );
    let split = stowage("plan 0.1/plan.csv --max-arena 4KiB --output OUT", 0).1;
    assert!(split.lines().next().unwrap().contains("arena"));
}

#[test]
fn the_other_commands_run() {
    assert!(stowage("devices", 0).0.contains("host:0"));
    assert!(
        stowage("check --backend dry --device 0", 0)
            .0
            .contains("passed")
    );
    // It needs a driver to run, but an unknown flag is refused before `--help` is reached.
    stowage("check --backend vulkan --validate --help", 0);
    stowage("check --no-such-flag --help", 2);
    assert!(stowage("--version", 0).0.starts_with("stowage "));
}

#[track_caller]
fn assert_has(object: &Value, fields: &str) {
    for field in fields.split_whitespace() {
        assert!(
            object.get(field).is_some(),
            "{field} is missing from {object}"
        );
    }
}

#[test]
fn explain_takes_its_flags_and_gives_its_fields() {
    let found = &json(
        "explain 0.2/profile.json --snapshot-device 0 --capacity 16GiB",
        0,
    )[0];
    assert_eq!(found["cause"], "too_much_live");
    assert_eq!(found["failed_request_bytes"], 8u64 << 30);
    let holder = json!({"name": "aten::linear", "bytes": 12u64 << 30, "buffers": 1});
    assert_eq!(found["holders"][0], holder);
    assert_has(
        found,
        "device cause_is_proven failed_request_name must_go_bytes peak_live_bytes peak_held_bytes
         capacity_bytes steps growth notes",
    );
    assert_has(
        &found["at_failure"],
        "live_bytes pending_bytes held_bytes largest_free_range device_free_bytes room_bytes",
    );
    assert_has(
        &found["remedies"][0],
        "allocator how saves_bytes needs_bytes fits",
    );
}

#[test]
fn replay_and_fit_take_a_profile() {
    let found = &json(
        "replay 0.2/profile.json --backend dry --pool auto --lag 2000",
        0,
    )[0];
    assert!(found["modelled_driver_ms"].as_f64() > Some(0.0) && found["host_waits"].is_u64());
    let found = &json("fit 0.2/profile.json --pool auto", 0)[0];
    assert_eq!(found["failed_request_bytes"], 8u64 << 30);
}
