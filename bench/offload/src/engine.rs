//! A language model that decodes on the timed device.

use crate::timed::{LINK, Timed};
use anyhow::Result;
use stowage::{Device, Policy, Pool, Request, Source, Space, Stream, Weights};

const VOCABULARY: u64 = 128_256;

/// The sizes of a model's units, at two bytes for each parameter.
pub struct Shape {
    pub name: &'static str,
    pub units: Vec<u64>,
    pub cache_bytes_per_token: u64,
}

impl Shape {
    /// Llama 3: the embedding, each layer as one unit, and the output layer.
    fn llama(name: &'static str, layers: usize, width: u64, hidden: u64) -> Self {
        let (table, keys) = (2 * VOCABULARY * width, 1024);
        let layer = 2 * width * (2 * width + 2 * keys + 3 * hidden + 2);
        let units = [vec![table], vec![layer; layers], vec![table]].concat();
        Self {
            name,
            units,
            cache_bytes_per_token: layers as u64 * 2 * keys * 2,
        }
    }

    pub fn all() -> [Self; 2] {
        [
            Self::llama("8B", 32, 4096, 14336),
            Self::llama("70B", 80, 8192, 28672),
        ]
    }

    pub fn bytes(&self) -> u64 {
        self.units.iter().sum()
    }

    /// The time of each unit's kernels, where copying a unit takes `ratio` times as long. The
    /// embedding is only looked up, which takes none.
    pub fn seconds(&self, ratio: f64) -> Vec<f64> {
        let computed = self.units[1..]
            .iter()
            .map(|&size| size as f64 / LINK / ratio);
        [0.0].into_iter().chain(computed).collect()
    }

    fn copy_seconds(&self, room: u64) -> f64 {
        self.bytes().saturating_sub(room) as f64 / LINK
    }

    /// The least time of a pass.
    pub fn bound(&self, room: u64, ratio: f64) -> f64 {
        self.copy_seconds(room)
            .max(self.seconds(ratio).iter().sum())
    }

    /// The ratio at which the copies and the kernels of a pass take equally long.
    pub fn hardest_ratio(&self, room: u64) -> f64 {
        self.seconds(1.0).iter().sum::<f64>() / self.copy_seconds(room)
    }
}

pub struct Engine {
    pub timed: Timed,
    pub pool: Pool,
    pub stream: Stream,
    weights: Weights,
    seconds: Vec<f64>,
}

impl Engine {
    pub fn new(shape: &Shape, limit: u64, ratio: f64) -> Result<Self> {
        let timed = Timed::new();
        let device = Device::new(timed.clone())?;
        device.set_limit(Space::Device, Some(limit))?;
        let pool = Policy::AUTO.pool(&device)?;
        let pinned = (Pool::builder(&device).space(Space::Pinned)).build(Policy::DIRECT)?;
        let mut builder = Weights::builder(&pool, shape.name);
        for &size in &shape.units {
            builder = builder.unit([Source::pinned(pinned.allocate(Request::new(size))?.share())]);
        }
        Ok(Self {
            seconds: shape.seconds(ratio),
            weights: builder.build()?,
            stream: device.create_stream()?,
            timed,
            pool,
        })
    }

    /// Queues a pass and waits for it, as for a token.
    pub fn pass(&self) -> Result<()> {
        for (unit, &seconds) in self.seconds.iter().enumerate() {
            let _unit = self.weights.acquire(unit, &self.stream)?;
            self.timed.compute(&self.stream, seconds);
        }
        Ok(self.stream.synchronize()?)
    }
}
