//! What an engine's error says.

use stowage_core::Cause;

/// Whose error it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    /// PyTorch, on any device.
    #[default]
    PyTorch,
    /// vLLM, or the PyTorch that it runs on.
    Vllm,
    /// JAX.
    Jax,
    /// TensorFlow.
    TensorFlow,
    /// llama.cpp, or another program on ggml.
    LlamaCpp,
    /// Stowage.
    Stowage,
}

/// One out-of-memory error. A figure is `None` where the text lacks it, and as rough as it is there.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Whose error it is.
    pub engine: Engine,
    /// What only some errors say.
    pub detail: Detail,
    /// The rank before its lines.
    pub rank: Option<u32>,
    /// The device, as `cuda:1` or `cpu`.
    pub device: Option<String>,
    /// Whether the engine says that it went on.
    pub is_survived: bool,
    /// What was asked for.
    pub request_bytes: Option<u64>,
    /// What the engine's buffers had.
    pub live_bytes: Option<u64>,
    /// What its allocator held besides, outside private pools.
    pub idle_bytes: Option<u64>,
    /// What lay idle in PyTorch's private pools.
    pub private_idle_bytes: Option<u64>,
    /// What the driver had free.
    pub free_bytes: Option<u64>,
    /// The device's memory.
    pub capacity_bytes: Option<u64>,
    /// The most that the engine let itself hold.
    pub limit_bytes: Option<u64>,
    /// What other processes had on the device.
    pub other_processes_bytes: Option<u64>,
}

/// What only some errors say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Detail {
    /// Nothing but the figures.
    #[default]
    None,
    /// The driver refused a library, or the context, and not the engine's allocator.
    OutsideAllocator,
    /// PyTorch ran on `cudaMallocAsync`, which has neither segments nor a history.
    AsyncAllocator,
    /// vLLM's KV cache cannot hold one request of the greatest length.
    SequenceTooLong {
        /// The length that was asked for.
        tokens: u64,
        /// The length that vLLM says would fit.
        fitting_tokens: Option<u64>,
    },
    /// vLLM had nothing left for its KV cache.
    NoRoomForCache,
    /// Less was free at start-up than vLLM was told to take.
    ShareNotFree,
    /// vLLM failed while it tried its greatest number of requests.
    WarmUp {
        /// That number.
        requests: u64,
    },
    /// llama.cpp was loading the weights.
    Weights,
    /// llama.cpp was making its KV cache.
    KvCache,
    /// llama.cpp was making its compute buffers.
    ComputeBuffers,
    /// Stowage's own finding.
    Stowage {
        /// The cause that it named.
        cause: Option<Cause>,
        /// Whether it served PyTorch.
        under_pytorch: bool,
    },
}

impl Message {
    pub(super) fn has_figures(&self) -> bool {
        self.request_bytes.is_some()
            || !matches!(self.detail, Detail::None | Detail::OutsideAllocator)
    }
}
