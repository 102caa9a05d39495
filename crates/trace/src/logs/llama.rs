//! The errors of llama.cpp, with what its log says of the buffers that it had made until then.

use super::message::{Detail, Engine, Message};
use super::pattern::{bytes, figure, first, last, pattern, start};

/// The backend's own error comes within this many letters before that of ggml.
const NEARBY: usize = 400;

pub(super) fn find(text: &str) -> Vec<Message> {
    Vec::from_iter(last_error(text))
}

fn last_error(text: &str) -> Option<Message> {
    let opening = pattern!(
        r"allocating SIZE on device [0-9]+: cudamalloc failed | device memory allocation of size ([0-9]+) failed
        | failed to allocate [a-z0-9_]{0,16}? buffer of size ([0-9]+) | failed to allocate buffer, size = SIZE"
    );
    let (found, rest) = last(opening, text)?;
    let at = text.len() - rest.len();
    let (before, around) = (
        &text[..at],
        start(&text[at.saturating_sub(NEARBY)..], 2 * NEARBY),
    );
    let named = pattern!("(?:failed|unable) to allocate (cuda|rocm|vulkan|sycl|musa|cann|metal|mtl|cpu)([0-9]{0,3}) buffer")
        .captures(start(rest, NEARBY));
    let (kind, ordinal) = match &named {
        Some(name) => (name.get(1)?.as_str(), name.get(2)?.as_str()),
        None => match pattern!("on device ([0-9]{1,3}): cudamalloc").captures(around) {
            Some(found) => ("cuda", found.get(1)?.as_str()),
            None if around.contains("vulkan") => ("vulkan", ""),
            None => ("", ""),
        },
    };
    let stage =
        pattern!("(for kv cache) | (gallocr|compute) | (error loading model|unable to allocate)");
    let stage = stage.captures(&text[at.saturating_sub(30)..(at + NEARBY).min(text.len())]);
    let stages = (1..).zip([Detail::KvCache, Detail::ComputeBuffers, Detail::Weights]);
    let detail = stage.and_then(|found| {
        stages
            .into_iter()
            .find(|stage| found.get(stage.0).is_some())
    });
    let (free, live) = so_far(before, &format!("{kind}{ordinal}")).unzip();
    Some(Message {
        engine: Engine::LlamaCpp,
        detail: detail.map_or(Detail::None, |stage| stage.1),
        device: (!kind.is_empty()).then(|| [kind, ordinal].join(":").trim_end_matches(':').into()),
        is_survived: start(rest, NEARBY).contains("retryingwithout"),
        request_bytes: figure(&found),
        limit_bytes: free,
        live_bytes: live,
        ..Message::default()
    })
}

/// What `device` had free when the model began to load, and the buffers that it has had since.
fn so_far(log: &str, device: &str) -> Option<(u64, u64)> {
    let openings =
        pattern!(r"using device ([a-z]+[0-9]*) \(.{0,160}?\) - SIZE free").captures_iter(log);
    let opening = openings.filter(|found| &found[1] == device).last()?;
    let buffer = pattern!("^(?:model|kv|rs|compute|output)? buffer size = SIZE");
    let later = log[opening.get_match().end()..].split(device).skip(1);
    let sizes = later.filter_map(|after| first(buffer, after));
    Some((bytes(&opening[2])?, sizes.fold(0, u64::saturating_add)))
}
