//! The answer to an error message, which has the figures of one moment and no history.

mod advice;
mod finding;

use self::finding::Finding;
use super::why;
use crate::text::{INDENT, wrap};
use serde_json::{Value, json};
use std::fmt::{self, Display, Formatter};
use stowage::Size;
use stowage_trace::logs::{Detail, Engine, Message};

pub struct Answer {
    message: Message,
    finding: Finding,
}

impl Answer {
    /// A `capacity` is taken for the device's memory where the message names neither that nor a limit.
    pub fn to(mut message: Message, capacity: Option<u64>) -> Self {
        if message.limit_bytes.is_none() {
            message.capacity_bytes = message.capacity_bytes.or(capacity);
        }
        let finding = Finding::of(&message);
        Self { message, finding }
    }

    pub fn headline(&self) -> String {
        let (message, finding) = (&self.message, &self.finding);
        let device = message.device.as_deref().unwrap_or("The job");
        let rank = message.rank.map(|rank| format!(" of rank {rank}"));
        let who = format!("{device}{}", rank.unwrap_or_default());
        if message.is_survived {
            return format!(
                "{who} survived a failed request: {} went on without it.",
                name(message.engine)
            );
        }
        let verdict = match (finding.cause, finding.must_go_bytes) {
            (None, _) => "The message cannot tell why.".into(),
            (Some(cause), must_go) => format!(
                "Why: {}{}.",
                why::title(cause, finding.is_proven),
                must_go.map_or(String::new(), |bytes| format!(", by about {}", Size(bytes)))
            ),
        };
        format!(
            "{who} ran out of memory under {}. {verdict}",
            name(message.engine)
        )
    }

    pub fn json(&self) -> Value {
        let (message, finding) = (&self.message, &self.finding);
        let remedies = advice::to_try(message, finding).into_iter().map(|how| {
            json!({
                "allocator": null, "settings": null, "change": null, "how": how,
                "saves_bytes": null, "needs_bytes": null, "fits": null, "steps_bought": null,
            })
        });
        json!({
            "device": message.device,
            "engine": name(message.engine),
            "rank": message.rank,
            "cause": finding.cause.map(|cause| cause.name()),
            "cause_is_proven": finding.cause.map(|_| finding.is_proven),
            "survived": message.is_survived.then_some(true),
            "limited_by": finding.is_at_limit.then(|| name(message.engine).to_lowercase()),
            "has_history": false,
            "failed_request_bytes": message.request_bytes,
            "failed_request_name": null,
            "at_failure": {
                "live_bytes": message.live_bytes,
                "pending_bytes": null,
                "held_bytes": finding::held_bytes(message).filter(|_| message.idle_bytes.is_some()),
                "idle_in_private_pools_bytes": message.private_idle_bytes,
                "largest_free_range": null,
                "device_free_bytes": message.free_bytes,
                "room_bytes": finding.room_bytes,
            },
            "must_go_bytes": finding.must_go_bytes.filter(|_| !message.is_survived),
            "peak_live_bytes": null,
            "peak_held_bytes": null,
            "capacity_bytes": message.capacity_bytes,
            "holders": [],
            "steps": null,
            "growth": [],
            "remedies": Value::from_iter(remedies),
            "to_record_more": advice::to_record_more(message).0,
            "notes": [finding.proof],
        })
    }
}

impl Display for Answer {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let message = &self.message;
        writeln!(f, "{}", self.headline())?;
        let purpose = match message.detail {
            Detail::Weights => " for the weights",
            Detail::KvCache | Detail::SequenceTooLong { .. } => " for the KV cache",
            Detail::ComputeBuffers => " for the compute buffers",
            _ => "",
        };
        if let Some(bytes) = message.request_bytes {
            writeln!(f, "\nWhat failed: a request for {}{purpose}", Size(bytes))?;
        }
        writeln!(
            f,
            "\nWhat the message shows\n{}",
            wrap(&self.finding.proof, INDENT)
        )?;
        let advice = advice::to_try(message, &self.finding);
        if !advice.is_empty() {
            writeln!(f, "\nWhat to try")?;
        }
        for how in advice {
            writeln!(f, "{INDENT}- {}", wrap(&how, "    ").trim_start())?;
        }
        let (command, shows) = advice::to_record_more(message);
        writeln!(f, "\nTo see {shows}\n{INDENT}{command}")
    }
}

fn name(engine: Engine) -> &'static str {
    match engine {
        Engine::PyTorch => "PyTorch",
        Engine::Vllm => "vLLM",
        Engine::Jax => "JAX",
        Engine::TensorFlow => "TensorFlow",
        Engine::LlamaCpp => "llama.cpp",
        Engine::Stowage => "Stowage",
    }
}
