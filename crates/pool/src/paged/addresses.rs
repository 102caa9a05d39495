//! The pool's reservations of addresses, which follow its limit.

use crate::arena::is_refusal;
use std::sync::Arc;
use stowage_core::{AddressSpace, Result, Supply};

/// Addresses cost nothing, but are shared with other pools and with the program. So all pools
/// together keep at most this share of them for later requests, and each the same share of the rest.
const SHARE_OF_ADDRESSES: u64 = 8;
/// What a pool may keep however many others there are.
const MODEST_RESERVATION: u64 = 1 << 30;
/// What a process has on the usual 64-bit systems.
const MOST_ADDRESSES: u64 = 1 << 47;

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
    ///
    /// Free ranges do not coalesce across reservations, so the first is meant to be the only one.
    /// Where it is not, each later one doubles the total.
    pub fn reserve(&self, supply: &Supply, least: u64, piece: u64) -> Result<AddressSpace> {
        let memory = (supply.device().info().total_memory).min(supply.limit().unwrap_or(u64::MAX));
        let addresses = supply.paging().map_or(0, |paging| paging.address_space);
        let most = addresses.min(MOST_ADDRESSES) / SHARE_OF_ADDRESSES;
        let own = most.saturating_sub(supply.reserved_on_device()) / SHARE_OF_ADDRESSES;
        let first = memory.saturating_mul(2).min(own.max(MODEST_RESERVATION));
        let reserved = (self.0.iter().flatten().map(|space| space.region().size())).sum::<u64>();
        let mut size = (2 * least).max(reserved).max(first).min(most.max(least));
        loop {
            let space = supply.reserve(size.next_multiple_of(piece));
            if !is_refusal(&space) || size == least {
                return space;
            }
            size = (size / 2).max(least);
        }
    }
}
