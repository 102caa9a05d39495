//! The steps that workloads are made of.

use stowage_trace::TraceBuilder;

#[derive(Default)]
pub(super) struct Script {
    pub builder: TraceBuilder,
    next_id: u64,
}

impl Script {
    pub fn alloc(&mut self, size: f64) -> u64 {
        self.builder
            .alloc(self.next_id, size as u64)
            .expect("each id is new");
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn free(&mut self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            self.builder.free(id).expect("each id is freed once");
        }
    }

    pub fn step(&mut self) {
        self.builder
            .step()
            .expect("workloads are far below the row limit");
    }

    pub fn weights(&mut self, layers: usize, width: u64) -> Vec<u64> {
        let rows = [1, 3 * width, width, 1, 4 * width, 4 * width].repeat(layers);
        rows.into_iter()
            .map(|rows| self.alloc((2 * width * rows) as f64))
            .collect()
    }

    pub fn layer(&mut self, size: f64) {
        let temporaries = [1.0, 3.0, 4.0].map(|factor| self.alloc(size * factor));
        self.free(temporaries);
    }
}
