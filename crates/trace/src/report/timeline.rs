const MAX_SAMPLES: u64 = 4096;

/// The most live and held bytes in each run of `width` events. Runs double as the trace grows.
#[derive(Debug)]
pub(super) struct Timeline {
    pub(super) width: u64,
    pub(super) samples: Vec<[u64; 2]>,
    latest: [u64; 2],
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self {
            width: 1,
            samples: Vec::new(),
            latest: [0; 2],
        }
    }

    /// Events never go back.
    pub(super) fn record(&mut self, event: u64, live_and_held: [u64; 2]) {
        while event / self.width >= MAX_SAMPLES {
            self.samples = self
                .samples
                .chunks(2)
                .map(|pair| highest(pair[0], pair[pair.len() - 1]))
                .collect();
            self.width *= 2;
        }
        let index = (event / self.width) as usize;
        if index >= self.samples.len() {
            self.samples.resize(index, self.latest);
            self.samples.push([0; 2]);
        }
        self.samples[index] = highest(self.samples[index], live_and_held);
        self.latest = live_and_held;
    }
}

fn highest(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [a[0].max(b[0]), a[1].max(b[1])]
}
