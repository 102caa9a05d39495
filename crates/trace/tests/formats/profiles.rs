//! Chrome traces of PyTorch's profiler, made here in miniature.

use std::io::{self, Read, Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use stowage_trace::{Event, Format, Trace, lifetimes};

fn memory(time: u64, address: u64, bytes: i64, total: u64) -> Value {
    json!({"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": time, "args": {
        "Device Type": 1, "Device Id": 2, "Addr": address, "Bytes": bytes,
        "Total Allocated": total, "Total Reserved": 4096,
    }})
}

fn span(category: &str, name: &str, time: u64, duration: u64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": "1", "ts": time, "dur": duration})
}

/// 1,000 bytes are live before it, of which 200 are freed. As in a real one, nothing is in order.
fn profile() -> Value {
    json!({
        "deviceProperties": [{"id": 2, "totalGlobalMem": 8192}],
        "traceEvents": [
            memory(50, 16, -500, 800),
            memory(13, 16, 500, 1500),
            memory(30, 8, -200, 1300),
            span("cpu_op", "aten::empty", 12, 2),
            span("cpu_op", "aten::addmm", 11, 5),
            span("cpu_op", "aten::linear", 10, 9),
            span("python_function", "torch/nn/modules/linear.py(125): forward", 9, 11),
            span("python_function", "src/model.py(7): attend", 8, 13),
            span("kernel", "gemm", 12, 2),
            span("user_annotation", "ProfilerStep#1", 0, 40),
        ],
    })
}

fn read(profile: &Value) -> Trace {
    Trace::from_reader(profile.to_string().as_bytes()).unwrap()
}

fn story(trace: &Trace) -> Vec<String> {
    let tell = |(index, event): (usize, &Event)| match *event {
        Event::Alloc { size, .. } => format!("+{size}{}", trace.name(index).unwrap_or("")),
        Event::Free { size, .. } => format!("-{size}"),
        _ => "step".into(),
    };
    trace.events().iter().enumerate().map(tell).collect()
}

#[track_caller]
fn assert_refused(input: impl Read, cause: &str) {
    let message = Trace::from_reader(input).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn buffers_are_ordered_named_and_counted_from_before_the_profile() {
    let trace = read(&profile());
    let named = "+500aten::linear in model.py:7 attend";
    assert_eq!(
        story(&trace),
        ["+200", "+800", "step", named, "-200", "step", "-500"]
    );
    let origin = trace.origin();
    assert_eq!(
        (origin.format, origin.device.as_deref()),
        (Format::Profile, Some("cuda:2"))
    );
    assert_eq!(
        (
            origin.live_before,
            origin.peak_held_bytes,
            origin.capacity_bytes
        ),
        (2, Some(4096), Some(8192))
    );
    assert_eq!(
        lifetimes::from_reader(profile().to_string().as_bytes())
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn every_way_of_saving_reads_alike() {
    let pretty = format!("{:#}", profile());
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(pretty.as_bytes()).unwrap();
    for bytes in [
        gzip.finish().unwrap(),
        format!("\u{feff}\r\n{}", pretty.replace('\n', "\r\n")).into(),
        profile()["traceEvents"].to_string().into(),
        pretty.into(),
    ] {
        assert_eq!(
            story(&Trace::from_reader(&bytes[..]).unwrap()),
            story(&read(&profile()))
        );
    }
}

#[test]
fn without_addresses_a_free_goes_by_size() {
    let event = |(time, bytes): (usize, i64)| json!({"ph": "i", "name": "[memory]", "ts": time, "args": {"Device Type": 1, "Device Id": 0, "Bytes": bytes}});
    let trace = read(
        &[64, 32, -64, -8]
            .into_iter()
            .enumerate()
            .map(event)
            .collect(),
    );
    assert_eq!(story(&trace), ["+8", "step", "+64", "+32", "-64", "-8"]);
    assert_eq!(trace.origin().peak_held_bytes, None);
    assert!(trace.origin().notes[0].contains("no addresses"));
}

#[test]
fn what_only_the_totals_show_is_counted() {
    let trace = read(&json!([
        memory(1, 8, 100, 100),
        memory(2, 16, 100, 900),
        memory(3, 16, -100, 100)
    ]));
    assert_eq!(
        story(&trace)[2..],
        ["+700(not seen by the profiler)", "+100", "-100", "-700"]
    );
}

#[test]
fn a_failed_request_is_no_event_until_it_is_asked_for() {
    let (mut profile, mut failed) = (profile(), memory(35, 0, 9000, 1300));
    failed["name"] = "[OutOfMemory]".into();
    profile["traceEvents"].as_array_mut().unwrap().push(failed);
    let trace = read(&profile);
    let failure = trace.origin().failure.clone().unwrap();
    assert_eq!(
        (failure.bytes, failure.held_bytes, trace.peak_live_bytes()),
        (9000, Some(4096), 1500)
    );
    let served = trace.with_failed_request().with_failed_request();
    assert_eq!(
        story(&served)[4..],
        ["-200", "+9000The failed request", "-9000", "step", "-500"]
    );
    assert_eq!(served.peak_live_bytes(), 10_300);
}

#[test]
fn other_json_is_refused_by_cause() {
    for (text, cause) in [
        (
            r#"{"name": "package", "version": 1}"#,
            "JSON of another kind",
        ),
        ("[1, 2]", "JSON of another kind"),
        ("{\"loss\": 1}\n{\"loss\": 2}\n", "JSON of another kind"),
        (r#"{"traceEvents": []}"#, "profile_memory=True"),
        (
            r#"{"traceEvents": [{"name": "[memory]", "args": {}}]}"#,
            "no whole number `Bytes`",
        ),
        (r#"{"traceEvents": [{]}"#, "damaged"),
    ] {
        assert_refused(text.as_bytes(), cause);
    }
}

#[test]
fn a_cut_anywhere_is_called_truncation() {
    let text = profile().to_string();
    for length in 1..text.len() {
        assert_refused(&text.as_bytes()[..length], "truncated");
    }
}

#[test]
fn endless_values_are_refused_at_the_limit() {
    for (start, byte) in [
        (r#"{"traceEvents": [{"name": ""#, b'a'),
        (r#"{"other": "#, b'['),
    ] {
        assert_refused(start.as_bytes().chain(io::repeat(byte)), "limit of 64 MiB");
    }
}

#[test]
fn too_many_devices_or_threads_are_refused() {
    for (field, count, cause) in [
        ("/args/Device Id", 1025, "1024 devices"),
        ("/tid", 65_537, "65536 threads"),
    ] {
        let event = |number: u64| {
            let mut event = memory(number, number, 1, number + 1);
            *event.pointer_mut(field).unwrap() = number.into();
            event
        };
        assert_refused(
            Value::from_iter((0..count).map(event))
                .to_string()
                .as_bytes(),
            cause,
        );
    }
}
