//! One episode: a device, a few pools and streams, and a shadow of what is live.

use crate::refusals::Facts;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use stowage::executor::Paging;
use stowage::{
    Budget, Buffer, Capture, Device, Error, ErrorKind, Evictor, Policy, Pool, Request, Space,
    Stream,
};
use stowage_mock::{Mock, Queue};

const MIB: u64 = 1 << 20;

type Outcome<T = ()> = Result<T, String>;

pub struct World {
    random: fastrand::Rng,
    mock: Mock,
    device: Device,
    streams: Vec<Stream>,
    /// Those of destroyed streams too, which may still be stalled.
    queues: Vec<Queue>,
    /// The stream that is being captured, which does nothing else.
    capture: Option<(Capture, Queue)>,
    budget: Budget,
    pools: Vec<Pool>,
    /// Buffers that the evictor may free. They are not in `live`.
    cache: Arc<Mutex<Vec<Buffer>>>,
    _evictor: Evictor,
    /// Whether the driver has been told to refuse the next request.
    is_refusing: bool,
    buffers: Vec<Buffer>,
    /// The end of each live buffer, by address.
    live: BTreeMap<u64, u64>,
    served: u64,
}

impl World {
    pub fn new(seed: u64, open: impl Fn(&Mock) -> stowage::Result<Device>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mock = Mock::new(0, 160 * MIB).without_data().with_info(|info| {
            info.largest_allocation = 48 * MIB;
            if random.bool() {
                let mut cheap = Paging::new(4096);
                cheap.preferred_page_size = 2 * MIB;
                cheap.aliasing = random.bool();
                info.paging = Some(cheap);
            }
        });
        let device = open(&mock).unwrap();
        device.set_retry_timeout(Duration::ZERO);
        let mut policies = Policy::supported_by(&device);
        policies.extend([
            Policy::bfc_preallocating(16 * MIB),
            Policy::free_list_caching(8 * MIB),
        ]);
        let budget = device.budget("model", 64 * MIB).unwrap();
        let pools = (0..random.usize(1..4)).map(|_| {
            let policy = policies[random.usize(..policies.len())];
            let builder = if random.u8(..4) == 0 {
                Pool::builder(budget.device()).within(&budget)
            } else {
                Pool::builder(&device)
            };
            let builder = if random.u8(..6) == 0 {
                builder.max_idle(4 * MIB)
            } else {
                builder
            };
            builder.build(policy).unwrap()
        });
        let (pools, streams) = (pools.collect(), vec![device.default_stream().unwrap()]);
        let queues = vec![mock.queue(&streams[0]).unwrap()];
        let cache = Arc::<Mutex<Vec<Buffer>>>::default();
        let entries = cache.clone();
        let mut world = Self {
            _evictor: device.add_evictor(0, move |_| entries.lock().unwrap().pop().is_some()),
            cache,
            capture: None,
            budget,
            is_refusing: false,
            random,
            mock,
            device,
            streams,
            queues,
            pools,
            buffers: Vec::new(),
            live: BTreeMap::new(),
            served: 0,
        };
        (0..world.random.usize(..6)).for_each(|_| world.add_stream());
        world
    }

    /// Takes a step for each seed. Returns how many buffers were served, or the first fault.
    pub fn run(mut self, mut seeds: impl Iterator<Item = u64>) -> Outcome<u64> {
        let outcome = seeds.try_for_each(|seed| {
            self.random.seed(seed);
            self.step().and_then(|()| self.check())
        });
        self.queues.iter().for_each(Queue::resume);
        self.end_capture();
        let (mock, served) = (self.mock.clone(), self.served);
        drop(self);
        outcome?;
        match (mock.violations().first(), mock.held_bytes()) {
            (None, 0) => Ok(served),
            (violation, held) => Err(format!(
                "after teardown, {held} bytes are held and the mock says {violation:?}"
            )),
        }
    }

    fn step(&mut self) -> Outcome {
        let stream = self.streams[self.random.usize(..self.streams.len())].clone();
        let queue = self.queues[self.random.usize(..self.queues.len())].clone();
        let pool = self.pools[self.random.usize(..self.pools.len())].clone();
        let buffer = self.random.usize(..self.buffers.len().max(1));
        let result = match (self.random.u32(..204), self.buffers.len()) {
            (0..72, _) | (72..164, 0) => return self.allocate(&pool, &stream),
            (72..144, _) => {
                let buffer = self.buffers.swap_remove(buffer);
                self.live.remove(&buffer.device_address().unwrap());
                match self.random.u8(..16) {
                    0 => done(|| self.cache.lock().unwrap().push(buffer)),
                    _ => buffer.free(),
                }
            }
            (144..152, _) => self.buffers[buffer].fill(&stream, 1),
            (152..158, _) => self.buffers[buffer]
                .hand_to(&stream)
                .and_then(|()| self.buffers[buffer].fill(&stream, 2)),
            (158..164, count) => match self
                .buffers
                .get_disjoint_mut([buffer, self.random.usize(..count)])
            {
                Ok([to, from]) => to.copy_from(&stream, 0, from, 0, to.size().min(from.size())),
                Err(_) => Ok(()),
            },
            (164..172, _) => done(|| queue.stall()),
            (172..182, _) => done(|| queue.advance(self.random.u64(..8))),
            (182..192, _) => done(|| queue.resume()),
            (192..195, _) => pool.trim_to(self.random.u64(..2) * self.random.u64(..64 * MIB)),
            (195..197, _) => done(|| {
                self.mock.refuse(self.random.u64(..4));
                self.is_refusing = true;
            }),
            (200, _) => self.budget.set_limit(self.random.u64(24 * MIB..96 * MIB)),
            (201, _) if self.capture.is_none() => self.begin_capture(),
            (201.., _) => done(|| self.end_capture()),
            (197, _) => self.device.set_limit(
                Space::Device,
                self.random
                    .bool()
                    .then(|| self.random.u64(24 * MIB..128 * MIB)),
            ),
            _ => done(|| self.replace_stream()),
        };
        match result {
            Err(error) if error.kind() != ErrorKind::OutOfMemory => Err(error.to_string()),
            _ => Ok(()),
        }
    }

    fn allocate(&mut self, pool: &Pool, stream: &Stream) -> Outcome {
        let size = 1 + (self.random.u64(..16 * MIB) >> self.random.u32(..18));
        let alignment = if self.random.u8(..8) == 0 {
            1 << self.random.u32(..22)
        } else {
            1
        };
        let retry = self.random.bool();
        let request = Request::new(size)
            .stream(stream)
            .alignment(alignment)
            .retry(retry)
            .long_lived(self.random.u8(..12) == 0);
        let (found, was_refusing) = (
            pool.allocate(request),
            std::mem::take(&mut self.is_refusing),
        );
        self.mock.refuse(0);
        let mut buffer = match found {
            Ok(buffer) => buffer,
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                return self.judge_refusal(pool, &error, (alignment, retry, was_refusing));
            }
            Err(error) => return Err(error.to_string()),
        };
        let start = buffer.device_address().unwrap();
        let overlaps = self
            .live
            .range(..start + size)
            .next_back()
            .is_some_and(|(_, &end)| end > start);
        if overlaps || !start.is_multiple_of(alignment.max(256)) {
            return Err(format!(
                "{} gave {size} bytes at {start:#x}, overlapping or not aligned to {alignment}",
                pool.name()
            ));
        }
        buffer
            .fill(stream, 0)
            .map_err(|error| format!("{}: {error}", pool.name()))?;
        self.live.insert(start, start + size);
        self.buffers.push(buffer);
        self.served += 1;
        Ok(())
    }

    fn judge_refusal(
        &self,
        pool: &Pool,
        error: &Error,
        (alignment, retry, was_refusing): (u64, bool, bool),
    ) -> Outcome {
        let cache = self.cache.lock().unwrap();
        let in_budget = |pool: &&Pool| pool.budget().is_some();
        let facts = Facts {
            alignment,
            retry,
            was_refusing,
            is_capturing: self.capture.is_some(),
            has_unfinished_work: self.queues.iter().any(|queue| queue.unfinished() != 0),
            is_paged: pool.name() == "paged",
            evictable: cache.len(),
            live_bytes: self.buffers.iter().chain(&*cache).map(Buffer::size).sum(),
            live_bytes_in_budget: (self.pools.iter().filter(in_budget))
                .map(|pool| pool.stats().live_bytes)
                .sum(),
        };
        // What is left at the driver after a trim is what no request could have had.
        let room = || {
            self.device.trim().ok()?;
            let limit = self.device.usage(Space::Device).limit.unwrap_or(160 * MIB);
            let budget = pool.budget().map(|budget| budget.usage());
            let in_budget = budget.and_then(|usage| Some(usage.limit? - usage.held_bytes));
            Some((limit - self.mock.held_bytes()).min(in_budget.unwrap_or(u64::MAX)))
        };
        facts
            .judge(error, room)
            .map_err(|fault| format!("{}: {fault}: {error}", pool.name()))
    }

    fn begin_capture(&mut self) -> stowage::Result<()> {
        let stream = self.device.create_stream()?;
        let (capture, queue) = (Policy::AUTO.capture(&stream)?, self.mock.queue(&stream)?);
        queue.set_capturing(true);
        self.capture = Some((capture, queue));
        Ok(())
    }

    fn end_capture(&mut self) {
        if let Some((capture, queue)) = self.capture.take() {
            queue.set_capturing(false);
            // Letting a graph go waits for every stream.
            self.queues.iter().for_each(Queue::resume);
            drop(capture);
        }
    }

    fn add_stream(&mut self) {
        let stream = self.device.create_stream().unwrap();
        self.queues.push(self.mock.queue(&stream).unwrap());
        self.streams.push(stream);
    }

    fn replace_stream(&mut self) {
        if self.streams.len() > 1 {
            self.streams
                .swap_remove(self.random.usize(1..self.streams.len()));
            self.add_stream();
        }
    }

    fn check(&mut self) -> Outcome {
        if let Some(violation) = self.mock.violations().pop() {
            return Err(violation);
        }
        let (usage, at_driver) = (self.device.usage(Space::Device), self.mock.held_bytes());
        if usage.held_bytes != at_driver || usage.limit.is_some_and(|limit| at_driver > limit) {
            return Err(format!(
                "the driver holds {at_driver}, and the device says {usage:?}"
            ));
        }
        // What is dropped during a capture stays held, and is in no span.
        if self.random.u8(..64) != 0 || self.capture.is_some() {
            return Ok(());
        }
        let counted: u64 = self.pools.iter().map(|pool| pool.stats().live_bytes).sum();
        let spanned: u64 = self
            .pools
            .iter()
            .flat_map(Pool::spans)
            .map(|span| span.size)
            .sum();
        let cache = self.cache.lock().unwrap();
        let live: u64 = self.buffers.iter().chain(&*cache).map(Buffer::size).sum();
        match (counted, spanned + usage.stored_bytes) == (live, at_driver) {
            true => Ok(()),
            false => Err(format!(
                "{live} bytes are live and {at_driver} held; the pools count {counted} and span {spanned}"
            )),
        }
    }
}

fn done(action: impl FnOnce()) -> stowage::Result<()> {
    action();
    Ok(())
}
