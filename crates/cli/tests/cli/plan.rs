//! `stowage plan`, run as a user runs it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

const CHAIN: &str = "id,lower,upper,size\na,0,2,1024\nb,1,3,4096\nc,2,4,1024\n";

struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
    /// What `out.csv` holds afterwards.
    csv: Option<String>,
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stderr)
    }

    #[track_caller]
    fn assert_fails_with(&self, cause: &str) {
        assert!(matches!(self.code, Some(1 | 2)), "{:?}", self.code);
        assert!(self.stderr.contains(cause), "{}", self.stderr);
        assert_eq!(self.csv, None);
    }
}

/// Runs `stowage plan ARGS` in a new folder where `in.csv` holds `input`.
fn plan(input: &str, args: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.csv"), input).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_stowage"))
        .current_dir(&folder)
        .arg("plan")
        .args(args.split(' '))
        .output()
        .unwrap();
    Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
        csv: fs::read_to_string(folder.path().join("out.csv")).ok(),
    }
}

/// A problem that the first plan does not solve.
fn tangle() -> String {
    let row = |id: u64| {
        let lower = id * 37 % 101;
        format!(
            "{id},{lower},{},{}\n",
            lower + 1 + id * 13 % 29,
            1 + id * id % 97
        )
    };
    "id,lower,upper,size\n".to_owned() + &(0..200).map(row).collect::<String>()
}

#[test]
fn the_output_is_the_input_with_offsets() {
    let run = plan(CHAIN, "in.csv --capacity 5KiB -o out.csv");
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    assert!(
        run.stdout
            .contains("5120 bytes, 1.0000x the bound, optimal")
    );
    assert_eq!(
        run.csv.unwrap(),
        "id,lower,upper,size,offset\na,0,2,1024,4096\nb,1,3,4096,0\nc,2,4,1024,4096\n"
    );
}

#[test]
fn a_trace_is_planned() {
    let trace = "op,id,bytes\nalloc,0,100\nstep,,\nalloc,1,50\nfree,1,\nalloc,2,70\n";
    let json = plan(trace, "in.csv --json").json();
    assert_eq!(
        [
            &json["buffers"],
            &json["arena_bytes"],
            &json["lower_bound_bytes"]
        ],
        [3, 170, 170]
    );
}

#[test]
fn a_capacity_below_the_bound_is_impossible() {
    let run = plan(CHAIN, "in.csv --capacity 5119 --json -o out.csv");
    run.assert_fails_with("impossible");
    assert_eq!(
        run.json(),
        json!({"status": "impossible", "arena_bytes": null, "lower_bound_bytes": 5120})
    );
}

#[test]
fn running_out_of_time_says_so() {
    let first = plan(&tangle(), "in.csv --steps 0 --json").json();
    let bound = &first["lower_bound_bytes"];
    let run = plan(
        &tangle(),
        &format!("in.csv --capacity {bound} --seconds 0 --json -o out.csv"),
    );
    run.assert_fails_with("time ran out");
    assert!(!run.stderr.contains("impossible"));
    assert_eq!(run.json()["status"], "out_of_time");
    assert_eq!(run.json()["arena_bytes"], first["arena_bytes"]);
}

#[test]
fn the_seed_and_the_steps_decide_the_file() {
    let csv = |seed| {
        plan(
            &tangle(),
            &format!("in.csv --steps 20000 --seed {seed} -o out.csv"),
        )
        .csv
        .unwrap()
    };
    assert_eq!(csv(1), csv(1));
    assert_ne!(csv(1), csv(2));
}

#[test]
fn a_split_plan_gives_each_buffer_its_arena() {
    let run = plan(CHAIN, "in.csv --max-arena 4KiB --json -o out.csv");
    assert_eq!(run.json()["arena_sizes"], json!([4096, 1024]));
    assert_eq!(
        run.csv.unwrap(),
        "id,lower,upper,size,offset,arena\na,0,2,1024,0,1\nb,1,3,4096,0,0\nc,2,4,1024,0,1\n"
    );
}

#[test]
fn the_larger_of_the_two_alignments_holds() {
    let input = "id,lower,upper,size,alignment\na,0,1,1,64\nb,0,1,1,64\n";
    let bytes = |args| plan(input, args).json()["arena_bytes"].clone();
    assert_eq!(bytes("in.csv --json --alignment 16"), 65);
    assert_eq!(bytes("in.csv --json --alignment 256"), 257);
}

#[test]
fn bad_input_names_its_cause() {
    let odd = "id,lower,upper,size,alignment\nkv,0,1,8,24\n";
    for (input, args, cause) in [
        (CHAIN, "missing.csv", "missing.csv"),
        (CHAIN, "in.csv --capacity lots", "not a size"),
        (CHAIN, "in.csv --seconds -1", "number of seconds"),
        (CHAIN, "in.csv --seconds NaN", "number of seconds"),
        (CHAIN, "in.csv --alignment 3", "power of two"),
        (CHAIN, "in.csv --max-arena 2KiB", "\"b\" needs 4096 bytes"),
        (CHAIN, "in.csv -o nowhere/out.csv", "cannot write nowhere"),
        (
            odd,
            "in.csv --alignment 64",
            "\"kv\" has an alignment of 24",
        ),
        ("id,lower,upper,size\na,0,x,8\n", "in.csv", "line 2"),
    ] {
        plan(input, args).assert_fails_with(cause);
    }
}
