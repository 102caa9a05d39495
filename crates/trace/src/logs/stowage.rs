//! Stowage's own error, alone or inside an engine's.

use stowage_core::Cause;

use super::message::{Detail, Engine, Message};
use super::pattern::{bytes, first, last, pattern, start};

const CAUSES: [Cause; 7] = [
    Cause::TooMuchLive,
    Cause::Fragmentation,
    Cause::PendingStreams,
    Cause::AnotherProcess,
    Cause::GraphCapture,
    Cause::AddressSpace,
    Cause::PrivatePools,
];

pub(super) fn find(text: &str) -> Vec<Message> {
    let opening =
        pattern!("out of [a-z-]{0,16}? memory on ([a-z]{1,12}:[0-9]{1,4}) asking for SIZE");
    let message = last(opening, text).map(|(found, rest)| {
        let (error, before) = (start(rest, 2000), &text[..text.len() - rest.len()]);
        let get = |pattern| first(pattern, error);
        let is_named = |cause: &Cause| error.contains(&format!(":{cause}").replace(' ', ""));
        Message {
            engine: Engine::Stowage,
            detail: Detail::Stowage {
                cause: CAUSES.into_iter().find(is_named),
                under_pytorch: before.ends_with(".stowage:"),
            },
            device: Some(found[1].into()),
            request_bytes: bytes(&found[2]),
            live_bytes: get(pattern!("held: SIZE live")),
            idle_bytes: get(pattern!("live, SIZE cached")),
            private_idle_bytes: get(pattern!(", SIZE idle in private pools")),
            limit_bytes: get(pattern!("limit: SIZE, set by")),
            free_bytes: get(pattern!("; SIZE free")),
            ..Message::default()
        }
    });
    Vec::from_iter(message)
}
