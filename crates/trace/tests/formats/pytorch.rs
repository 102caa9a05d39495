//! PyTorch memory snapshots, made here in miniature.

use serde_json::{Value, json};
use stowage_trace::{Event, Trace, lifetimes};

fn pickle(value: &Value) -> Vec<u8> {
    serde_pickle::to_vec(value, Default::default()).unwrap()
}

fn entry(action: &str, addr: u64, size: u64) -> Value {
    json!({"action": action, "addr": addr, "size": size, "stream": 0})
}

/// One block is live throughout, one is freed without its alloc, and a segment comes and goes.
fn snapshot() -> Value {
    let frames = json!([
        {"filename": "??", "line": 0, "name": "unwind"},
        {"filename": "lib/torch/nn/linear.py", "line": 1, "name": "forward"},
        {"filename": "src/model.py", "line": 7, "name": "attend"},
    ]);
    json!({
        "segments": [{"device": 1, "address": 4096, "total_size": 2048, "stream": 0, "blocks": [
            {"size": 512, "requested_size": 100, "state": "active_allocated"},
            {"size": 1536, "requested_size": 200, "state": "inactive"},
        ]}],
        "device_traces": [[], [
            entry("segment_map", 1 << 47, 8192),
            {"action": "alloc", "addr": 1u64 << 47, "size": 5000, "stream": 1u64 << 46, "frames": frames},
            entry("free_requested", 4608, 200),
            {"action": "oom", "size": 1u64 << 40, "device_free": 0},
            entry("free_completed", 1 << 47, 5000),
            entry("free_completed", 4608, 200),
            entry("segment_unmap", 1 << 47, 8192),
        ]],
    })
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let message = Trace::from_reader(bytes).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn blocks_from_before_the_recording_count() {
    let trace = Trace::from_reader(&pickle(&snapshot())[..]).unwrap();
    let run = trace.pytorch().unwrap();
    assert_eq!(
        (
            run.device,
            run.live_before,
            run.peak_held_bytes,
            trace.peak_live_bytes()
        ),
        (1, 2, 10240, 5300)
    );
    assert_eq!(
        trace.events()[3..5],
        [
            Event::Alloc {
                slot: 2,
                stream: 1,
                size: 5000
            },
            Event::Free {
                slot: 2,
                stream: 1,
                size: 5000
            }
        ]
    );
    assert_eq!(trace.name(3), Some("model.py:7 attend"));
    assert_eq!(
        lifetimes::from_reader(&pickle(&snapshot())[..])
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn one_of_several_devices_must_be_chosen() {
    let mut snapshot = snapshot();
    snapshot["device_traces"][0] = json!([entry("alloc", 8, 77)]);
    assert_refused(&pickle(&snapshot), "devices [0, 1]; choose one");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pickle(&snapshot)).unwrap();
    assert_eq!(
        [0, 1].map(|device| Trace::read_device(&file, device).unwrap().peak_live_bytes()),
        [77, 5300]
    );
    assert!(
        Trace::read_device(&file, 2)
            .unwrap_err()
            .to_string()
            .contains("nothing of device 2")
    );
}

#[test]
fn a_buffer_is_named_after_the_users_line_or_else_its_backward_node() {
    for (stack, name) in [
        (
            [
                ("site-packages/einops/einops.py", "einsum"),
                ("a/model.py", "attend"),
            ],
            "model.py:3 attend",
        ),
        (
            [
                ("<ipython-input-5-ab>", "train"),
                ("IPython/core/shell.py", "run"),
            ],
            "<ipython-input-5-ab>:3 train",
        ),
        (
            [
                ("??", "unwind"),
                (
                    "??",
                    "torch::autograd::generated::MulBackward0::apply(list)",
                ),
            ],
            "MulBackward0 (backward pass)",
        ),
    ] {
        let mut alloc = entry("alloc", 8, 10);
        alloc["frames"] =
            json!(stack.map(|(file, name)| json!({"filename": file, "line": 3, "name": name})));
        let snapshot = pickle(&json!({"segments": [], "device_traces": [[alloc]]}));
        assert_eq!(
            Trace::from_reader(&snapshot[..]).unwrap().name(1),
            Some(name)
        );
    }
}

#[test]
fn a_history_with_gaps_is_read() {
    let history =
        ["alloc", "alloc", "free_completed", "free_completed"].map(|action| entry(action, 8, 10));
    let trace =
        Trace::from_reader(&pickle(&json!({"segments": [], "device_traces": [history]}))[..])
            .unwrap();
    assert_eq!((trace.event_count(), trace.peak_live_bytes()), (4, 10));
}

#[test]
fn a_cut_anywhere_is_called_truncation() {
    let bytes = pickle(&snapshot());
    for len in 1..bytes.len() {
        assert_refused(&bytes[..len], "truncated");
    }
}

#[test]
fn no_damaged_byte_causes_a_panic() {
    let bytes = pickle(&snapshot());
    let mut refused = 0;
    for at in 1..bytes.len() {
        for opcode in *b"(aesuth\x85\x94\xff" {
            let mut damaged = bytes.clone();
            damaged[at] = opcode;
            refused += usize::from(Trace::from_reader(&damaged[..]).is_err());
        }
    }
    assert!(refused > bytes.len());
}

#[test]
fn other_pickles_are_refused_by_cause() {
    assert_refused(
        &pickle(&json!({"loss": [1, 2]})),
        "its top level has no list `segments`",
    );
    assert_refused(&pickle(&json!({"segments": []})), "the snapshot is empty");
    assert_refused(
        &pickle(&json!({"segments": [{"total_size": "big"}]})),
        "a segment has no whole number `total_size`",
    );
    assert_refused(b"\x80\x02ccollections\nOrderedDict\n)R.", "nothing was run");
}

#[test]
fn deep_nesting_is_refused() {
    let deep = 1_000_000;
    for body in [
        [b"]".repeat(deep), b"a".repeat(deep - 1)].concat(),
        [b"N".to_vec(), b"\x85".repeat(deep)].concat(),
        b"(".repeat(deep),
    ] {
        assert_refused(
            &[b"\x80\x04", &body[..], b"."].concat(),
            "nested too deeply",
        );
    }
}

#[test]
fn shared_objects_are_not_copied() {
    // Under an extra key, 20 lists that each hold the one before ten times: 10^20 items if copied.
    let mut bytes = pickle(&snapshot());
    bytes.pop();
    bytes.extend(b"\x8c\x01x]((]\x94");
    for level in 0..20 {
        bytes.extend([b"]\x94(", &[b'h', level].repeat(10)[..], b"e"].concat());
    }
    bytes.extend(b"tes.");
    assert_eq!(
        Trace::from_reader(&bytes[..]).unwrap().peak_live_bytes(),
        5300
    );
}
