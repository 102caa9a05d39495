//! Random serving on streams that lag, with a model of what every buffer holds. The mock checks
//! that no work races, touches unmapped memory, or loses its memory before it has run.

use crate::rig::*;
use fastrand::Rng;
use stowage::{Admission, BlockPool, Buffer, Contents, ErrorKind, Growable, Pool, SlabBlock};
use stowage::{Request, Result, SleepableBudget, Space, Stream};
use stowage_mock::{Mock, Queue};

const PAGE: u64 = 256 * KIB;
const LIMIT: u64 = 40 * PAGE;

/// Each holds one value throughout.
enum Held {
    Growable(Growable),
    Block(SlabBlock),
    Buffer(Buffer),
}

struct World<'a> {
    rng: Rng,
    streams: [(Stream, Queue); 3],
    pools: [&'a Pool; 2],
    budget: SleepableBudget,
    blocks: BlockPool,
    admission: Admission,
    held: Vec<(Held, u8)>,
}

impl World<'_> {
    fn step(&mut self) -> Result<()> {
        let (stream, queue) = self.streams[self.rng.usize(..3)].clone();
        let (pool, value) = (self.pools[self.rng.usize(..2)], self.rng.u8(1..));
        let (size, request) = (
            self.rng.u64(1..5 * PAGE),
            Request::new(8 * PAGE).stream(&stream),
        );
        let filled =
            |mut buffer: Buffer| buffer.fill(&stream, value).map(|()| Held::Buffer(buffer));
        let new = match self.rng.u8(..20) {
            0 | 1 => Held::Growable(pool.growable(request)?),
            2 => filled(pool.allocate(request.size(size))?)?,
            3 => filled(self.admission.allocate(size / 8)?)?,
            4 => {
                let mut block = self.blocks.take(1)?.remove(0);
                self.blocks.make_mut(&mut block)?.fill(&stream, value)?;
                Held::Block(block)
            }
            5 | 6 => {
                queue.advance(self.rng.u64(..12));
                return Ok(());
            }
            7 => return pool.device().trim(),
            8 if self.rng.u8(..6) == 0 => return self.nap(),
            _ if self.held.is_empty() => return Ok(()),
            9..=12 => {
                self.held.swap_remove(self.rng.usize(..self.held.len()));
                return Ok(());
            }
            _ => return self.change(&stream, size),
        };
        self.held.push((new, value));
        Ok(())
    }

    fn change(&mut self, stream: &Stream, size: u64) -> Result<()> {
        let index = self.rng.usize(..self.held.len());
        let (held, value) = &mut self.held[index];
        let (value, choice) = (*value, self.rng.u8(..8));
        let new = match held {
            Held::Growable(cache) if choice == 0 => {
                cache.prepare(size);
                return Ok(());
            }
            Held::Growable(cache) if choice == 1 => return cache.admit(size / 2),
            Held::Growable(cache) if choice < 4 => {
                Held::Growable(cache.fork(stream, size.min(cache.size()))?)
            }
            Held::Growable(cache) => {
                let old = cache.size();
                cache.resize(size)?;
                if size > old {
                    cache
                        .fill_range(stream, old, size - old, value)
                        .inspect_err(|_| cache.resize(old).unwrap())?;
                }
                return Ok(());
            }
            Held::Block(block) if choice < 4 => Held::Block(block.clone()),
            Held::Block(block) => return self.blocks.make_mut(block).map(drop),
            Held::Buffer(buffer) if choice < 4 => {
                Held::Buffer(buffer.split_off(buffer.size() / 512 * 256)?)
            }
            Held::Buffer(buffer) => {
                return buffer
                    .hand_to(stream)
                    .and_then(|()| buffer.fill(stream, value));
            }
        };
        self.held.push((new, value));
        Ok(())
    }

    /// Lets the streams catch up, and changes the budget's state.
    fn nap(&mut self) -> Result<()> {
        self.streams.iter().for_each(|(_, queue)| queue.resume());
        self.check();
        let result = match self.budget.is_asleep() {
            true => self.budget.wake(),
            false => self.budget.sleep(Contents::Keep),
        };
        self.streams.iter().for_each(|(_, queue)| queue.stall());
        result
    }

    fn check(&self) {
        for (held, value) in &self.held {
            let buffer: &Buffer = match held {
                Held::Growable(cache) => cache,
                Held::Block(block) => block,
                Held::Buffer(buffer) => buffer,
            };
            let mut found = vec![0; buffer.size() as usize];
            match buffer.read(&self.streams[0].0, 0, &mut found) {
                Ok(()) => assert!(
                    found == vec![*value; found.len()],
                    "{buffer:?} has lost its {value}"
                ),
                Err(error) => assert!(self.budget.is_asleep(), "{error}"),
            }
        }
    }
}

#[test]
fn every_buffer_keeps_its_contents_within_the_limit() {
    let small_pages = || {
        Mock::new(0, GIB).with_info(|info| {
            let paging = info.paging.as_mut().unwrap();
            (paging.page_size, paging.preferred_page_size) = (PAGE, PAGE);
        })
    };
    for seed in 0..24 {
        let policy = ALL[seed % 4];
        each_on(small_pages, &[policy], Some(LIMIT), |rig| {
            println!("with the seed {seed}");
            let budget = rig.device.sleepable_budget("model", LIMIT).unwrap();
            let sleepable = policy.pool_in(&budget).unwrap();
            let streams = [(); 3].map(|()| rig.stream());
            let mut world = World {
                rng: Rng::with_seed(seed as u64),
                blocks: sleepable
                    .blocks(Request::new(PAGE / 2).stream(&streams[1].0), 3)
                    .unwrap(),
                admission: rig
                    .pool
                    .admit(Request::new(2 * PAGE).stream(&streams[2].0))
                    .unwrap(),
                pools: [&rig.pool, &sleepable],
                held: Vec::new(),
                streams,
                budget,
            };
            world.streams.iter().for_each(|(_, queue)| queue.stall());
            let failures: Vec<_> = (0..1200).filter_map(|_| world.step().err()).collect();
            world.streams.iter().for_each(|(_, queue)| queue.resume());
            world.check();
            assert!(
                failures.len() < 800
                    && failures
                        .iter()
                        .all(|error| error.kind() != ErrorKind::Driver)
            );
            assert!(rig.mock.peak_held_bytes() <= LIMIT);
            drop(world);
            drop(sleepable);
            // Pages are prepared in order, so after this no earlier ones are still on their way.
            rig.device.set_limit(Space::Device, None).unwrap();
            let last = rig.pool.growable(PAGE).unwrap();
            last.prepare(PAGE);
            until(|| last.backed_bytes() != 0);
            drop(last);
            until(|| rig.device.trim().is_ok() && rig.device.usage(Space::Device).held_bytes == 0);
        });
    }
}
