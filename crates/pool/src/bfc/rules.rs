//! The sizes that the `bfc` pool decides by.

/// One block may keep this share of the peak from going back, which is also a shared region's size.
const PINNED_SHARE: u64 = 32;
/// The same, of the room between the peak and the limit: many regions are pinned at once.
const PINNED_SHARE_OF_HEADROOM: u64 = 64;
/// A shared region is at least a GPU's page, and at most what half a dozen of them can waste
/// without being noticed on the largest device.
const SHARED_REGION: [u64; 2] = [2 << 20, 192 << 20];
/// Regions are rounded to this share of that, so that nearly equal requests can use each other's.
const ROUNDING: u64 = 64;
/// Releasing a region may stall the device. So each trade, while the peak stands still, lets the
/// pool hold this share of the peak more, up to half of it, until the trades stop.
const EARNED_BY_A_TRADE: u64 = 1000;
/// The peak has risen, and what was earned lapses, when it has grown by this share.
const RISE: u64 = 64;

/// Where spares can be traded, a request is small up to this share of the peak.
const SMALL_SHARE: u64 = 1 << 14;

/// A poor fit pins a region. So for this many requests after it last ran out, the pool shows each
/// stream what the others have finished with. A steady workload records no fences.
pub const EAGER_REQUESTS: u32 = 1 << 14;

/// Requests up to this size have regions of their own, and so pin no large one.
pub fn largest_small(peak_live: u64, may_trade: bool) -> u64 {
    match may_trade {
        // All regions are small then, and a second set of them would only hold more.
        true if peak_live / PINNED_SHARE <= SHARED_REGION[0] => 0,
        true => (peak_live / SMALL_SHARE).min(SHARED_REGION[0] / 2),
        false => SHARED_REGION[0] / 2,
    }
}

/// How often spares have been released for a new region, since the peak rose to `peak_live`.
#[derive(Default, Clone, Copy)]
pub struct Trades {
    pub count: u64,
    peak_live: u64,
}

pub struct Rules {
    /// How much larger than a request a spare may be.
    pub spare_excess: u64,
    /// What the pool may hold before it releases spares.
    pub allowance: u64,
    shared_region: u64,
}

impl Rules {
    pub fn new(peak_live: u64, limit: Option<u64>, trades: &mut Trades) -> Self {
        if peak_live - peak_live / RISE > trades.peak_live {
            *trades = Trades {
                count: 0,
                peak_live,
            };
        }
        let headroom = limit.map_or(u64::MAX, |limit| limit.saturating_sub(peak_live));
        let pinned = (peak_live / PINNED_SHARE).max(SHARED_REGION[0]);
        let pinned = pinned.min(headroom / PINNED_SHARE_OF_HEADROOM);
        let earned = peak_live / EARNED_BY_A_TRADE * trades.count.min(EARNED_BY_A_TRADE / 2);
        // With no room at all, small buffers still share a thousandth of the limit.
        let least = limit.map_or(0, |limit| (limit / EARNED_BY_A_TRADE).min(SHARED_REGION[0]));
        // The smallest region would take the spare's place, so trading a slightly larger one gains little.
        let not_worth_a_trade = (2 * SHARED_REGION[0]).min(headroom / PINNED_SHARE_OF_HEADROOM);
        Self {
            // Unlike a spare, a pinned region cannot be released when the limit is met.
            spare_excess: pinned.max(least).max(not_worth_a_trade)
                + (2 * earned).min(headroom.saturating_sub(peak_live / 2) / 2),
            allowance: peak_live + earned,
            shared_region: pinned.max(least).min(SHARED_REGION[1]),
        }
    }

    /// A new region holds a whole number of the request, since requests of one size come together.
    pub fn region_size(&self, request: u64) -> u64 {
        let size = (self.shared_region / request).max(1) * request;
        size.next_multiple_of((self.shared_region / ROUNDING).next_power_of_two())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn rules(peak: u64, limit: Option<u64>) -> Rules {
        Rules::new(peak, limit, &mut Trades::default())
    }

    #[test]
    fn a_nearer_limit_never_loosens_the_rules() {
        let limits = [None, Some(80 * GIB), Some(11 * GIB), Some(10 * GIB)];
        let all = limits.map(|limit| rules(10 * GIB, limit));
        assert!(all.is_sorted_by(|a, b| a.spare_excess >= b.spare_excess));
        assert!(all.is_sorted_by(|a, b| a.region_size(1024) >= b.region_size(1024)));
        assert!(all[3].spare_excess <= 2 << 20 && all[3].region_size(GIB + 512) < GIB + (1 << 20));
    }

    #[test]
    fn trades_earn_slack_only_until_the_peak_rises() {
        let mut trades = Trades::default();
        assert_eq!(Rules::new(GIB, None, &mut trades).allowance, GIB);
        trades.count = u64::MAX;
        let steady = Rules::new(GIB, None, &mut trades).allowance;
        assert!((GIB + GIB / 3..=GIB + GIB / 2).contains(&steady));
        assert_eq!(Rules::new(2 * GIB, None, &mut trades).allowance, 2 * GIB);
    }
}
