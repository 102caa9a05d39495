//! A model's device memory: which frames there are, what each holds, and where it is mapped.

use crate::plan::Place;
use crate::upload::Job;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::internal::{Account, Refusal};
use stowage_core::{AddressSpace, Error, Mark, Region, Result, StreamId};
use stowage_pool::Pool;

/// The driver's calls cost about the same for a piece of this size as for a page.
const CHUNK: u64 = 32 << 20;

/// A stripe, and a place in it.
pub type FrameId = (usize, Place);

/// The figures that are read without a lock.
#[derive(Default)]
pub struct Counts {
    pub resident_bytes: AtomicU64,
    pub uploaded_bytes: AtomicU64,
}

pub struct Frame {
    pub size: u64,
    /// The unit whose chunk it has, or is about to get.
    pub holder: Option<usize>,
    /// Set once that chunk's upload has been queued: the id that observers know it by, and its bytes.
    loaded: Option<(u64, u64)>,
    /// The work that may still touch it, at any address.
    pub busy: Vec<Mark>,
    /// Its memory, if units have no homes. Otherwise that lasts as long as it is mapped at one.
    region: Option<Region>,
}

pub struct Home {
    size: u64,
    addresses: Option<AddressSpace>,
    /// By stripe, the frame that is mapped here.
    pub places: Vec<Option<Place>>,
    /// The work that may still touch these addresses.
    pub busy: Vec<Mark>,
}

pub struct Frames {
    /// By unit.
    pub homes: Vec<Home>,
    /// The size of each chunk's own frame, by unit and then by stripe.
    pub chunks: Vec<Vec<u64>>,
    pub all: BTreeMap<FrameId, Frame>,
    chunk_size: u64,
    /// Whether a slot stays mapped at the home of each of its chunks. If not, it moves.
    pub aliases: bool,
    pub account: Account,
    pub counts: Arc<Counts>,
    /// Its observer sees each chunk as a buffer of this name, from its upload until it leaves.
    observed: (Pool, String),
}

/// Keeps the latest mark of each stream that may still have work.
pub fn add_mark(account: &Account, marks: &mut Vec<Mark>, mark: Mark) {
    let is_other = |old: &Mark| {
        let stream = old.position().0;
        stream != mark.position().0 && account.core().timelines.get(stream).is_some()
    };
    marks.retain(is_other);
    marks.push(mark);
}

impl Frames {
    /// `sizes` are those of the units.
    pub fn new(pool: &Pool, name: &str, account: Account, sizes: &[u64]) -> Result<Self> {
        let info = account.device.info();
        // A piece can move only while it is idle, which on any other device would stall the host.
        let paging = account
            .paging()
            .filter(|paging| paging.aliasing || info.synchronous);
        let mut frames = Self {
            homes: Vec::new(),
            chunks: Vec::new(),
            all: BTreeMap::new(),
            chunk_size: u64::MAX,
            aliases: false,
            counts: Arc::default(),
            observed: (pool.clone(), format!("{name} (offloaded)")),
            account,
        };
        let mut addresses = Vec::new();
        if let Some(paging) = paging {
            let (page, chunk) = (paging.page_size, CHUNK.max(paging.preferred_page_size));
            let cut = |&size: &u64| {
                let starts = (0..size).step_by(chunk as usize);
                Vec::from_iter(starts.map(|start| (size - start).min(chunk).next_multiple_of(page)))
            };
            let chunks: Vec<_> = sizes.iter().map(cut).collect();
            if let Some(reserved) = reserve(&frames.account, &chunks, paging.address_space)? {
                (frames.chunks, frames.chunk_size, frames.aliases) =
                    (chunks, chunk, paging.aliasing);
                addresses = reserved;
            }
        }
        if addresses.is_empty() {
            let whole =
                |&size: &u64| Vec::from_iter((size != 0).then(|| frames.account.round_size(size)));
            frames.chunks = sizes.iter().map(whole).collect();
        }
        let mut addresses = addresses.into_iter();
        let home = |(&size, chunks): (&u64, &Vec<u64>)| Home {
            size,
            addresses: addresses.next(),
            places: vec![None; chunks.len()],
            busy: Vec::new(),
        };
        frames.homes = sizes.iter().zip(&frames.chunks).map(home).collect();
        Ok(frames)
    }

    pub fn have_fixed_addresses(&self) -> bool {
        self.chunk_size != u64::MAX
    }

    /// The frames that are mapped at a unit's home.
    pub fn of(&self, unit: usize) -> impl Iterator<Item = FrameId> {
        let places = self.homes[unit].places.iter().enumerate();
        places.filter_map(|(stripe, &place)| Some((stripe, place?)))
    }

    /// The frame that has a chunk, or is about to get it.
    pub fn holding(&self, unit: usize, stripe: usize) -> Option<FrameId> {
        let id = (stripe, self.homes[unit].places[stripe]?);
        (self.all.get(&id)?.holder == Some(unit)).then_some(id)
    }

    pub fn is_loaded(&self, id: FrameId) -> bool {
        self.all
            .get(&id)
            .is_some_and(|frame| frame.loaded.is_some())
    }

    /// What a unit's bytes lie at the start of, while it has its frames.
    pub fn region_of(&self, unit: usize) -> Option<&Region> {
        match &self.homes[unit].addresses {
            Some(addresses) => Some(addresses.region()),
            None => self.all.get(&self.holding(unit, 0)?)?.region.as_ref(),
        }
    }

    fn bytes_of(&self, unit: usize, stripe: usize) -> Range<u64> {
        let start = stripe as u64 * self.chunk_size;
        start
            ..self.homes[unit]
                .size
                .min(start.saturating_add(self.chunk_size))
    }

    pub fn job(&self, unit: usize, stripe: usize) -> Option<Job<'_>> {
        let bytes = self.bytes_of(unit, stripe);
        // SAFETY: the region is borrowed for as long as the job.
        let region = unsafe { self.region_of(unit)?.pointer().as_ref() };
        Some(Job {
            unit,
            to: (region, bytes.start),
            bytes,
        })
    }

    /// Makes a frame, for a chunk that has none.
    pub fn create(&mut self, id @ (stripe, place): FrameId, size: u64, unit: usize) -> Result<()> {
        let offset = self.bytes_of(unit, stripe).start;
        let region = match &self.homes[unit].addresses {
            // SAFETY: a home has room for any frame of each of its stripes, and this part is unmapped.
            Some(home) => unsafe { home.map(&[(offset, size)], drop) }.map(|()| None),
            None => self.account.clone().into_supply().acquire(size).map(Some),
        }?;
        let frame = Frame {
            size,
            holder: Some(unit),
            loaded: None,
            busy: Vec::new(),
            region,
        };
        self.all.insert(id, frame);
        self.homes[unit].places[stripe] = Some(place);
        Ok(())
    }

    /// Gives a chunk a frame, whose holder is not in use. The chunk has no other.
    pub fn assign(&mut self, id @ (stripe, place): FrameId, unit: usize) -> Result<()> {
        let (offset, size) = (self.bytes_of(unit, stripe).start, self.all[&id].size);
        self.vacate(id);
        if self.homes[unit].places[stripe].is_none() {
            let other = self.homes_of(id).next();
            let addresses = |unit: usize| self.homes[unit].addresses.as_ref();
            if let (Some(other), Some(from), Some(to)) =
                (other, other.and_then(addresses), addresses(unit))
            {
                // SAFETY: the frame is a whole range there, and this home's is unmapped. It moves
                // only on a synchronous device, where a unit that is not in use has no work left.
                unsafe {
                    match self.aliases {
                        true => from.alias(offset, (to, offset), size),
                        false => from.move_to(offset, (to, offset), size),
                    }
                }?;
                self.homes[other].places[stripe].take_if(|_| !self.aliases);
            }
            self.homes[unit].places[stripe] = Some(place);
        }
        self.all
            .entry(id)
            .and_modify(|frame| frame.holder = Some(unit));
        Ok(())
    }

    /// Makes a slot its holder's own frame, if no other chunk has it and it is no larger than that.
    pub fn make_own(&mut self, id @ (stripe, _): FrameId, unit: usize) {
        let own = (stripe, Place::Own(unit));
        if self.homes_of(id).eq([unit])
            && self.all[&id].size == self.chunks[unit][stripe]
            && !self.all.contains_key(&own)
            && let Some(frame) = self.all.remove(&id)
        {
            self.all.insert(own, frame);
            self.homes[unit].places[stripe] = Some(own.1);
        }
    }

    fn homes_of(&self, (stripe, place): FrameId) -> impl Iterator<Item = usize> {
        (0..self.homes.len())
            .filter(move |&unit| self.homes[unit].places.get(stripe) == Some(&Some(place)))
    }

    /// Takes a chunk's frame away from it, and says whether its work had finished, as it must have.
    /// A frame that no other home has goes with it.
    pub fn detach(&mut self, unit: usize, stripe: usize) -> bool {
        let Some(id) = self.homes[unit].places[stripe].map(|place| (stripe, place)) else {
            return true;
        };
        if let Some(addresses) = &self.homes[unit].addresses {
            let (offset, size) = (self.bytes_of(unit, stripe).start, self.all[&id].size);
            let is_idle = self.account.may_release()
                && self.have_passed(&self.homes[unit].busy, Duration::ZERO);
            // SAFETY: the frame is a whole range here, and no work will touch these addresses.
            if !is_idle || unsafe { addresses.unmap(offset, size) }.is_err() {
                return false;
            }
        }
        if self.holding(unit, stripe).is_some() {
            self.vacate(id);
        }
        self.homes[unit].places[stripe] = None;
        if self.have_fixed_addresses() && self.homes_of(id).next().is_none() {
            self.all.remove(&id);
        }
        true
    }

    /// Gives back a frame whose holder is not in use, and says whether its work had finished within
    /// `patience`.
    pub fn release(&mut self, id @ (stripe, _): FrameId, patience: Duration) -> bool {
        if !self.account.may_release() || !self.have_passed(&self.all[&id].busy, patience) {
            return false;
        }
        self.vacate(id);
        let size = self.all[&id].size;
        for unit in Vec::from_iter(self.homes_of(id)) {
            let (offset, home) = (self.bytes_of(unit, stripe).start, &mut self.homes[unit]);
            // SAFETY: the frame is a whole range there, and has no work left at any address.
            let unmap = |addresses: &AddressSpace| unsafe { addresses.unmap(offset, size) };
            if home.addresses.as_ref().map_or(Ok(()), unmap).is_err() {
                return false;
            }
            home.places[stripe] = None;
        }
        self.all.remove(&id);
        true
    }

    fn have_passed(&self, marks: &[Mark], patience: Duration) -> bool {
        self.account.core().timelines.all_pass(marks, patience)
    }

    /// Notes that the upload of a frame's holder has been queued.
    pub fn note_loaded(&mut self, id @ (stripe, _): FrameId, unit: usize) {
        // Far above the ids of buffers, which count the bytes of all regions so far.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 63);
        let (bytes, observed_id) = (self.bytes_of(unit, stripe), NEXT_ID.fetch_add(1, Relaxed));
        let size = bytes.end - bytes.start;
        self.all
            .entry(id)
            .and_modify(|frame| frame.loaded = Some((observed_id, size)));
        self.counts.resident_bytes.fetch_add(size, Relaxed);
        self.counts.uploaded_bytes.fetch_add(size, Relaxed);
        self.account.core().connection.note_upload(size);
        let (pool, name) = &self.observed;
        pool.observe_alloc(observed_id, size, self.observed_stream(), name);
    }

    /// Takes a frame from its holder.
    pub fn vacate(&mut self, id: FrameId) {
        self.unload(id);
        self.all.entry(id).and_modify(|frame| frame.holder = None);
    }

    /// Forgets that a frame's holder has been uploaded.
    pub fn unload(&mut self, id: FrameId) {
        if let Some((observed_id, size)) =
            self.all.get_mut(&id).and_then(|frame| frame.loaded.take())
        {
            self.counts.resident_bytes.fetch_sub(size, Relaxed);
            self.observed
                .0
                .observe_free(observed_id, self.observed_stream());
        }
    }

    fn observed_stream(&self) -> StreamId {
        (self.account.device).order_of(self.account.core().default_stream)
    }
}

impl Drop for Frames {
    fn drop(&mut self) {
        Vec::from_iter(self.all.keys().copied())
            .into_iter()
            .for_each(|id| self.vacate(id));
    }
}

/// A home for each unit, or `None` if they would take over half of the device's addresses.
fn reserve(
    account: &Account,
    chunks: &[Vec<u64>],
    address_space: u64,
) -> Result<Option<Vec<AddressSpace>>> {
    let mut largest = vec![0; chunks.iter().map(Vec::len).max().unwrap_or(0)];
    for (stripe, &size) in chunks.iter().flat_map(|sizes| sizes.iter().enumerate()) {
        largest[stripe] = size.max(largest[stripe]);
    }
    let sizes = chunks
        .iter()
        .map(|sizes| largest[..sizes.len()].iter().sum::<u64>());
    if sizes.clone().sum::<u64>() > address_space / 2 {
        return Ok(None);
    }
    let homes = sizes.map(|size| AddressSpace::reserve(account, size));
    match homes.collect::<Result<_, Error>>() {
        Err(error) if error.refusal() == Refusal::AddressSpace => Ok(None),
        homes => homes.map(Some),
    }
}
