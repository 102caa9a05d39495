//! Whatever the file, every command says what it counted or what to do next.

use super::causes::overfull;
use super::job::{File, Job, MIB, memory_event};
use serde_json::{Value, json};
use stowage::{Backend, Policy, Request};

const COMMANDS: [&str; 4] = [
    "replay job --backend dry",
    "fit job",
    "report job -o page.html",
    "plan job --steps 1",
];

#[test]
fn fit_counts_the_failed_request_and_says_so() {
    let file = overfull().file();
    let found = file.json("fit job --pool bfc");
    assert_eq!(
        [&found["peak_live_bytes"], &found["failed_request_bytes"]],
        [1300 * MIB, 400 * MIB]
    );
    assert!(found["limit_bytes"].as_u64() >= Some(1300 * MIB));
    file.assert_says(
        "fit job",
        &["400 MiB at train.py:99 run. These figures count that"],
    );
    file.assert_says(COMMANDS[0], &["These figures do not count that"]);
}

#[test]
fn the_page_has_the_same_answer_and_marks_the_failure() {
    let file = overfull().file();
    file.text(COMMANDS[2]);
    let page = std::fs::read_to_string(file.folder.path().join("page.html")).unwrap();
    let (_, data) = page.split_once("application/json\">").unwrap();
    let data: Value = serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap();
    assert_eq!(data["answer"], file.text("explain job"));
    assert_eq!(data["marker"], json!(["out of memory: 400 MiB", 5]));
}

#[test]
fn several_devices_are_all_explained_and_other_commands_name_the_flag() {
    let mut healthy = Job::default();
    let file = File::snapshot(&[healthy.take(0, 20).alloc(0, 8, 1), &overfull()]);
    let found: Vec<Value> = serde_json::from_str(&file.text("explain job --json")).unwrap();
    let causes = Value::from_iter(found.iter().map(|one| json!([one["device"], one["cause"]])));
    assert_eq!(
        causes,
        json!([["cuda:0", null], ["cuda:1", "too_much_live"]])
    );
    assert!(file.headline("explain job").starts_with("cuda:1 ran out"));
    assert_eq!(
        file.json("explain job --snapshot-device cuda:1")["device"],
        "cuda:1"
    );
    for command in COMMANDS {
        let error = String::from_utf8(file.output(command).stderr).unwrap();
        assert!(error.contains("--snapshot-device"), "{command}: {error}");
        file.text(&format!("{command} --snapshot-device 1"));
    }
}

#[test]
fn a_profiles_gpu_is_taken_and_its_cpu_can_be_chosen() {
    let [gpu, mut cpu] = [5, 3].map(|size| memory_event("[memory]", 1, size as i64, [size, 20]));
    cpu["args"]["Device Type"] = 0.into();
    let file = File::new(json!([cpu, gpu]).to_string());
    file.assert_says(
        "fit job",
        &["5 MiB live", "also has cpu; choose with --snapshot-device"],
    );
    file.assert_says("fit job --snapshot-device cpu", &["3 MiB live"]);
}

#[test]
fn a_snapshot_without_history_says_how_to_record_one() {
    let file = Job::default()
        .take(0, 20)
        .alloc(0, 8, 1)
        .start_recording()
        .file();
    for command in ["explain job", COMMANDS[0], COMMANDS[1]] {
        file.assert_says(command, &["no history", "_record_memory_history()"]);
    }
}

#[test]
fn less_held_than_live_is_not_printed() {
    let file = Job::default().take(0, 3).alloc(100, 64, 1).free(100).file();
    for command in ["explain job", COMMANDS[0]] {
        file.assert_says(command, &["cannot be told"]);
        assert!(!file.text(command).contains(" 3 MiB"));
    }
    assert!(file.json("explain job")["peak_held_bytes"].is_null());
    assert!(
        file.json(COMMANDS[0])
            .get("pytorch_peak_held_bytes")
            .is_none()
    );
}

#[test]
fn a_pool_snapshot_is_explained_and_its_names_stay_text() {
    let pool = Policy::BFC.pool(&Backend::Dry.open(0).unwrap()).unwrap();
    let _buffer = pool
        .allocate(Request::new(4 * MIB).name("kv\x1b[2J\u{9b}"))
        .unwrap();
    let mut json = Vec::new();
    stowage_trace::Snapshot::of(&pool).write(&mut json).unwrap();
    let file = File::new(json);
    assert!(!file.text("explain job --json").contains(['\x1b', '\u{9b}']));
    file.assert_says(
        "explain job",
        &["dry:0 had 4 MiB live", "1 buffer kv\u{fffd}[2J", "record="],
    );
}

#[test]
fn sizes_beyond_any_device_are_explained() {
    let mut job = Job::default();
    let file = job
        .take(0, 20)
        .alloc(0, 8, 1)
        .fail(u64::MAX / MIB, u64::MAX / MIB)
        .file();
    assert_eq!(
        file.json("explain job --capacity 1GiB")["cause"],
        "too_much_live"
    );
    file.assert_says("explain job", &["ran out of memory"]);
}
