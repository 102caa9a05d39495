//! A process that joins a group, and then obeys a command on each line of its input.
//!
//! It replies with a number or an error. Between commands its only thread is blocked.

use crate::{MIB, churn};
use anyhow::{Context, Result, bail, ensure};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use stowage::cuda::CudaStreamExt;
use stowage::{
    Backend, Buffer, Contents, Evictor, Platform, Pool, Request, SleepableBudget, Source, Space,
    Weights,
};
use stowage_cuda_stand_in::StandIn;

struct Member {
    platform: Platform,
    pool: Pool,
    buffers: Arc<Mutex<Vec<Buffer>>>,
    evictors: Vec<Evictor>,
    sleeper: Option<SleepableBudget>,
    weights: Option<Weights>,
    stand_in: Option<StandIn>,
}

/// `device` is such as `host:0`, where `cuda` is the stand-in, and `gpu` the machine's own CUDA driver.
pub fn run(device: &str, settings: &str) {
    let mut member = match Member::join(device, settings) {
        Ok(member) => member,
        Err(error) => return reply(Err(error)),
    };
    reply(Ok(0));
    for line in std::io::stdin().lines().map_while(Result::ok) {
        reply(member.obey(&line));
    }
}

fn reply(result: Result<u64>) {
    match result {
        Ok(number) => println!("{number}"),
        Err(error) => match error.downcast_ref::<stowage::Error>() {
            Some(error) => println!("{}", format!("{error:?}").replace('\n', " ")),
            None => println!("{error:#}"),
        },
    }
}

impl Member {
    fn join(device: &str, settings: &str) -> Result<Self> {
        let (backend, ordinal) = device.split_once(':').context("no ordinal")?;
        let stand_in = (backend == "cuda").then(StandIn::load);
        let backend = if backend == "gpu" {
            Backend::Cuda
        } else {
            backend.parse()?
        };
        let ordinal = ordinal.parse()?;
        let builder = Platform::builder().ignore_environment();
        let builder = builder.device(backend.open(ordinal)?);
        let platform = builder.settings(settings).build()?;
        Ok(Self {
            pool: platform.pool(ordinal)?.clone(),
            platform,
            buffers: Arc::default(),
            evictors: Vec::new(),
            sleeper: None,
            weights: None,
            stand_in,
        })
    }

    /// Sizes are in MiB. A command with nothing else to say gives the microseconds that it took.
    fn obey(&mut self, line: &str) -> Result<u64> {
        let (device, start) = (self.pool.device().clone(), Instant::now());
        let words: Vec<_> = line.split(' ').collect();
        let number = |word: &str| word.parse::<u64>();
        match words[..] {
            ["take", size, ref options @ ..] => {
                let mut request = Request::new(number(size)? * MIB);
                for &option in options {
                    request = match (option, number(option)) {
                        (_, Ok(millis)) => request.timeout(Duration::from_millis(millis)),
                        ("once", _) => request.retry(false),
                        ("as-engine", _) => request.wait_for_threads(false),
                        (name, _) => request.name(name),
                    };
                }
                let buffer = self.pool.allocate(request)?;
                self.buffers.lock().unwrap().push(buffer);
            }
            ["touch"] => {
                let stream = device.default_stream()?;
                (self.buffers.lock().unwrap().iter_mut()).try_for_each(|it| it.fill(&stream, 7))?;
            }
            ["grow-and-drop", size] => {
                let size = number(size)? * MIB;
                self.pool.growable(Request::new(size))?.resize(size)?;
            }
            ["stall", state] => {
                let stream = device.default_stream()?.cuda_stream()?;
                let stand_in = self.stand_in.as_ref().context("no stand-in")?;
                stand_in.stall(stream, state == "on");
            }
            ["offload", layers] => {
                let layers =
                    (0..layers.parse()?).map(|value| [Source::memory(vec![value; 4 << 20])]);
                let builder = Weights::builder(&self.pool, "weights");
                self.weights = Some(layers.fold(builder, |all, layer| all.unit(layer)).build()?);
            }
            ["pass"] => {
                let (weights, stream) = (
                    self.weights.as_ref().context("no weights")?,
                    device.default_stream()?,
                );
                for layer in 0..weights.units() {
                    let mut byte = [0];
                    weights.acquire(layer, &stream)?[0].read(&stream, 0, &mut byte)?;
                    ensure!(
                        byte == [layer as u8],
                        "layer {layer} has the bytes of another"
                    );
                }
            }
            ["free"] => self.buffers.lock().unwrap().clear(),
            ["trim"] => device.trim()?,
            ["held"] => return Ok(device.usage(Space::Device).held_bytes / MIB),
            ["buffers"] => return Ok(self.buffers.lock().unwrap().len() as u64),
            ["limit", size] => device.set_limit(Space::Device, Some(number(size)? * MIB))?,
            ["charge", size] => std::mem::forget(device.charge(number(size)? * MIB)?),
            ["evict"] => {
                let buffers = self.buffers.clone();
                let evict = move |_: &_| buffers.lock().unwrap().pop().is_some();
                self.evictors.push(device.add_evictor(0, evict));
            }
            ["evict", "in-vain"] => self.evictors.push(device.add_evictor(-1, |_| true)),
            ["evict", "by-panic"] => {
                let evict = |_: &_| std::panic::resume_unwind(Box::new(()));
                self.evictors.push(device.add_evictor(-1, evict));
            }
            ["evict", "by-sleep"] => {
                let ordinal = device.info().ordinal;
                let (budget, pool) = self.platform.sleepable_budget(ordinal, "model", 1 << 40)?;
                (self.sleeper, self.pool) = (Some(budget.clone()), pool);
                let sleep = move |need: &stowage::Pressure| {
                    need.budget.is_none()
                        && !budget.is_asleep()
                        && budget.sleep(Contents::Keep).is_ok()
                };
                self.evictors.push(device.add_evictor(0, sleep));
            }
            ["wake"] => self.sleeper.as_ref().context("no budget")?.wake()?,
            ["refuse", times] => {
                let stand_in = self.stand_in.as_ref().context("no stand-in")?;
                stand_in.fail("cuMemAlloc_v2", 2, 0, times.parse()?);
            }
            // The child takes over the input. The parent waits to be killed.
            // SAFETY: no other thread holds a lock but Stowage's, which is made for forks.
            ["fork"] if unsafe { libc::fork() } != 0 => loop {
                std::thread::park();
            },
            ["fork"] => {}
            ["churn", board, seat] => return churn::work(&self.pool, board, number(seat)?),
            ["charged"] => {
                let groups = stowage_group::survey()?;
                return Ok(groups.iter().map(|group| group.charged_bytes()).sum());
            }
            _ => bail!("there is no command {line:?}"),
        }
        Ok(start.elapsed().as_micros() as u64)
    }
}
