//! The mock's virtual memory, with CUDA's rules.

use crate::executor::{range, unique};
use crate::state::{Allocation, State};
use crate::{Mock, MockMemory};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use stowage_core::{Piece, Result, Space, VirtualMemory};

/// The addresses at which a piece is mapped.
type Places = Mutex<Vec<u64>>;

impl Mock {
    fn check_mappable(
        &self,
        state: &mut State,
        memory: &MockMemory,
        offset: u64,
        size: u64,
    ) -> Result<()> {
        let page = self.info.paging.map_or(1, |paging| paging.page_size);
        let vacant = state
            .allocations
            .get(&memory.address)
            .is_some_and(|allocation| {
                let last = allocation.pieces.range(..offset + size).next_back();
                offset + size <= allocation.size && last.is_none_or(|(at, len)| at + len <= offset)
            });
        match vacant && size != 0 && (offset | size).is_multiple_of(page) {
            true => Ok(()),
            false => state.violation(format!(
                "{size} bytes at {offset} are not whole, reserved, unmapped pages"
            )),
        }
    }
}

/// Makes the bytes at `to` those of the piece at `from`.
fn add_alias(state: &mut State, from: u64, to: u64, size: u64) {
    state.copy_sparsely(Some(from), to..to + size);
    let known = (state.aliased.iter_mut()).find(|(_, addresses)| addresses.contains(&from));
    match known {
        Some((_, addresses)) => addresses.push(to),
        None => state.aliased.push((size, vec![from, to])),
    }
}

// SAFETY: every range is checked before it is changed.
unsafe impl VirtualMemory<Mock> for Mock {
    fn reserve(&self, size: u64) -> Result<MockMemory> {
        let (mut state, address) = (self.shared.state.lock(), unique(size));
        state.call()?;
        let bytes = state.backing(size)?;
        state.allocations.insert(
            address,
            Allocation {
                size,
                space: Space::Device,
                is_reservation: true,
                pieces: BTreeMap::new(),
                bytes,
            },
        );
        Ok(MockMemory { address })
    }

    fn create(&self, size: u64) -> Result<Piece> {
        (self.taking_call()?).take(size, Space::Device, self.info.total_memory)?;
        Ok(Piece::new(size, Places::default()))
    }

    unsafe fn map(
        &self,
        pieces: &[&Piece],
        (memory, mut offset): (&MockMemory, u64),
    ) -> Result<()> {
        let mut state = self.shared.state.lock();
        state.call()?;
        for piece in pieces {
            let (size, mut places) = (piece.size(), piece.handle::<Places>()?.lock());
            self.check_mappable(&mut state, memory, offset, size)?;
            match (
                &places[..],
                self.info.paging.is_some_and(|paging| paging.aliasing),
            ) {
                ([], _) => {}
                (&[from, ..], true) => add_alias(&mut state, from, memory.address + offset, size),
                (&[from], false) => state.check_idle(from..from + size)?,
                (_, false) => return state.violation("a piece cannot stay mapped twice".into()),
            }
            let reservation = state.allocations.entry(memory.address);
            reservation.and_modify(|own| _ = own.pieces.insert(offset, size));
            places.push(memory.address + offset);
            offset += size;
        }
        Ok(())
    }

    unsafe fn unmap(&self, piece: &Piece, (memory, offset): (&MockMemory, u64)) -> Result<()> {
        let (mut state, bytes) = (
            self.shared.state.lock(),
            range((memory, offset), piece.size()),
        );
        let (called, mut places) = (state.call(), piece.handle::<Places>()?.lock());
        if places
            .extract_if(.., |&mut at| at == bytes.start)
            .next()
            .is_none()
        {
            return state.violation(format!("the piece is not mapped at {offset}"));
        }
        (state.allocations.entry(memory.address)).and_modify(|own| _ = own.pieces.remove(&offset));
        state.forget_address(bytes.start);
        state.copy_sparsely(None, bytes.clone());
        state.check_idle(bytes).and(called)
    }

    unsafe fn destroy(&self, piece: Piece) -> Result<()> {
        let mut state = self.shared.state.lock();
        let called = state.call();
        state.held[0] -= piece.size();
        match piece.into_handle::<Places>()?.into_inner().is_empty() {
            true => state.check_idle(0..0).and(called),
            false => state.violation("a piece was destroyed while it was mapped".into()),
        }
    }
}
