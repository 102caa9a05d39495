//! The errors of JAX and TensorFlow, which share XLA's allocators.

use super::message::{Engine, Message};
use super::pattern::{bytes, figure, first, last, pattern, start};

pub(super) fn find(text: &str) -> Vec<Message> {
    let (logged, raised) = (of_allocator(text), of_exception(text));
    let found = match (logged, raised) {
        (Some(logged), Some(raised)) if !logged.is_survived => Some(Message {
            device: logged.device.or(raised.device),
            ..logged
        }),
        (logged, raised) => raised.or(logged),
    };
    let is_jax = || {
        pattern!("jax | xlaruntimeerror").is_match(text)
            || !pattern!("tensorflow | oom when").is_match(text)
    };
    let named = |found| Message {
        engine: if is_jax() {
            Engine::Jax
        } else {
            Engine::TensorFlow
        },
        ..found
    };
    Vec::from_iter(found.map(named))
}

/// What the allocator logs. Its totals come after a list of every block.
fn of_allocator(text: &str) -> Option<Message> {
    let opening = pattern!(
        r"allocator \([a-z0-9_]+\) ran out of memory trying to allocate SIZE | cumemallocasync failed to allocate SIZE"
    );
    let is_survived = |at: usize| start(&text[at..], 200).contains("thisisnotafailure");
    let starts = opening.find_iter(text).map(|found| found.start());
    let at = starts.max_by_key(|&at| (!is_survived(at), at))?;
    let (rest, line) = (&text[at..], start(&text[at..], 300));
    let totals = pattern!("limit: ([0-9]+) inuse: ([0-9]+)").captures(rest);
    let memory = pattern!("free memory/total memory: ([0-9]+)/([0-9]+)").captures(line);
    let group = |found: &Option<regex::Captures>, index: usize| bytes(&found.as_ref()?[index]);
    let device = match first(pattern!(r"^allocator \(gpu_([0-9]+)"), line) {
        Some(ordinal) => Some(format!("gpu:{ordinal}")),
        None => pattern!(r"^allocator \([a-z_]*(?:cpu|host)")
            .is_match(line)
            .then(|| "cpu".into()),
    };
    Some(Message {
        device,
        is_survived: is_survived(at),
        request_bytes: first(pattern!(r"\(rounded to ([0-9]+)\)"), start(line, 100))
            .or(first(opening, line)),
        limit_bytes: group(&totals, 1).filter(|&limit| limit > 0),
        live_bytes: group(&totals, 2),
        free_bytes: group(&memory, 1),
        capacity_bytes: group(&memory, 2),
        ..Message::default()
    })
}

fn of_exception(text: &str) -> Option<Message> {
    let device = |rest| {
        let ordinal = first(
            pattern!("device:gpu:([0-9]+) | gpu_([0-9]+)_bfc"),
            start(rest, 200),
        )?;
        Some(format!("gpu:{ordinal}"))
    };
    let tensor = pattern!(
        r"oom when allocating tensor (?:with|of) shape \[([0-9,]*)\] (?:and type ([a-z0-9]+?) (?:on/|\[|$))?"
    );
    let on_tpu = pattern!(r"memory space hbm\. used ([0-9.]+[kmgt]) of ([0-9.]+[kmgt])");
    if let Some((found, rest)) = last(
        pattern!("out of memory while trying to allocate SIZE"),
        text,
    ) {
        Some(Message {
            device: device(rest),
            request_bytes: figure(&found),
            ..Message::default()
        })
    } else if let Some((found, rest)) = last(tensor, text) {
        let mut lengths = found[1].split_terminator(',');
        let element = found.get(2).and_then(|name| element_bytes(name.as_str()));
        let size =
            |element: u64| lengths.try_fold(element, |all, one| all.checked_mul(one.parse().ok()?));
        Some(Message {
            device: device(rest),
            request_bytes: element.and_then(size),
            ..Message::default()
        })
    } else {
        let (found, _) = last(on_tpu, text)?;
        Some(Message {
            device: Some("tpu".into()),
            request_bytes: bytes(&found[1]),
            capacity_bytes: bytes(&found[2]),
            ..Message::default()
        })
    }
}

fn element_bytes(name: &str) -> Option<u64> {
    Some(match name {
        "bool" | "int8" | "uint8" => 1,
        "half" | "bfloat16" | "int16" | "uint16" => 2,
        "float" | "int32" | "uint32" => 4,
        "double" | "int64" | "uint64" | "complex64" => 8,
        "complex128" => 16,
        _ => return None,
    })
}
