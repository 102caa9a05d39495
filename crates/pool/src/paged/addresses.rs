//! The pool's reservations of addresses, which follow its limit and grow on demand.

use crate::arena::is_refusal;
use std::sync::Arc;
use stowage_core::{AddressSpace, Result, Supply};

/// The first reservation, unless twice the limit is less. Each later one doubles the total.
const FIRST_RESERVATION: u64 = 1 << 30;
/// Where the device has few addresses, a reservation takes at most this share of them for later
/// requests, so that other pools and growable buffers find some too.
const SHARE_OF_ADDRESSES: u64 = 8;

/// By the slot of its region in the heap.
#[derive(Default, Clone)]
pub struct Spaces(Vec<Option<Arc<AddressSpace>>>);

impl Spaces {
    pub fn get(&self, region: u32) -> Option<&AddressSpace> {
        self.0.get(region as usize)?.as_deref()
    }

    pub fn insert(&mut self, region: u32, space: AddressSpace) {
        self.0.resize(self.0.len().max(region as usize + 1), None);
        self.0[region as usize] = Some(Arc::new(space));
    }

    pub fn remove(&mut self, region: u32) -> Option<Arc<AddressSpace>> {
        self.0.get_mut(region as usize)?.take()
    }

    /// Reserves a stretch of at least `least` bytes, and less of the rest if addresses are scarce.
    pub fn reserve(&self, supply: &Supply, least: u64) -> Result<AddressSpace> {
        let first = (supply.limit()).map_or(FIRST_RESERVATION, |limit| {
            FIRST_RESERVATION.min(limit.saturating_mul(2))
        });
        let reserved = (self.0.iter().flatten().map(|space| space.region().size())).sum::<u64>();
        let addresses = supply.paging().map_or(0, |paging| paging.address_space);
        let most = (addresses / SHARE_OF_ADDRESSES).max(least);
        let mut size = (2 * least).max(reserved).max(first).min(most);
        loop {
            let space = supply.reserve(size);
            if !is_refusal(&space) || size == least {
                return space;
            }
            size = (size / 2).max(least);
        }
    }
}
