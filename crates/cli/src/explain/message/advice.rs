//! What to try after an error message, in the words of the engine that wrote it.

use super::finding::Finding;
use crate::explain::changes::{RELEASE_POOLS, STOP_OTHERS};
use crate::explain::diagnosis::Cause;
use crate::explain::why::LESS_LIVE;
use stowage_trace::logs::{Detail, Engine, Message};

const RAISE_SHARE: &str = "raise --gpu-memory-utilization, if the device has more to give";
const SMALLER_MODEL: &str = "use a quantized model, or more GPUs with --tensor-parallel-size";
const FEWER_LAYERS: &str = "put fewer layers on the GPU with -ngl";

/// The likeliest first.
pub fn to_try(message: &Message, finding: &Finding) -> Vec<String> {
    let own = |all: &[&str]| Vec::from_iter(all.iter().map(|&one| String::from(one)));
    match (message.detail, finding.cause) {
        _ if message.is_survived => Vec::new(),
        (Detail::SequenceTooLong { fitting_tokens, .. }, _) => {
            let length = fitting_tokens.map_or("a lower --max-model-len".into(), |most| {
                format!("--max-model-len {most}")
            });
            own(&[&length, RAISE_SHARE, "--kv-cache-dtype fp8", SMALLER_MODEL])
        }
        (Detail::NoRoomForCache, _) => {
            own(&[RAISE_SHARE, "lower --max-num-batched-tokens", SMALLER_MODEL])
        }
        (Detail::WarmUp { requests }, _) => own(&[
            &format!("a --max-num-seqs below {requests}"),
            "lower --gpu-memory-utilization",
        ]),
        (Detail::ShareNotFree, cause) => {
            let hundredths = (message.free_bytes.zip(message.capacity_bytes))
                .and_then(|(free, all)| (u128::from(free) * 100).checked_div(all.into()));
            let share = hundredths.filter(|share| (1..100).contains(share));
            let share = share.map(|share| {
                format!("--gpu-memory-utilization 0.{share:02}, if the model fits in that")
            });
            let stop = (cause != Some(Cause::TooMuchLive)).then(|| STOP_OTHERS.into());
            stop.into_iter().chain(share).collect()
        }
        (Detail::Weights, _) => own(&[FEWER_LAYERS, "use a smaller quantization of the model"]),
        (Detail::KvCache, _) => own(&[
            "a shorter context with -c",
            "a quantized cache with -ctk q8_0 -ctv q8_0",
            FEWER_LAYERS,
        ]),
        (Detail::ComputeBuffers, _) => own(&[
            "a smaller batch with -ub",
            "flash attention with -fa on",
            "a shorter context with -c",
            FEWER_LAYERS,
        ]),
        (
            Detail::Stowage {
                cause: Some(stowage::Cause::AddressSpace),
                ..
            },
            _,
        ) => own(&["raise `ulimit -v`, or set pool=bfc"]),
        (_, Some(Cause::Taken(_))) => own(&[STOP_OTHERS]),
        (_, Some(Cause::IdleInPrivatePools)) if message.engine == Engine::Vllm => {
            own(&["--enforce-eager, which captures no graphs"])
        }
        (_, Some(Cause::IdleInPrivatePools)) => own(&[RELEASE_POOLS]),
        (_, Some(Cause::PendingFrees)) => own(&["synchronize the streams, or raise retry_timeout"]),
        (_, Some(Cause::Fragmentation)) => own(against_fragmentation(message.engine)),
        (_, cause) => {
            let limit = finding.is_at_limit.then(|| raise_limit(message));
            let is_on_gpu = message.device.as_deref() != Some("cpu");
            let others = (cause.is_none() && is_on_gpu)
                .then_some("see with nvidia-smi whether something else uses the device");
            let less = less_live(message.engine);
            own(&Vec::from_iter(
                others.into_iter().chain([&*less]).chain(limit),
            ))
        }
    }
}

fn against_fragmentation(engine: Engine) -> &'static [&'static str] {
    match engine {
        Engine::PyTorch | Engine::Vllm => &[
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, unless it is on already",
            "stowage.use_torch_cuda(), which also moves idle memory between streams",
        ],
        Engine::Jax => {
            &["XLA_PYTHON_CLIENT_ALLOCATOR=platform, which is slow but keeps nothing idle"]
        }
        Engine::TensorFlow => &["TF_GPU_ALLOCATOR=cuda_malloc_async"],
        Engine::Stowage => &[
            "pool=paged, where the device has it",
            "mark buffers that outlive a step as long-lived",
        ],
        Engine::LlamaCpp => &[FEWER_LAYERS],
    }
}

fn less_live(engine: Engine) -> String {
    match engine {
        Engine::PyTorch => LESS_LIVE.into(),
        Engine::Vllm => format!(
            "lower --gpu-memory-utilization or --max-num-seqs; if it was loading the weights, {SMALLER_MODEL}"
        ),
        Engine::Jax => "a smaller batch, jax.checkpoint, lower precision, or donate_argnums".into(),
        Engine::TensorFlow => "a smaller batch, tf.recompute_grad, or mixed precision".into(),
        Engine::LlamaCpp => format!("{FEWER_LAYERS}, or a shorter context with -c"),
        Engine::Stowage => "a smaller batch or model".into(),
    }
}

fn raise_limit(message: &Message) -> &'static str {
    match message.engine {
        _ if message.device.as_deref() == Some("mps") => {
            "raise PYTORCH_MPS_HIGH_WATERMARK_RATIO, at the risk of swapping"
        }
        Engine::Jax => "raise XLA_PYTHON_CLIENT_MEM_FRACTION, which is 0.75 unless set",
        Engine::TensorFlow => {
            "if the limit is far below the device's size, stop what else uses it, or raise memory_limit"
        }
        Engine::Stowage => "raise Stowage's limit, which the error names",
        _ => "raise torch.cuda.set_per_process_memory_fraction",
    }
}

/// A command, and what it would show.
pub fn to_record_more(message: &Message) -> (&'static str, &'static str) {
    const HISTORY: &str = "who holds the memory, whether it leaks, and which allocator would fit";
    const RUN: &str = "stowage run --explain -- COMMAND";
    let has_no_snapshot = |device: &str| {
        ["cpu", "mps", "xpu", "npu"]
            .iter()
            .any(|kind| device.starts_with(kind))
    };
    match (message.engine, message.detail) {
        (_, Detail::AsyncAllocator) => (
            "PYTORCH_CUDA_ALLOC_CONF=backend:native stowage run --explain -- COMMAND",
            HISTORY,
        ),
        (Engine::PyTorch | Engine::Vllm, _)
            if message.device.as_deref().is_some_and(has_no_snapshot) =>
        {
            (
                "stowage explain run.json",
                "who holds the memory, export run.json from torch.profiler.profile(profile_memory=True), and run",
            )
        }
        (Engine::PyTorch | Engine::Vllm, _)
        | (
            _,
            Detail::Stowage {
                under_pytorch: true,
                ..
            },
        ) => (RUN, HISTORY),
        (Engine::Stowage, _) => (
            "STOWAGE_CONF=record=last.csv,record_last=100000 COMMAND; stowage explain last.csv",
            HISTORY,
        ),
        (Engine::Jax | Engine::TensorFlow, _) => (
            "TF_CPP_MIN_LOG_LEVEL=0 COMMAND 2>&1 | stowage explain",
            "the allocator's limit and all that it had in use",
        ),
        (Engine::LlamaCpp, _) => (
            "COMMAND --verbose 2>&1 | stowage explain",
            "what was free, and every buffer before this one",
        ),
    }
}
