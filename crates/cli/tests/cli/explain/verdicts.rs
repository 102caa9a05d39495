//! What is not promised: to a leak, to a private pool, or where the file cannot tell.

use super::job::{File, Job, MIB};
use serde_json::{Value, json};

const EXPLAIN: &str = "explain job";

fn of_allocators(found: &Value, field: &str) -> Vec<Value> {
    let remedies = found["remedies"].as_array().unwrap().iter();
    let allocators = remedies.filter(|remedy| !remedy["allocator"].is_null());
    allocators.map(|remedy| remedy[field].clone()).collect()
}

/// Each of twenty steps keeps 20 MiB, in a segment of 22. The next asks for 60 MiB at `line`.
fn keeps_outputs(line: u64) -> File {
    let mut job = Job::default();
    for step in 0..20 {
        job.take(0, 60).alloc(0, 60, 2);
        job.take(100 + 22 * step, 22)
            .alloc(100 + 22 * step, 20, 3)
            .free(0)
            .give(0);
    }
    job.fail_at(line, 60, 58).file()
}

#[test]
fn a_leak_is_the_headline_and_other_allocators_only_buy_steps() {
    let file = keeps_outputs(2);
    assert!(
        file.headline(EXPLAIN)
            .ends_with("It leaks 20 MiB a step, which no allocator cures.")
    );
    let found = file.json(EXPLAIN);
    assert_eq!(
        [&found["cause"], &found["remedies"][0]["change"]],
        ["leak", "free_growth"]
    );
    assert!(!of_allocators(&found, "fits").contains(&json!(true)));
    assert_eq!(of_allocators(&found, "steps_bought")[0], 2);
}

#[test]
fn what_a_finished_loop_has_kept_is_no_leak() {
    assert_eq!(keeps_outputs(99).json(EXPLAIN)["cause"], "fragmentation");
}

#[test]
fn idle_memory_in_a_graphs_pool_is_named_and_no_allocator_gets_it() {
    let mut job = Job::default();
    job.take(0, 100).alloc(0, 100, 1).pool = [1, 0];
    job.take(200, 250).alloc(200, 250, 2).free(200).pool = [0, 0];
    let file = job.fail(200, 162).file();
    let found = file.json(EXPLAIN);
    assert_eq!(found["cause"], "private_pools");
    assert_eq!(
        found["at_failure"]["idle_in_private_pools_bytes"],
        250 * MIB
    );
    assert_eq!(of_allocators(&found, "fits"), [false; 3]);
    file.assert_says(
        EXPLAIN,
        &["(1, 0), which is a CUDA graph's, first used at train.py:2 run"],
    );
}

#[test]
fn a_job_that_went_on_has_survived_and_one_that_only_cleaned_up_has_not() {
    for (later, survived, must_go) in [(100, true, Value::Null), (1, false, json!(188 * MIB))] {
        let mut job = Job::default();
        job.take(0, 100).alloc(0, 100, 1).fail(600, 412);
        let found = job.take(200, 100).alloc(200, later, 2).file().json(EXPLAIN);
        assert_eq!(
            [&found["survived"], &found["must_go_bytes"]],
            [&json!(survived), &must_go]
        );
    }
}

#[test]
fn a_history_that_misses_the_peak_offers_no_saving() {
    let mut job = Job::default();
    job.take(0, 420).alloc(0, 20, 1).start_recording();
    let file = job.alloc(20, 1, 2).file();
    file.assert_says(
        EXPLAIN,
        &[
            "21 MiB live when the snapshot was taken",
            "too short to tell",
        ],
    );
    assert_eq!(file.json(EXPLAIN)["remedies"], json!([]));

    let file = job.free(20).alloc(20, 2, 2).file();
    assert_eq!(
        of_allocators(&file.json(EXPLAIN), "saves_bytes"),
        vec![Value::Null; 3]
    );
    file.assert_says(EXPLAIN, &["held 420 MiB when the history began"]);
}

#[test]
fn a_pass_that_was_still_piling_buffers_up_is_not_said_to_fit() {
    let mut job = Job::default();
    job.in_model = true;
    for layer in 0..8 {
        job.take(100 * layer, 60).alloc(100 * layer, 50, 2);
    }
    let file = job.fail_at(2, 50, 20).file();
    assert!(!of_allocators(&file.json(EXPLAIN), "fits").contains(&json!(true)));
    file.assert_says(EXPLAIN, &["the file cannot tell", "another 400 MiB"]);
}
