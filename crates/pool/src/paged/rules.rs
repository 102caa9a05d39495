//! The sizes that the paged pool decides by.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The pieces of each class, rounded up to the device's page. The last are as large as those of
/// PyTorch's expandable segments, so that they neither waste more nor take more driver calls.
const PIECES: [u64; 4] = [8 << 10, 128 << 10, 2 << 20, 20 << 20];
/// A piece is at most this share of the peak. A few are always only partly in use, but a small one
/// takes the driver as long as a large one.
const PIECES_IN_THE_PEAK: u64 = 64;
/// A request of at most this share of a piece would pin it, and so has the next smaller pieces.
const SMALL_SHARE_OF_A_PIECE: u64 = 20;
/// The shares of the peak that the slack starts with, and ends with.
const LEAST_SLACK: u64 = 300;
const MOST_SLACK: u64 = 50;
/// So many bytes that the driver has moved earn one byte of slack.
const MOVED_FOR_A_BYTE: u64 = 512;
/// A block goes to a worse fit only to spare this many moves. Doing so for fewer scatters the small
/// blocks: always taking a backed range held up to 6% more.
pub const MOVES_WORTH_A_WORSE_FIT: u64 = 16;

pub fn piece_size(page: u64, class: usize) -> u64 {
    PIECES[class].next_multiple_of(page)
}

/// The class of a large request, that of a small one, and the largest small size.
pub fn classes(page: u64, peak_live: u64) -> (usize, usize, u64) {
    let class_for = |size| PIECES.iter().rposition(|&piece| piece <= size).unwrap_or(0);
    let (lowest, large) = (
        class_for(page),
        class_for(page.max(peak_live / PIECES_IN_THE_PEAK)),
    );
    (
        large,
        large.saturating_sub(1).max(lowest),
        PIECES[large] / SMALL_SHARE_OF_A_PIECE,
    )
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

    pub fn earn(&self, moved_bytes: u64) {
        self.moved_bytes.fetch_add(moved_bytes, Relaxed);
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
                let (large, small, _) = classes(page, peak);
                let [large, small] = [large, small].map(|class| piece_size(page, class));
                assert!(large.is_multiple_of(page) && (page..=large).contains(&small));
                assert!(large <= page.max(PIECES[0]) || large <= (peak / 64).min(20 * MIB));
                assert!(large > peak / 1024 || large >= 20 * MIB);
            }
        }
    }

    #[test]
    fn moves_earn_slack_up_to_a_bound() {
        let (slack, peak) = (Slack::default(), 3000 * MIB);
        let after = |moved_bytes| {
            slack.earn(moved_bytes);
            (slack.allowance(peak) - peak) / MIB
        };
        assert_eq!([0, 5120 * MIB, 1 << 40].map(after), [10, 20, 60]);
        slack.forget();
        assert_eq!(after(0), 10);
    }
}
