//! Finds a program's first streams with no lock and no reference count. Those do most of its work.

use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use stowage::Stream;

/// A slot is filled once, so a stream that comes later to a full one is simply not found here.
const SLOTS: usize = 64;

/// A stream's handle, and the driver's number for it.
pub(crate) type Identity = (usize, Option<u64>);

#[derive(Debug)]
pub(crate) struct FirstStreams([OnceBox<Slot>; SLOTS]);

#[derive(Debug)]
struct Slot {
    identity: Identity,
    stream: Stream,
    is_retired: AtomicBool,
}

impl FirstStreams {
    pub fn new() -> Self {
        Self([const { OnceBox::new() }; SLOTS])
    }

    /// The driver counts its streams up, so the first ones get a slot each.
    #[inline]
    fn slot(&self, (_, number): Identity) -> &OnceBox<Slot> {
        &self.0[number.unwrap_or(0) as usize % SLOTS]
    }

    #[inline]
    pub fn get(&self, identity: Identity) -> Option<&Stream> {
        let slot = self.slot(identity).get()?;
        (slot.identity == identity && !slot.is_retired.load(Relaxed)).then_some(&slot.stream)
    }

    /// The identity must never be that of another stream.
    pub fn offer(&self, identity: Identity, stream: &Stream) {
        self.slot(identity).get_or_init(|| {
            Box::new(Slot {
                identity,
                stream: stream.clone(),
                is_retired: false.into(),
            })
        });
    }

    pub fn retire(&self, stream: &Stream) {
        let slots = self.0.iter().filter_map(OnceBox::get);
        (slots.filter(|slot| slot.stream.id() == stream.id()))
            .for_each(|slot| slot.is_retired.store(true, Relaxed));
    }
}
