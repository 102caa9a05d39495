//! The sizes that the paged pool decides by.

use super::plan::{Plan, Step};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A piece is at most this share of the peak. A few are always only partly in use, but each takes
/// the driver as long as a large one, and small ones must later make way for large ones.
const PIECES_IN_THE_PEAK: u64 = 64;
/// Beyond this size, pieces of a large model save few calls and are wasteful on its small buffers.
const LARGEST_PIECE: u64 = 32 << 20;
/// The shares of the peak that the slack starts with, and ends with.
const LEAST_SLACK: u64 = 300;
const MOST_SLACK: u64 = 50;
/// So many bytes that the driver has moved earn one byte of slack.
const MOVED_FOR_A_BYTE: u64 = 512;

/// A power of two.
pub fn piece_size(page: u64, peak_live: u64) -> u64 {
    let size = (peak_live / PIECES_IN_THE_PEAK).clamp(1, LARGEST_PIECE);
    (1 << size.ilog2()).max(page)
}

/// How much more than its peak a pool may hold before it moves idle pieces instead of making new
/// ones. It grows with each move, so a workload that keeps needing moves gets room to do without.
#[derive(Default)]
pub struct Slack {
    moved_bytes: AtomicU64,
}

impl Slack {
    /// The most that the pool holds while it has idle pieces that it could move instead.
    pub fn allowance(&self, peak_live: u64) -> u64 {
        let earned = self.moved_bytes.load(Relaxed) / MOVED_FOR_A_BYTE;
        peak_live.saturating_add((peak_live / LEAST_SLACK + earned).min(peak_live / MOST_SLACK))
    }

    pub fn earn(&self, plan: &Plan) {
        for step in &plan.steps {
            if let Step::Move(_, _, size) | Step::Release(_, size) = *step {
                self.moved_bytes.fetch_add(size, Relaxed);
            }
        }
    }

    pub fn forget(&self) {
        self.moved_bytes.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn pieces_follow_the_peak_between_a_page_and_the_largest() {
        for page in [4096, 2 * MIB, 64 * MIB] {
            for peak in (0..50).map(|power| 3 << power) {
                let size = piece_size(page, peak);
                assert!(size.is_power_of_two() && size >= page);
                assert!(size == page || size <= (peak / 64).min(32 * MIB));
                assert!(size > peak / 128 || size >= 32 * MIB);
            }
        }
    }

    #[test]
    fn moves_earn_slack_up_to_a_bound_and_new_pieces_earn_none() {
        let (slack, peak) = (Slack::default(), 3000 * MIB);
        let after = |step, count| {
            slack.earn(&Plan {
                steps: vec![step; count],
                ..Plan::default()
            });
            (slack.allowance(peak) - peak) / MIB
        };
        let moved = Step::Move((0, 0), (0, 32 * MIB), 32 * MIB);
        assert_eq!(after(Step::Create((0, 0), 32 * MIB), 1000), 10);
        assert_eq!(after(moved, 160), 20);
        assert_eq!(after(moved, 10_000), 60);
        slack.forget();
        assert_eq!(after(moved, 0), 10);
    }
}
