//! A job for each way to run out of memory.

use super::job::{File, Job, MIB, memory_event, operator};
use serde_json::json;

const EXPLAIN: &str = "explain job";

/// It asks for 400 MiB with 900 live, in 1,000 held and 20 free. Then it frees as it dies.
pub fn overfull() -> Job {
    let mut job = Job::default();
    job.take(0, 1000).alloc(0, 300, 1).start_recording();
    job.alloc(300, 250, 2).alloc(550, 250, 2).alloc(800, 100, 0);
    job.fail(400, 20).free(300).free(550);
    job
}

/// Each of eight segments of 200 MiB is pinned by 20 that are live.
fn pinned_segments(job: &mut Job) {
    for address in (0..8).map(|segment| segment * 1000) {
        job.take(address, 200).alloc(address, 200, 1);
    }
    for address in (0..8).map(|segment| segment * 1000) {
        job.free(address).alloc(address, 20, 2);
    }
}

/// A ring recording: 800 MiB in `buffers` with one name, and then 400 MiB that do not fit in 1,000.
fn full_of(name: &str, buffers: u64) -> File {
    let rows = (1..=buffers).map(|id| format!("alloc,{id},{},0,{name}\n", 800 * MIB / buffers));
    let (rows, failed) = (String::from_iter(rows), 400 * MIB);
    File::new(format!(
        "op,id,bytes,stream,name\nversion,1,,,\n{rows}alloc,0,{failed},0,\n"
    ))
}

#[test]
fn offloading_is_offered_only_where_the_weights_are_what_must_go() {
    const UNDER_A_LIMIT: &str = "explain job --capacity 1000MiB";
    let remedy = |file: File| file.json(UNDER_A_LIMIT)["remedies"][0].take();
    let offered = remedy(full_of("weights", 8));
    assert_eq!(
        [&offered["change"], &offered["saves_bytes"]],
        [&json!("offload"), &json!(700 * MIB)]
    );
    for (name, buffers) in [("cache", 8), ("weights", 1), ("weights (offloaded)", 8)] {
        assert_eq!(
            remedy(full_of(name, buffers))["change"],
            json!(null),
            "{name}"
        );
    }
    full_of("model (offloaded)", 8).assert_says(UNDER_A_LIMIT, &["took 800 MiB of uploads"]);
}

#[test]
fn too_much_live_says_first_how_much_must_go() {
    let file = overfull().file();
    assert_eq!(
        file.headline(EXPLAIN),
        "cuda:0 ran out of memory. No allocator would help: at least 280 MiB must go."
    );
    file.assert_says(
        EXPLAIN,
        &[
            "400 MiB at train.py:99 run",
            "Why: too much is live",
            "room for 1020 MiB",
        ],
    );
    let found = file.json(EXPLAIN);
    assert_eq!(found["cause"], "too_much_live");
    assert_eq!(
        [&found["failed_request_bytes"], &found["must_go_bytes"]],
        [400 * MIB, 280 * MIB]
    );
    let holders = json!([
        {"name": "train.py:2 run", "bytes": 500 * MIB, "buffers": 2},
        {"name": "(live before recording)", "bytes": 300 * MIB, "buffers": 1},
        {"name": "(unnamed)", "bytes": 100 * MIB, "buffers": 1},
    ]);
    assert_eq!(found["holders"], holders);
    let remedies = found["remedies"].as_array().unwrap();
    assert_eq!(remedies.len(), 3);
    assert!(remedies.iter().all(
        |remedy| remedy["fits"] == false && remedy["needs_bytes"].as_u64() >= Some(1300 * MIB)
    ));
}

#[test]
fn fragmentation_names_the_allocators_that_would_fit() {
    let mut job = Job::default();
    pinned_segments(&mut job);
    let file = job.fail(500, 100).file();
    assert!(
        file.headline(EXPLAIN)
            .ends_with("It would fit with PyTorch's expandable segments.")
    );
    file.assert_says(
        EXPLAIN,
        &[
            "Why: fragmentation",
            "1.41 GiB was held but idle, in pieces of at most 180 MiB",
        ],
    );
    let found = file.json(EXPLAIN);
    assert_eq!(
        (&found["cause"], &found["must_go_bytes"]),
        (&json!("fragmentation"), &json!(null))
    );
    for allocator in ["expandable_segments", "paged"] {
        let mut remedies = found["remedies"].as_array().unwrap().iter();
        let remedy = remedies
            .find(|remedy| remedy["allocator"] == allocator)
            .unwrap();
        let [needs, saves] =
            ["needs_bytes", "saves_bytes"].map(|key| remedy[key].as_u64().unwrap());
        assert!(remedy["fits"] == true && needs >= 1600 * MIB, "{remedy}");
        assert_eq!(needs + saves, 2100 * MIB);
    }
}

#[test]
fn frees_that_a_stream_has_not_finished_with_are_pending() {
    let mut job = Job::default();
    job.take(0, 1000).alloc(0, 400, 1).alloc(400, 600, 2);
    let file = job.request_free(400).fail(500, 10).file();
    let found = file.json(EXPLAIN);
    assert_eq!(found["cause"], "pending_streams");
    assert_eq!(found["remedies"][0]["saves_bytes"], 600 * MIB);
    file.assert_says(
        EXPLAIN,
        &[
            "Waiting for its streams would help",
            "400 MiB live",
            "600 MiB had been freed",
        ],
    );
}

#[test]
fn a_cache_of_another_stream_is_laid_to_streams() {
    let mut job = Job::default();
    job.stream = 7;
    pinned_segments(&mut job);
    job.stream = 0;
    let file = job.fail(150, 10).file();
    assert_eq!(file.json(EXPLAIN)["cause"], "pending_streams");
    file.assert_says(
        EXPLAIN,
        &["kept for other streams", "pieces of up to 180 MiB"],
    );
}

#[test]
fn room_that_the_job_once_had_went_to_another_process() {
    let mut job = Job::default();
    job.take(0, 1000)
        .alloc(0, 1000, 1)
        .take(2000, 3000)
        .give(2000);
    let file = job.fail(500, 100).file();
    assert_eq!(file.json(EXPLAIN)["cause"], "another_process");
    file.assert_says(
        EXPLAIN,
        &[
            "another process must give back 400 MiB",
            "Earlier PyTorch had held 3.91 GiB",
        ],
    );
}

#[test]
fn the_devices_size_tells_another_process_from_too_much_live() {
    let file = overfull().file();
    assert_eq!(
        file.json("explain job --capacity 24GiB")["cause"],
        "another_process"
    );
    assert_eq!(
        file.json("explain job --capacity 1100MiB")["cause"],
        "too_much_live"
    );
}

#[test]
fn a_refusal_with_memory_free_is_another_process_or_a_cap() {
    let mut job = Job::default();
    let file = job.take(0, 1000).alloc(0, 1000, 1).fail(500, 9000).file();
    assert_eq!(file.json(EXPLAIN)["cause"], "another_process");
    file.assert_says(
        EXPLAIN,
        &[
            "a cap on the job, or another process",
            "set_per_process_memory_fraction",
        ],
    );
    file.assert_says(
        "explain job --capacity 1200MiB",
        &["at least 300 MiB must go"],
    );
}

#[test]
fn a_profile_tells_the_cause_from_the_devices_size() {
    for (live, held, cause) in [
        (15_000, 15_100, "too_much_live"),
        (9000, 15_000, "fragmentation"),
        (4000, 4100, "another_process"),
    ] {
        let events = [
            memory_event("[memory]", 1, 1000, [live, held]),
            memory_event("[OutOfMemory]", 5, 2000, [live, held]),
            operator("aten::bmm", 4, 2),
        ];
        let devices = json!([{"id": 0, "totalGlobalMem": 16_384 * MIB}]);
        let found =
            File::new(json!({"traceEvents": events, "deviceProperties": devices}).to_string())
                .json(EXPLAIN);
        assert_eq!(
            [&found["cause"], &found["failed_request_name"]],
            [cause, "aten::bmm"]
        );
    }
}

#[test]
fn our_own_recording_is_explained_and_left_as_it_is() {
    let mut file = File::new("op,id,bytes,name\nalloc,w,6291456,weights\nalloc,x,4194304,logits\n");
    file.settings = "record=last.csv,record_last=100";
    assert!(
        !file
            .output("replay job --pool bfc --limit 8MiB")
            .status
            .success()
    );
    let recording = || std::fs::read(file.folder.path().join("last.csv")).unwrap();
    let before = recording();
    file.assert_says(
        "explain last.csv",
        &[
            "4 MiB at logits",
            "probably too much is live",
            "--capacity",
            "weights",
        ],
    );
    file.assert_says(
        "explain last.csv --capacity 8MiB",
        &["at least 2 MiB must go"],
    );
    assert_eq!(recording(), before);
}

#[test]
fn with_no_failure_the_holders_are_those_of_the_peak() {
    let found = File::new("op,id,bytes,name\nalloc,0,9,a\nalloc,1,5,b\nfree,0,,\nalloc,2,6,c\n")
        .json(EXPLAIN);
    assert!(found["cause"].is_null() && found["failed_request_bytes"].is_null());
    let holders =
        json!([{"name": "a", "bytes": 9, "buffers": 1}, {"name": "b", "bytes": 5, "buffers": 1}]);
    assert_eq!(found["holders"], holders);
}
