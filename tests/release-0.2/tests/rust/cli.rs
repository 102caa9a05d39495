//! The command, flags and JSON fields that 0.2 added.

use serde_json::{Value, json};
use std::process::Command;

/// Runs a command line in `files`, and returns the first object that it prints.
#[track_caller]
fn first_object(line: &str) -> Value {
    let name = format!("../stowage{}", std::env::consts::EXE_SUFFIX);
    let mut program = Command::new(std::env::current_exe().unwrap().with_file_name(name));
    program.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/files"));
    let output = program
        .args(line.split(' '))
        .arg("--json")
        .env_remove("STOWAGE_CONF")
        .output();
    let output = output.expect("the program is not built: add `-p stowage-cli`");
    assert!(output.status.success(), "{line}: {output:?}");
    serde_json::from_slice::<Value>(&output.stdout).unwrap()[0].take()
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
    let found = first_object("explain profile.json --snapshot-device 0 --capacity 16GiB");
    assert_eq!(found["cause"], "too_much_live");
    assert_eq!(found["failed_request_bytes"], 8u64 << 30);
    let holder = json!({"name": "aten::linear", "bytes": 12u64 << 30, "buffers": 1});
    assert_eq!(found["holders"][0], holder);
    assert_has(
        &found,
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
fn replay_and_fit_take_their_new_flags_and_give_their_new_fields() {
    let found = first_object("replay profile.json --backend dry --pool auto --lag 2000");
    assert!(found["modelled_driver_ms"].as_f64() > Some(0.0) && found["host_waits"].is_u64());
    let found = first_object("fit profile.json --pool auto");
    assert_eq!(found["failed_request_bytes"], 8u64 << 30);
}
