//! What people have in place of the file that was asked for.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::io::{Cursor, Write};
use stowage_trace::{Format, Trace};
use zip::write::{SimpleFileOptions, ZipWriter};

fn read(bytes: impl AsRef<[u8]>) -> Trace {
    Trace::from_reader(bytes.as_ref()).unwrap()
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, words: &str) {
    let error = Trace::from_reader(bytes.as_ref()).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

fn snapshot() -> Value {
    let frames = json!([{"filename": "C:\\job\\train.py", "line": 3, "name": "step"}]);
    json!({
        "segments": [{"address": 0, "total_size": 4096, "blocks": [{"size": 1024, "state": "active_allocated"}]}],
        "device_traces": [[
            {"action": "alloc", "addr": 1024, "size": 2048, "frames": frames, "time_us": -1.5},
            {"action": "oom", "size": 8192, "device_free": 0},
            {"action": "free_completed", "addr": 1024, "size": 2048},
        ]],
    })
}

fn pickled(value: &Value) -> Vec<u8> {
    serde_pickle::to_vec(value, Default::default()).unwrap()
}

fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive
            .start_file(name, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn page(pickle: &[u8]) -> String {
    let files = json!([{"name": "snapshot.pickle", "base64": BASE64_STANDARD.encode([pickle, b"\0\0"].concat())}]);
    format!(
        "\n<!DOCTYPE html>\n<script type=\"module\">\nconst local_files = {files}\nshow(local_files)\n</script>"
    )
}

#[test]
fn a_snapshot_is_the_same_in_a_zip_a_page_and_json() {
    let pickle = pickled(&snapshot());
    let expected = read(&pickle);
    assert_eq!(
        (expected.peak_live_bytes(), expected.name(2)),
        (3072, Some("train.py:3 step"))
    );
    for bytes in [
        zipped(&[("job/data.pkl", &pickle), ("job/version", b"3\n")]),
        zipped(&[("oom.pickle", &pickle), ("__MACOSX/._oom.pickle", b"")]),
        page(&pickle).into(),
        snapshot().to_string().into(),
        format!("{:#}", snapshot()).into(),
    ] {
        let trace = read(bytes);
        assert_eq!(
            (trace.events(), trace.origin(), trace.name(2)),
            (expected.events(), expected.origin(), expected.name(2))
        );
    }
}

#[test]
fn the_list_of_segments_is_a_snapshot_without_history() {
    let segments = &snapshot()["segments"];
    for trace in [read(pickled(segments)), read(segments.to_string())] {
        assert!(trace.origin().lacks_history);
        assert_eq!(
            (trace.peak_live_bytes(), trace.origin().peak_held_bytes),
            (1024, Some(4096))
        );
    }
}

#[test]
fn a_wrapping_that_is_cut_short_or_holds_something_else_is_refused() {
    let pickle = pickled(&snapshot());
    for (bytes, words) in [
        (zipped(&[("a.pkl", &pickle)]), "zip archive cannot be read"),
        (page(&pickle).into(), "truncated"),
        (snapshot().to_string().into(), "EOF"),
    ] {
        assert_refused(&bytes[..bytes.len() * 3 / 4], words);
    }
    assert_refused(
        zipped(&[("a.pkl", &pickle), ("b.pkl", &pickle)]),
        "2 pickles",
    );
    assert_refused(
        zipped(&[("model/data.pkl", b"\x80\x02cos\nsystem\n.")]),
        "nothing was run",
    );
    assert_refused(
        format!("{{\"segments\":{}", "[".repeat(10_000)),
        "limit of 32",
    );
}

#[test]
fn both_memory_timelines_give_the_peak_by_category() {
    let raw = "[[-1,1,100,0],[5,2,30,4],[6,2,20,7],[7,3,-20,7],[7,3,20,5],[8,4,-30,4],[9,2,5,3]]";
    let totals =
        "[[5,6,9],[[0,100,0,0,0,30,0,0,0],[0,100,0,0,0,30,20,0,0],[0,100,0,0,5,0,20,0,0]]]";
    for trace in [read(raw), read(totals)] {
        assert_eq!(
            (trace.origin().format, trace.peak_live_bytes()),
            (Format::Timeline, 150)
        );
        let names = Vec::from_iter((0..trace.events().len()).filter_map(|at| trace.name(at)));
        assert!(
            names.starts_with(&["parameters", "activations"])
                && names.ends_with(&["gradients", "temporaries"])
        );
    }
    assert_refused("[[], []]", "timeline is empty");
    assert_refused(&raw[..30], "damaged memory timeline");
}

#[test]
fn an_rmm_log_is_read_with_its_failure() {
    let trace = read(
        "Thread,Time,Action,Pointer,Size,Stream\n1,t,free,0xF0,7,0\n1,t,allocate,0xa0,100,0\n1,t,allocate,(nil),0,0\n\
         1,t,allocate,0xb0,50,0x2\n1,t,free,0xA0,100,0\n1,t,allocate failure,(nil),900,0\n",
    );
    assert_eq!(
        (trace.peak_live_bytes(), trace.stream_count(), trace.line(1)),
        (150, 2, Some(5))
    );
    let failure = trace.origin().failure.as_ref().unwrap();
    assert_eq!((failure.bytes, failure.event), (900, 3));
    assert!(trace.origin().notes[0].contains("frees 7 B"));
}

#[test]
fn a_table_in_a_code_fence_and_a_profile_with_nan_are_read() {
    for end in ["```", "```\n"] {
        assert_eq!(
            read(format!("```csv\nop,id,bytes\nalloc,a,4096\n{end}")).peak_live_bytes(),
            4096
        );
    }
    let kernel = r#"{"ph": "X", "name": "k", "ts": 1, "dur": NaN, "args": {"blocks per SM": inf}}"#;
    let memory =
        r#"{"ph": "i", "name": "[memory]", "ts": 2, "args": {"Device Type": 1, "Bytes": 64}}"#;
    assert_eq!(
        read(format!("{{\"traceEvents\": [{kernel}, {memory}]}}")).peak_live_bytes(),
        64
    );
    assert_refused(
        format!("[{}]", memory.replace("64", "NaN")),
        "no whole number `Bytes`",
    );
}

#[test]
fn what_cannot_be_read_is_named_with_the_way_to_a_better_file() {
    for (bytes, what) in [
        (&b"\x89PNG\r\n"[..], "a picture"),
        (
            b"<html><head><title>GPU Memory Timeline HTML</title>",
            ".raw.json.gz",
        ),
        (
            b"|  PyTorch CUDA memory summary, device ID 0  |",
            "memory_summary()",
        ),
        (b"| NVIDIA-SMI 999.1 |", "nvidia-smi"),
    ] {
        assert_refused(bytes, what);
        assert_refused(bytes, "stowage run --explain");
    }
}
