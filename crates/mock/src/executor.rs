//! The mock's driver calls.

use crate::Mock;
use crate::control::Shared;
use crate::queues::{Clock, Work};
use crate::state::{Allocation, State};
use parking_lot::MutexGuard;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::{DeviceInfo, Executor, Result, Space, Transfers, VirtualMemory};

/// An allocation of a [`Mock`]. It can be cloned, so that a test can free it twice.
#[derive(Debug, Clone)]
pub struct MockMemory {
    pub(crate) address: u64,
}

/// A stream of a [`Mock`].
#[derive(Debug)]
pub struct MockStream {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: u64,
}

/// A fence of a [`Mock`].
#[derive(Debug)]
pub struct MockFence {
    stream: u64,
    position: u64,
    after: Clock,
}

/// Addresses and stream numbers, shared by all mocks so that each can tell a foreign one.
pub(crate) fn unique(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
    NEXT.fetch_add(count.next_multiple_of(1 << 21) + (1 << 21), Relaxed)
}

pub(crate) fn range((memory, offset): (&MockMemory, u64), len: u64) -> Range<u64> {
    memory.address + offset..memory.address + offset + len
}

impl Mock {
    pub(crate) fn taking_call(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.shared.state.lock();
        state.call()?;
        self.shared
            .changed
            .wait_while(&mut state, |state| state.allocations_held);
        Ok(state)
    }

    fn enqueue(&self, stream: &MockStream, work: Work) -> Result<u64> {
        self.shared.update(|state| state.enqueue(stream.id, work))
    }
}

// SAFETY: no address is given twice or can be followed, and all work is done under one lock.
unsafe impl Executor for Mock {
    type Memory = MockMemory;
    type Stream = MockStream;
    type Fence = MockFence;

    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn allocate(&self, size: u64, space: Space) -> Result<MockMemory> {
        let mut state = self.taking_call()?;
        if !(1..=self.info.largest_allocation).contains(&size) {
            return state.violation(format!("an allocation cannot have {size} bytes"));
        }
        let bytes = state.backing(size)?;
        state.take(size, space, self.info.total_memory)?;
        // No more aligned than is promised, so that nothing comes to rely on more.
        let address = unique(size) + self.info.region_alignment;
        state.allocations.insert(
            address,
            Allocation {
                size,
                space,
                is_reservation: false,
                pieces: [(0, size)].into(),
                bytes,
            },
        );
        Ok(MockMemory { address })
    }

    unsafe fn free(&self, memory: MockMemory) -> Result<()> {
        let mut state = self.shared.state.lock();
        let called = state.call();
        let Some(allocation) = state.allocations.remove(&memory.address) else {
            return state.violation(format!(
                "{:#x} was freed twice, or is another device's",
                memory.address
            ));
        };
        if !allocation.is_reservation {
            state.held[usize::from(allocation.space != Space::Device)] -= allocation.size;
        } else if !allocation.pieces.is_empty() {
            return state.violation("a reservation was freed with pieces mapped in it".into());
        }
        state
            .check_idle(range((&memory, 0), allocation.size))
            .and(called)
    }

    fn create_stream(&self) -> Result<MockStream> {
        let (mut state, id) = (self.shared.state.lock(), unique(0) >> 21);
        state.call()?;
        state.queues.streams.insert(id, Default::default());
        Ok(MockStream {
            shared: self.shared.clone(),
            id,
        })
    }

    fn record_fence(&self, stream: &MockStream) -> Result<MockFence> {
        self.shared.update(|state| {
            let position = state.enqueue(stream.id, Work::Fence)?;
            let after = state
                .queues
                .streams
                .get(&stream.id)
                .map(|stream| stream.after.clone())
                .unwrap_or_default();
            Ok(MockFence {
                stream: stream.id,
                position,
                after,
            })
        })
    }

    fn wait_fence(&self, fence: &MockFence, timeout: Duration) -> Result<bool> {
        let mut state = self.shared.state.lock();
        state.call()?;
        let pending = |state: &mut State| !state.queues.has_reached(fence.stream, fence.position);
        if !timeout.is_zero() {
            self.shared
                .changed
                .wait_while_for(&mut state, pending, timeout);
        }
        Ok(!pending(&mut state))
    }

    fn is_submitted(&self, fence: &MockFence) -> bool {
        let state = self.shared.state.lock();
        (state.queues.streams.get(&fence.stream)).is_none_or(|stream| !stream.unsubmitted)
    }

    fn order_after(&self, stream: &MockStream, fence: &MockFence) -> Result<()> {
        self.shared.update(|state| {
            state.enqueue(
                stream.id,
                Work::Wait {
                    stream: fence.stream,
                    position: fence.position,
                },
            )?;
            let mut after = state
                .queues
                .streams
                .get(&stream.id)
                .map(|stream| stream.after.clone())
                .unwrap_or_default();
            for (&other, &position) in fence.after.iter().chain([(&fence.stream, &fence.position)])
            {
                after
                    .entry(other)
                    .and_modify(|known| *known = position.max(*known))
                    .or_insert(position);
            }
            after.retain(|&other, &mut position| !state.queues.has_reached(other, position));
            state
                .queues
                .streams
                .entry(stream.id)
                .and_modify(|stream| stream.after = after);
            Ok(())
        })
    }

    fn device_address(&self, memory: &MockMemory) -> Option<u64> {
        Some(memory.address)
    }

    fn free_memory(&self) -> Option<u64> {
        Some(self.info.total_memory - self.shared.state.lock().held[0])
    }

    fn is_capturing(&self, stream: &MockStream) -> Result<bool> {
        let mut state = self.shared.state.lock();
        state.call()?;
        Ok(state
            .queues
            .streams
            .get(&stream.id)
            .is_some_and(|stream| stream.capturing))
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        Some(self)
    }
}

impl Drop for MockStream {
    fn drop(&mut self) {
        self.shared.update(|state| {
            _ = state
                .queues
                .streams
                .entry(self.id)
                .and_modify(|stream| stream.destroyed = true)
        });
    }
}

// SAFETY: every range is checked before it is touched.
unsafe impl Transfers<Mock> for Mock {
    unsafe fn fill(
        &self,
        stream: &MockStream,
        to: (&MockMemory, u64),
        len: u64,
        value: u8,
    ) -> Result<()> {
        self.enqueue(
            stream,
            Work::Fill {
                to: range(to, len),
                value,
            },
        )
        .map(drop)
    }

    unsafe fn upload(
        &self,
        stream: &MockStream,
        to: (&MockMemory, u64),
        data: &[u8],
    ) -> Result<()> {
        self.enqueue(
            stream,
            Work::Upload {
                to: range(to, data.len() as u64),
                data: data.to_vec(),
            },
        )
        .map(drop)
    }

    unsafe fn download(
        &self,
        stream: &MockStream,
        from: (&MockMemory, u64),
        data: &mut [u8],
    ) -> Result<()> {
        let from = range(from, data.len() as u64);
        let position = self.enqueue(stream, Work::Download { from: from.clone() })?;
        let mut state = self.shared.state.lock();
        self.shared.changed.wait_while(&mut state, |state| {
            !state.lost && !state.queues.has_reached(stream.id, position)
        });
        data.iter_mut()
            .zip(state.bytes(&from))
            .for_each(|(to, from)| *to = *from);
        Ok(())
    }

    unsafe fn copy(
        &self,
        stream: &MockStream,
        to: (&MockMemory, u64),
        from: (&MockMemory, u64),
        len: u64,
    ) -> Result<()> {
        self.enqueue(
            stream,
            Work::Copy {
                to: range(to, len),
                from: range(from, len),
            },
        )
        .map(drop)
    }
}
