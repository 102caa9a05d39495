//! Threads that serve with caches, forks, blocks, admissions, graphs and sleep, while another stalls
//! their streams. Each keeps to its share of the limit, so no request may fail.

use fastrand::Rng;
use std::collections::VecDeque;
use std::sync::RwLock;
use std::time::Duration;
use stowage::{
    BlockPool, Buffer, Contents, Growable, Policy, Pool, Request, Reservation, SlabBlock,
};
use stowage::{Result, SleepableBudget, Space, Stream};
use stowage_mock::{Mock, Queue};

const PAGE: u64 = 256 << 10;
const THREADS: u64 = 4;
/// Nothing that a thread holds needs more pages than this, with those that it only touches.
const PAGES_OF_AN_ITEM: u64 = 4;
const ITEMS: usize = 3;
const EPISODE: u64 = 400;

/// Each buffer has its item's value in its first byte.
enum Item {
    Cache(Growable),
    Blocks(Vec<SlabBlock>),
    Buffer(Buffer),
    Graph { _memory: Reservation },
}

struct Server<'a> {
    random: Rng,
    stream: Stream,
    queue: Queue,
    pool: Pool,
    blocks: BlockPool,
    budget: Option<SleepableBudget>,
    items: VecDeque<(Item, u8)>,
    /// Sleep waits for every stream, which a capture forbids.
    captures: &'a RwLock<()>,
}

impl Server<'_> {
    fn step(&mut self) -> Result<()> {
        while self.items.len() >= ITEMS {
            self.check(0)?;
            self.items.pop_front();
        }
        let (size, value) = (self.random.u64(1..=2 * PAGE), self.random.u8(1..));
        let request = Request::new(size).stream(&self.stream);
        let item = match self.random.u8(..16) {
            0..4 => {
                let mut cache = self.pool.growable(request.size(64 * PAGE))?;
                cache.resize(size)?;
                cache.write(&self.stream, 0, &[value])?;
                Item::Cache(cache)
            }
            4..6 => {
                let mut blocks = self.blocks.take(self.random.usize(1..=3))?;
                (self.blocks.make_mut(&mut blocks[0])?).write(&self.stream, 0, &[value])?;
                Item::Blocks(blocks)
            }
            6..8 => self.written(self.pool.allocate(request)?, value)?,
            8 => self.written(self.pool.admit(request)?.allocate(size)?, value)?,
            9 => self.capture(size)?,
            10 => return self.sleep_and_wake(),
            _ => return self.change_cache(size),
        };
        self.items.push_back((item, value));
        Ok(())
    }

    fn written(&self, mut buffer: Buffer, value: u8) -> Result<Item> {
        buffer.write(&self.stream, 0, &[value])?;
        Ok(Item::Buffer(buffer))
    }

    fn capture(&self, size: u64) -> Result<Item> {
        let _no_sleep = self.captures.read().unwrap();
        let capture = Policy::PAGED.capture(&self.stream)?;
        self.queue.set_capturing(true);
        // Nothing can be given back during a capture, so this one request may find no room.
        _ = capture.allocate(Request::new(size).retry(false));
        self.queue.set_capturing(false);
        let _memory = capture.finish();
        Ok(Item::Graph { _memory })
    }

    fn sleep_and_wake(&self) -> Result<()> {
        if let Some(budget) = &self.budget {
            let no_capture = self.captures.write().unwrap();
            budget.sleep(Contents::Keep)?;
            drop(no_capture);
            budget.wake()?;
        }
        Ok(())
    }

    fn change_cache(&mut self, size: u64) -> Result<()> {
        let Some((Item::Cache(cache), value)) = self.items.back_mut() else {
            return Ok(());
        };
        match self.random.u8(..5) {
            0 => {
                let fork = (
                    Item::Cache(cache.fork(&self.stream, size.min(cache.size()))?),
                    *value,
                );
                self.items.push_back(fork);
            }
            1 => cache.prepare(size),
            2 => {
                let start = self.random.u64(2 * PAGE..60 * PAGE);
                cache.release(0..cache.capacity())?;
                cache.back(start..start + PAGE)?;
                cache.fill_range(&self.stream, start, PAGE, 0)?;
            }
            3 => cache.admit(size)?,
            _ => cache.resize(size.max(cache.size()))?,
        }
        Ok(())
    }

    fn check(&self, index: usize) -> Result<()> {
        let (buffer, value): (&Buffer, _) = match &self.items[index] {
            (Item::Cache(cache), value) => (cache, value),
            (Item::Blocks(blocks), value) => (&blocks[0], value),
            (Item::Buffer(buffer), value) => (buffer, value),
            (Item::Graph { .. }, _) => return Ok(()),
        };
        // Reading waits for the stream, so most buffers are dropped with their work still queued.
        if value % 8 == 0 {
            let mut found = [0];
            buffer.read(&self.stream, 0, &mut found)?;
            assert_eq!(found, [*value], "{buffer:?}");
        }
        Ok(())
    }
}

fn episode(seed: u64) {
    let mock = Mock::new(0, 1 << 30).with_info(|info| {
        let paging = info.paging.as_mut().unwrap();
        (paging.page_size, paging.preferred_page_size) = (PAGE, PAGE);
    });
    let (device, captures) = (mock.device().unwrap(), RwLock::default());
    let limit = THREADS * ITEMS as u64 * PAGES_OF_AN_ITEM * PAGE;
    device.set_limit(Space::Device, Some(limit)).unwrap();
    device.set_retry_timeout(Duration::from_secs(30));
    let shared = Policy::PAGED.pool(&device).unwrap();
    let server = |number: u64| {
        let budget = (number % 2 == 1).then(|| device.sleepable_budget("model", limit).unwrap());
        let pool =
            (budget.as_ref()).map_or(shared.clone(), |own| Policy::PAGED.pool_in(own).unwrap());
        let stream = device.create_stream().unwrap();
        Server {
            random: Rng::with_seed(seed * THREADS + number),
            queue: mock.queue(&stream).unwrap(),
            blocks: pool
                .blocks(Request::new(PAGE / 4).stream(&stream), 2)
                .unwrap(),
            items: VecDeque::new(),
            captures: &captures,
            stream,
            pool,
            budget,
        }
    };
    let servers: Vec<_> = (0..THREADS).map(server).collect();
    let queues: Vec<_> = servers.iter().map(|one| one.queue.clone()).collect();
    std::thread::scope(|scope| {
        let serve = |mut server: Server<'_>| {
            let served = (0..EPISODE / THREADS).try_for_each(|_| server.step());
            served.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        };
        let threads: Vec<_> = (servers
            .into_iter()
            .map(|one| scope.spawn(move || serve(one))))
        .collect();
        let mut random = Rng::with_seed(seed);
        while !threads.iter().all(|thread| thread.is_finished()) {
            let queue = &queues[random.usize(..queues.len())];
            queue.stall();
            std::thread::sleep(Duration::from_micros(random.u64(..300)));
            queue.resume();
        }
    });
    assert!(mock.peak_held_bytes() <= limit);
    drop(shared);
    device.close().unwrap();
    assert_eq!(
        (mock.violations(), mock.held_bytes()),
        (vec![], 0),
        "seed {seed}"
    );
}

#[test]
fn servers_that_keep_to_their_shares_are_always_served() {
    let operations = crate::number("STOWAGE_SOAK_OPERATIONS", 300_000) / 100;
    let first = crate::number("STOWAGE_SOAK_SEED", 0);
    (first..first + operations.div_ceil(EPISODE)).for_each(episode);
}
