//! What is known of the marks that aliases wait for. The driver cannot be asked under a lock.

use foldhash::HashMap;
use stowage_core::{Mark, StreamId};

/// Past this many streams it starts again, since most of them will have been retired.
const MOST_STREAMS: usize = 1024;

/// One mark for each stream.
#[derive(Default)]
pub struct Marks(HashMap<StreamId, u64>);

impl Marks {
    pub fn set(&mut self, mark: Mark) {
        if self.0.len() > MOST_STREAMS {
            self.0.clear();
        }
        self.0.extend([mark.position()]);
    }

    /// How a mark compares with the one of its stream, if there is any.
    pub fn compare(&self, mark: Mark) -> Option<std::cmp::Ordering> {
        let (stream, tick) = mark.position();
        Some(tick.cmp(self.0.get(&stream)?))
    }
}
