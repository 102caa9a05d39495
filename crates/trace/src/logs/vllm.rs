//! The errors with which vLLM refuses to start.

use super::message::{Detail, Engine, Message};
use super::pattern::{bytes, figure, first, last, pattern, start};

pub(super) fn find(text: &str) -> Vec<Message> {
    let only = |detail| Message {
        detail,
        ..Message::default()
    };
    let no_cache = || {
        let is_said = pattern!("no available memory for the cache blocks").is_match(text);
        is_said.then(|| only(Detail::NoRoomForCache))
    };
    let warm_up = || {
        let opening =
            pattern!("out of memory occurred when warming up .{0,60}? with ([0-9]+) dummy");
        let requests = first(opening, text)?;
        Some(only(Detail::WarmUp { requests }))
    };
    let found = (share_not_free(text).or_else(|| sequence_too_long(text)))
        .or_else(no_cache)
        .or_else(warm_up);
    let engine = Engine::Vllm;
    Vec::from_iter(found.map(|found| Message { engine, ..found }))
}

fn share_not_free(text: &str) -> Option<Message> {
    let opening = pattern!(
        r"free memory on device ([a-z]+:[0-9]+)? \(([0-9.]+)/([0-9.]+) gib\) on startup is less than
        desired gpu memory utilization \([0-9.]+, SIZE"
    );
    let (found, _) = last(opening, text)?;
    let gibibytes = |group: usize| bytes(&format!("{}gib", &found[group]));
    Some(Message {
        detail: Detail::ShareNotFree,
        device: found.get(1).map(|name| start(name.as_str(), 20).into()),
        free_bytes: gibibytes(2),
        capacity_bytes: gibibytes(3),
        request_bytes: bytes(&found[4]),
        ..Message::default()
    })
}

fn sequence_too_long(text: &str) -> Option<Message> {
    let opening =
        pattern!(r"max seq len \(([0-9]+)\) (?:is larger than|,? \(? [0-9.]+ gib kv cache)");
    let (found, rest) = last(opening, text)?;
    let get = |pattern| first(pattern, start(rest, 300));
    Some(Message {
        detail: Detail::SequenceTooLong {
            tokens: figure(&found)?,
            fitting_tokens: get(pattern!(
                r"stored in kv cache \(([0-9]+)\) | model length is ([0-9]+)"
            )),
        },
        request_bytes: get(pattern!("SIZE kv cache is needed")),
        limit_bytes: get(pattern!(r"available kv cache memory \(SIZE")),
        ..Message::default()
    })
}
