//! Best fit in one reserved address range, backed piece by piece.
//!
//! Unmapped addresses are free ranges in a lane of their own, so the warm path sees only backed
//! memory and keeps no count of pages. A request that finds no hole picks the place that needs the
//! fewest new pages, and takes those from other holes once the pool holds more than its slack.

mod map;
mod rules;
mod window;

pub use map::PageMap;

use crate::store::Store;
use map::Piece;
use rules::{Rules, Slack};
use std::sync::Arc;
use std::time::Duration;
use stowage_core::warm::WarmPath;
use stowage_core::{
    AddressSpace, Allocator, Block, Error, ErrorKind, Idle, Need, Paging, Result, Space, Span,
    Supply,
};
use window::Window;

pub struct Paged {
    store: Store,
    paging: Paging,
}

impl Paged {
    pub fn new(supply: Supply) -> Result<Self> {
        let info = supply.device().info();
        let Some(paging) = info.paging.filter(|_| supply.space() == Space::Device) else {
            let message = format!(
                "the paged pool needs virtual memory, which the {} memory of {info} lacks; use bfc",
                supply.space()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        Ok(Self {
            store: Store::new(supply),
            paging,
        })
    }

    /// The address range, reserved at the first request.
    fn space(&self) -> Result<Arc<AddressSpace>> {
        if let Some(space) = self
            .store
            .with(|stock| Some(stock.pages.as_ref()?.space.clone()))
        {
            return Ok(space);
        }
        // Several times the memory, since live buffers never move and may be far apart.
        let mut size = self
            .store
            .supply
            .device()
            .info()
            .total_memory
            .saturating_mul(4);
        let space = loop {
            match self.store.supply.reserve(size) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && size > 1 << 30 => size /= 2,
                reserved => break Arc::new(reserved?),
            }
        };
        Ok(self.store.with(|stock| PageMap::install(stock, &space)))
    }

    fn find(&self, need: &Need<'_>) -> Result<Block> {
        let (store, supply) = (&self.store, &self.store.supply);
        let reuse = || store.with(|stock| stock.reuse(need, 0));
        if let Some(block) = reuse() {
            return Ok(block);
        }
        let space = self.space()?;
        let (slack, shared) = store.with(|stock| {
            (
                stock
                    .pages
                    .as_ref()
                    .map(|pages| pages.slack)
                    .unwrap_or_default(),
                stock.lanes.is_shared(),
            )
        });
        let rules = Rules::new(self.paging, supply, need, slack);
        if shared || need.size + rules.page > rules.allowance {
            store.settle_for(need);
            if let Some(block) = reuse() {
                return Ok(block);
            }
        }
        let mut window = store
            .with(|stock| Window::open(stock, need, &rules))
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::OutOfMemory,
                    "the paged pool's address range has no stretch that long",
                )
            })?;
        let backed = back(&space, supply, &mut window);
        let block = store.with(|stock| window.close(stock, need, &rules));
        match block {
            Some(block) => Ok(block),
            None => Err(backed
                .err()
                .unwrap_or_else(|| Error::new(ErrorKind::Driver, "pages were left unmapped"))),
        }
    }

    fn release_idle(&self, target: u64) -> Result<()> {
        let excess = self.store.supply.held_bytes().saturating_sub(target);
        let taken = self.store.with(|stock| {
            Some((
                stock.pages.as_ref()?.space.clone(),
                map::take_idle(stock, excess),
            ))
        });
        let Some((space, mut pieces)) = taken else {
            return Ok(());
        };
        let result = pieces.iter_mut().try_for_each(|piece| unmap(&space, piece));
        self.store.with(|stock| {
            pieces
                .iter()
                .for_each(|piece| _ = piece.put_back(stock, stock.lanes.clean))
        });
        result
    }
}

/// Makes the driver calls that a window needs, noting each in its pieces.
fn back(space: &AddressSpace, supply: &Supply, window: &mut Window) -> Result<()> {
    let total = |pieces: &[Piece]| pieces.iter().map(|piece| piece.size).sum::<u64>();
    supply.check_room(total(&window.gaps).saturating_sub(total(&window.donors)))?;
    let mut next = 0;
    for donor in &mut window.donors {
        let Some(found) = window.gaps[next..]
            .iter()
            .position(|gap| gap.size == donor.size)
        else {
            unmap(space, donor)?;
            continue;
        };
        window.gaps.swap(next, next + found);
        let gap = &mut window.gaps[next];
        // SAFETY: the donor is a whole piece from the clean lane, the gap is unmapped, and the
        // window has both to itself.
        unsafe { space.remap(donor.offset, gap.offset, gap.size) }?;
        (donor.mapped, gap.mapped) = (false, true);
        next += 1;
    }
    let rest = &mut window.gaps[next..];
    let ranges: Vec<_> = rest.iter().map(|gap| (gap.offset, gap.size)).collect();
    // SAFETY: the gaps are unmapped, and the window has them to itself.
    unsafe { space.map(&ranges, |index| rest[index].mapped = true) }
}

fn unmap(space: &AddressSpace, piece: &mut Piece) -> Result<()> {
    // SAFETY: `take_idle` gave this whole piece, from the clean lane, to this call alone.
    unsafe { space.unmap(piece.offset, piece.size) }?;
    piece.mapped = false;
    Ok(())
}

// SAFETY: `Stock` hands out disjoint ranges in stream order, a range reaches a lane other than the
// unmapped one only while it is mapped, and only whole pieces of the clean lane are unmapped.
unsafe impl Allocator for Paged {
    fn name(&self) -> &str {
        "paged"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        self.store.prepare()?;
        let block = self.find(need)?;
        self.store
            .with(|stock| stock.favour_only_stream(need.stream));
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        self.store
            .with(|stock| stock.give_back(block.token(), block.stream()));
        Ok(())
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        self.store.with(|stock| {
            stock
                .pages
                .iter_mut()
                .for_each(|pages| pages.slack = Slack::default())
        });
        self.store
            .trim(target, patience, || self.release_idle(target))
    }

    fn orders_streams(&self) -> bool {
        true
    }

    fn idle(&self) -> Idle {
        self.store.with(|stock| stock.idle())
    }

    fn spans(&self) -> Vec<Span> {
        self.store.with(|stock| stock.spans())
    }

    fn warm_path(&self) -> Option<WarmPath> {
        Some(self.store.warm_path())
    }
}
