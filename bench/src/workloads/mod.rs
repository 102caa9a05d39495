//! Seeded synthetic workloads.
//!
//! ```
//! let trace = stowage_bench::workloads::Workload::Ladder.generate(1);
//! assert!(trace.peak_live_bytes() > 900 << 20);
//! ```

mod script;
mod shifting;
mod stress;

use crate::random::Random;
use script::Script;
use stowage_trace::Trace;

/// A synthetic workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// A huge temporary, then long-lived blocks that land where it was, then a larger temporary.
    SpikePin,
    /// 24 caches, each grown by copying into a slightly larger buffer.
    Ladder,
    /// Fills about 1 GiB with one size and drains it, for four sizes in turn.
    Sawtooth,
    /// Unloads a model and loads one of another width, while a few results outlive each.
    ModelSwap,
    /// Steady serving: 16 requests of random lengths in flight, with heavy-tailed lifetimes.
    LongServe,
    /// 100,000 live small blocks; 60% go at random, and large buffers take their place.
    ManySmall,
    /// Sizes just over a page, a region or half of one, a phase for each, with 512 MiB live.
    JustOver,
    /// Decoding with a cache that is concatenated anew for each token, as in `transformers`.
    ConcatCache,
    /// The same for one large batch, whose cache sets a new peak with every token.
    LongGeneration,
    /// An encoder with eager attention, on batches of any size and length.
    EncoderBatches,
    /// Forty requests at a time, each with a few buffers of its own size, which end in any order.
    OverlappingRequests,
    /// Thousands of tiny buffers that come and go, among a few huge ones.
    TinyAndHuge,
}

impl Workload {
    /// Those of a GPU's size whose sizes never repeat, so that no pool can settle by luck.
    pub const SHIFTING: [Self; 5] = [
        Self::ConcatCache,
        Self::LongGeneration,
        Self::EncoderBatches,
        Self::OverlappingRequests,
        Self::TinyAndHuge,
    ];

    /// Those that are each made to break some pooling policy.
    pub const STRESS: [Self; 7] = [
        Self::SpikePin,
        Self::Ladder,
        Self::Sawtooth,
        Self::ModelSwap,
        Self::LongServe,
        Self::ManySmall,
        Self::JustOver,
    ];

    /// Its name in tables, such as `spike-pin`.
    pub fn name(self) -> &'static str {
        self.definition().0
    }

    /// Its events for `seed`.
    pub fn generate(self, seed: u64) -> Trace {
        let (name, run) = self.definition();
        let mut script = Script::default();
        let name = match Self::SHIFTING.contains(&self) {
            true => name.replace('-', "_"),
            false => name.into(),
        };
        run(&mut script, &mut Random::new(&format!("{name} {seed}")));
        script.builder.finish()
    }

    fn definition(self) -> (&'static str, fn(&mut Script, &mut Random)) {
        match self {
            Self::SpikePin => ("spike-pin", stress::spike_pin),
            Self::Ladder => ("ladder", stress::ladder),
            Self::Sawtooth => ("sawtooth", stress::sawtooth),
            Self::ModelSwap => ("model-swap", stress::model_swap),
            Self::LongServe => ("long-serve", stress::long_serve),
            Self::ManySmall => ("many-small", stress::many_small),
            Self::JustOver => ("just-over", stress::just_over),
            Self::ConcatCache => ("concat-cache", shifting::concat_cache),
            Self::LongGeneration => ("long-generation", shifting::long_generation),
            Self::EncoderBatches => ("encoder-batches", shifting::encoder_batches),
            Self::OverlappingRequests => ("overlapping-requests", shifting::overlapping_requests),
            Self::TinyAndHuge => ("tiny-and-huge", shifting::tiny_and_huge),
        }
    }
}
