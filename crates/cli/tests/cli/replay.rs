//! `stowage replay`, `fit`, `report`, `devices` and `check`, as a user runs them.

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

const MIB: u64 = 1 << 20;
const SMALL: &str = "op,id,bytes,stream,name\nalloc,w,6291456,,weights\nstep,,,,\nalloc,x,4194304,1,\nuse,x,,0,\nalloc,e,0,,\nfree,x,,,\n";

struct Run {
    folder: tempfile::TempDir,
    environment: Vec<(&'static str, &'static str)>,
}

impl Run {
    fn on(trace: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("trace.csv"), trace).unwrap();
        Self {
            folder,
            environment: Vec::new(),
        }
    }

    fn output(&self, args: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stowage"));
        command
            .env_remove("STOWAGE_CONF")
            .env_remove("TF_PER_DEVICE_MEMORY_LIMIT_MB")
            .envs(self.environment.clone());
        command
            .current_dir(&self.folder)
            .args(args.split(' '))
            .output()
            .unwrap()
    }

    fn text(&self, args: &str) -> String {
        let output = self.output(args);
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, args: &str) -> Vec<Value> {
        serde_json::from_str(&self.text(args)).unwrap()
    }

    fn error(&self, args: &str) -> String {
        let output = self.output(args);
        assert!(!output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

fn recorded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../traces/{name}.csv.gz"))
}

#[test]
fn a_real_trace_verifies_on_the_host_under_a_limit() {
    let run = Run::on("");
    std::fs::copy(
        recorded("resnet50-batches"),
        run.folder.path().join("real.gz"),
    )
    .unwrap();
    for pool in ["bfc", "paged"] {
        let result = &run.json(&format!(
            "replay real.gz --pool {pool} --limit 585MiB --verify --json"
        ))[0];
        assert_eq!(
            (
                result["events"].as_u64(),
                result["peak_live_bytes"]
                    .as_u64()
                    .map(|bytes| (bytes + MIB / 2) / MIB)
            ),
            (Some(15_951), Some(488))
        );
        assert!(
            result["peak_held_bytes"].as_u64().unwrap() <= 585 * MIB
                && result["ns_per_event"].is_f64()
        );
    }
}

#[test]
fn all_pools_are_compared_unless_one_is_named() {
    let run = Run::on(SMALL);
    let results = run.json("replay trace.csv --verify --json");
    assert_eq!(
        results
            .iter()
            .map(|result| result["pool"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["direct", "free-list", "bfc", "paged"]
    );
    assert!(
        results
            .iter()
            .all(|result| result["events"] == 4 && result["peak_live_bytes"] == 10 * MIB)
    );
    assert_eq!(results[0]["driver_calls"], 4);
    let table = run.text("replay trace.csv --device 7 --pool BFC");
    assert!(
        table.contains("10 MiB live") && table.contains("\nbfc ") && !table.contains("direct"),
        "{table}"
    );
}

#[test]
fn dry_replays_more_than_the_machine_has() {
    let results = Run::on("op,id,bytes\nalloc,0,800000000000\n")
        .json("replay trace.csv --backend dry --verify --json");
    assert!(
        results
            .iter()
            .all(|result| result["peak_held_bytes"].as_u64().unwrap() >= 800_000_000_000)
    );
}

#[test]
fn running_out_gives_the_line_and_the_reason() {
    let run = Run::on(SMALL);
    let error = run.error("replay trace.csv --pool bfc --limit 8MiB");
    for part in [
        "line 4",
        "too much is live",
        "8 MiB, set by --limit",
        "\"weights\" 6 MiB",
    ] {
        assert!(error.contains(part), "{error}");
    }
    let results: Value =
        serde_json::from_slice(&run.output("replay trace.csv --limit 0.5x --json").stdout).unwrap();
    assert!(
        results[0]["error"]
            .as_str()
            .unwrap()
            .contains("can never fit")
    );
}

#[test]
fn bad_input_names_its_cause() {
    assert!(
        Run::on("op,id,bytes\nalloc,0,8\nfree,1,\n")
            .error("replay trace.csv")
            .contains("line 3")
    );
    let run = Run::on(SMALL);
    for (args, cause) in [
        ("replay missing.csv", "missing.csv"),
        ("replay trace.csv --pool best", "the pools are"),
        ("replay trace.csv --backend tpu", "the backends are"),
        ("replay trace.csv --limit lots", "not a size"),
        ("report trace.csv -o trace.csv", "overwrite"),
    ] {
        assert!(run.error(args).contains(cause), "{args}");
    }
}

#[test]
fn the_environment_sets_the_limit_below_the_arguments() {
    const TF: &str = "TF_PER_DEVICE_MEMORY_LIMIT_MB";
    let with = |environment: &[_]| Run {
        environment: environment.to_vec(),
        ..Run::on(SMALL)
    };
    let replay = "replay trace.csv --pool direct";
    assert!(
        with(&[(TF, "8")])
            .error(replay)
            .contains("8 MiB, set by TF_PER_DEVICE_MEMORY_LIMIT_MB")
    );
    assert!(
        with(&[(TF, "64"), ("STOWAGE_CONF", "limit=7MiB")])
            .error(replay)
            .contains("set by `limit=7MiB` in STOWAGE_CONF")
    );
    assert!(
        with(&[(TF, "8GB")])
            .error(replay)
            .contains("TF_PER_DEVICE_MEMORY_LIMIT_MB=\"8GB\"")
    );
    assert!(
        with(&[("STOWAGE_CONF", "limt=1GiB")])
            .error(replay)
            .contains("no key \"limt\"")
    );
    with(&[(TF, "0")]).text(replay);
    with(&[(TF, "8"), ("STOWAGE_CONF", "limit=none")]).text(replay);
    with(&[("STOWAGE_CONF", "limit=7MiB")]).text(&format!("{replay} --limit 10MiB"));
}

#[test]
fn a_recording_of_a_run_replays() {
    let recorder = Run {
        environment: vec![("STOWAGE_CONF", "record=last.csv,record_last=100")],
        ..Run::on(SMALL)
    };
    recorder.error("replay trace.csv --pool bfc --limit 8MiB");
    let reader = Run {
        environment: Vec::new(),
        ..recorder
    };
    assert!(
        reader
            .error("replay last.csv --pool bfc --limit 8MiB")
            .contains("\"weights\" 6 MiB")
    );
}

#[test]
fn a_trace_completes_under_its_fit_and_not_a_byte_below() {
    let run = Run::on("op,id,bytes\nalloc,0,5000000\nalloc,1,300\nfree,0,\nalloc,2,7000001\n");
    for fit in run.json("fit trace.csv --json") {
        let (pool, limit) = (
            fit["pool"].as_str().unwrap(),
            fit["limit_bytes"].as_u64().unwrap(),
        );
        run.text(&format!(
            "replay trace.csv --backend dry --pool {pool} --limit {limit}"
        ));
        run.error(&format!(
            "replay trace.csv --backend dry --pool {pool} --limit {}",
            limit - 1
        ));
    }
    assert!(
        Run::on("op,id,bytes\nalloc,0,9000000000000000\n")
            .error("fit trace.csv")
            .contains("under any limit")
    );
}

#[test]
fn a_report_is_one_page_in_which_names_stay_text() {
    let run = Run::on(&SMALL.replace("weights", "</script><b>x"));
    run.text("report trace.csv -o page.html");
    let page = std::fs::read_to_string(run.folder.path().join("page.html")).unwrap();
    assert!(page.contains("paged") && page.contains("/script") && !page.contains("<b>x"));
}

#[test]
fn every_backend_is_listed_or_explained_and_the_host_conforms() {
    let run = Run::on("");
    let devices = String::from_utf8(run.output("devices").stdout).unwrap();
    for backend in ["cuda:", "vulkan:", "opencl:", "host:0: ", "dry:0: "] {
        assert!(
            devices.lines().any(|line| line.starts_with(backend)),
            "{devices}"
        );
    }
    assert!(run.text("check").contains(" 0 failed"));
}
