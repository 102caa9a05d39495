//! Leaks, and what only looks like one.

use super::job::{File, Job, MIB, memory_event, operator};
use serde_json::{Value, json};

fn growth(file: &File) -> Value {
    file.json("explain job")["growth"].take()
}

/// Ten rounds, each of which frees what line 2 makes and keeps what line 3 does.
fn rounds(job: &mut Job) -> &mut Job {
    for round in 0..10 {
        job.alloc(100, 50, 2).alloc(200 + 4 * round, 4, 3).free(100);
    }
    job
}

#[test]
fn a_leak_is_found_in_a_snapshot_although_the_dying_job_frees_it() {
    let mut job = Job::default();
    rounds(job.take(0, 240).alloc(0, 100, 1)).fail(200, 0);
    for round in 0..10 {
        job.free(200 + 4 * round);
    }
    let leak = json!([{"name": "train.py:3 run", "bytes": 36 * MIB, "buffers": 9, "bytes_per_step": 4 * MIB}]);
    assert_eq!(growth(&job.file()), leak);
    job.file()
        .assert_says("explain job", &["4 MiB a step train.py:3 run"]);
}

#[test]
fn the_layers_of_one_forward_pass_are_no_leak() {
    let mut job = Job::default();
    job.in_model = true;
    rounds(job.take(0, 240).alloc(0, 100, 1)).fail(200, 0);
    assert_eq!(growth(&job.file()), json!([]));
}

#[test]
fn a_leak_is_found_in_a_profile() {
    let step = |step: u64| {
        [
            operator(&format!("ProfilerStep#{step}"), step * 10, 9),
            operator("aten::clone", step * 10 + 1, 2),
            memory_event("[memory]", step * 10 + 2, 8, [108 + 8 * step, 200]),
        ]
    };
    let found = growth(&File::new(
        Value::from_iter((0..3).flat_map(step)).to_string(),
    ));
    assert_eq!(
        found,
        json!([{"name": "aten::clone", "bytes": 24 * MIB, "buffers": 3, "bytes_per_step": 8 * MIB}])
    );
}

#[test]
fn warming_up_and_a_bounded_queue_are_no_leak() {
    let mut rows = String::from("op,id,bytes,name\nalloc,w,900,weights\nstep,,,\n");
    for step in 0..12 {
        rows += &format!("alloc,q{step},50,queue\n");
        rows += &match step {
            0..4 => format!("alloc,s{step},300,state\n"),
            _ => format!("free,q{},,\n", step - 4),
        };
        if step % 3 == 0 {
            rows += &format!("alloc,l{step},30,log\n");
        }
        rows += "step,,,\n";
    }
    assert_eq!(
        growth(&File::new(rows)),
        json!([{"name": "log", "bytes": 120, "buffers": 4, "bytes_per_step": 10}])
    );
}
