//! Seeded synthetic workloads, each made to break some pooling policy.
//!
//! ```
//! let trace = stowage_bench::workloads::Workload::Ladder.generate(1);
//! assert!(trace.peak_live_bytes() > 900 << 20);
//! ```

use stowage_trace::{Trace, TraceBuilder};

use crate::random::Random;
use crate::{KIB, MIB};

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
}

impl Workload {
    /// Every workload.
    pub const ALL: [Self; 7] = [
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
        run(&mut script, &mut Random::new(&format!("{name} {seed}")));
        script.builder.finish()
    }

    fn definition(self) -> (&'static str, fn(&mut Script, &mut Random)) {
        match self {
            Self::SpikePin => ("spike-pin", spike_pin),
            Self::Ladder => ("ladder", ladder),
            Self::Sawtooth => ("sawtooth", sawtooth),
            Self::ModelSwap => ("model-swap", model_swap),
            Self::LongServe => ("long-serve", long_serve),
            Self::ManySmall => ("many-small", many_small),
            Self::JustOver => ("just-over", just_over),
        }
    }
}

#[derive(Default)]
struct Script {
    builder: TraceBuilder,
    next_id: u64,
}

impl Script {
    fn alloc(&mut self, size: f64) -> u64 {
        self.builder
            .alloc(self.next_id, size as u64)
            .expect("each id is new");
        self.next_id += 1;
        self.next_id - 1
    }

    fn free(&mut self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            self.builder.free(id).expect("each id is freed once");
        }
    }

    fn step(&mut self) {
        self.builder
            .step()
            .expect("workloads are far below the row limit");
    }

    fn weights(&mut self, layers: usize, width: u64) -> Vec<u64> {
        let rows = [1, 3 * width, width, 1, 4 * width, 4 * width].repeat(layers);
        rows.into_iter()
            .map(|rows| self.alloc((2 * width * rows) as f64))
            .collect()
    }

    fn layer(&mut self, size: f64) {
        let temporaries = [1.0, 3.0, 4.0].map(|factor| self.alloc(size * factor));
        self.free(temporaries);
    }
}

fn spike_pin(script: &mut Script, random: &mut Random) {
    script.weights(4, 1024);
    for round in 0..40 {
        script.step();
        let spike = script.alloc(((1024 + 8 * round) * MIB) as f64 * random.uniform(0.9, 1.0));
        script.free([spike]);
        for _ in 0..6 {
            script.alloc(random.log_uniform(64 * KIB, 8 * MIB));
        }
    }
}

fn ladder(script: &mut Script, random: &mut Random) {
    const RUNG: f64 = (64 * KIB) as f64;
    script.weights(4, 1024);
    let mut caches = [RUNG; 24].map(|size| script.alloc(size));
    for rungs in 2..600 {
        script.step();
        for cache in &mut caches {
            let old = std::mem::replace(cache, script.alloc(f64::from(rungs) * RUNG));
            script.free([old]);
        }
        script.layer(random.log_uniform(16 * KIB, MIB));
    }
}

fn sawtooth(script: &mut Script, random: &mut Random) {
    script.weights(4, 1024);
    for mib in [0.7, 5.0, 37.0, 250.0].repeat(20) {
        script.step();
        let tooth: Vec<_> = (0..(1024.0 / mib) as u64)
            .map(|_| script.alloc(mib * MIB as f64 * random.uniform(0.9, 1.1)))
            .collect();
        script.free(tooth);
    }
}

fn model_swap(script: &mut Script, random: &mut Random) {
    let (mut model, mut kept) = (script.weights(24, 1536), Vec::new());
    for _ in 0..24 {
        for _ in 0..40 {
            script.step();
            script.layer(random.log_uniform(MIB, 24 * MIB));
            kept.push(script.alloc(random.log_uniform(4 * KIB, 4 * MIB)));
            if kept.len() > 100 {
                script.free([kept.remove(random.below(kept.len()))]);
            }
        }
        script.free(model);
        let width = random.choice(&[768, 1024, 1536, 2048, 2560, 4096]);
        let layers = 24.0 * (1536.0 / width as f64).powi(2);
        model = script.weights(layers.round() as usize, width);
    }
}

fn long_serve(script: &mut Script, random: &mut Random) {
    script.weights(12, 1024);
    let mut running = Vec::new();
    for now in (0..6000).map(f64::from) {
        script.step();
        if running.len() < 16 {
            let size = random.log_uniform(16, 4096).floor() * 4096.0;
            let caches = [(); 4].map(|()| {
                let (hidden, cache) = (script.alloc(size), script.alloc(2.0 * size));
                script.layer(size);
                script.free([hidden]);
                cache
            });
            running.push((now + random.log_uniform(4, 200), caches));
        }
        script.layer(running.len() as f64 * 4096.0);
        script.free(
            running
                .extract_if(.., |(end, _)| *end <= now)
                .flat_map(|(_, caches)| caches),
        );
    }
}

fn many_small(script: &mut Script, random: &mut Random) {
    let small = |count, script: &mut Script, random: &mut Random| -> Vec<u64> {
        (0..count)
            .map(|_| script.alloc(random.log_uniform(64, 64 * KIB)))
            .collect()
    };
    let mut live = small(100_000, script, random);
    random.shuffle(&mut live);
    for _ in 0..60 {
        script.step();
        script.free(live.drain(live.len() - 1000..).rev());
        script.alloc(random.log_uniform(4 * MIB, 16 * MIB));
        small(100, script, random);
    }
}

fn just_over(script: &mut Script, random: &mut Random) {
    let (mut live, mut total) = (Vec::new(), 0);
    for base in [1, 2, 4, 8, 16, 20, 32, 40, 64]
        .map(|halves| halves * MIB / 2)
        .repeat(4)
    {
        script.step();
        for _ in 0..1024 * MIB / base {
            let size = base + random.choice(&[1, 512, 4096]);
            while total + size > 512 * MIB {
                let (id, freed) = live.remove(random.below(live.len()));
                script.free([id]);
                total -= freed;
            }
            live.push((script.alloc(size as f64), size));
            total += size;
        }
    }
}
