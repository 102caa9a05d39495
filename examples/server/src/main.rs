//! Serves two models under a limit that holds only one, in one process or in one each, or one model
//! under a limit that holds only part of it. The README says how to run it.

mod gpt2;
mod offloaded;

use anyhow::{Context, Result, bail, ensure};
use gpt2::{CACHE_BYTES_PER_TOKEN, Gpt2, MAX_TOKENS, VOCABULARY};
use safetensors::{Dtype, SafeTensors};
use std::collections::{HashMap, VecDeque};
use stowage::{Awake, Backend, Platform, Size, SleepableBudget, Space};
use stowage::{Contents, Device, ErrorKind, Growable, Host, Policy, Pool, Request, SharedBuffer};

/// One model's weights are 336 MiB, which leaves room for about 170 tokens of cache.
const LIMIT: u64 = 344 << 20;
/// The tokens that each of a model's requests gains before the other model has a turn.
const TURN: usize = 8;

struct Job {
    line: usize,
    tokens: Vec<usize>,
    final_length: usize,
}

struct Model {
    weights: Vec<(String, SharedBuffer)>,
    waiting: VecDeque<Job>,
    running: Vec<(Job, Growable)>,
    pool: Pool,
    budget: SleepableBudget,
}

impl Model {
    /// Loads the weights, and leaves the model asleep.
    fn load(device: &Device, name: &str, path: &str) -> Result<Self> {
        let budget = device.sleepable_budget(name, LIMIT)?;
        let (pool, stream) = (Policy::PAGED.pool_in(&budget)?, device.default_stream()?);
        let file = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
        let mut weights = Vec::new();
        for (name, tensor) in SafeTensors::deserialize(&file)?.tensors() {
            ensure!(
                tensor.dtype() == Dtype::F32,
                "{name} does not hold 32-bit floats"
            );
            let request = Request::new(tensor.data().len() as u64).name("weights");
            let mut buffer = pool.allocate(request.long_lived(true))?;
            buffer.write(&stream, 0, tensor.data())?;
            weights.push((name, buffer.share()));
        }
        budget.sleep(Contents::Keep)?;
        Ok(Self {
            weights,
            waiting: VecDeque::new(),
            running: Vec::new(),
            pool,
            budget,
        })
    }

    fn has_work(&self) -> bool {
        !(self.waiting.is_empty() && self.running.is_empty())
    }

    /// Starts the waiting requests for which there is room to finish.
    fn admit(&mut self) -> Result<()> {
        while let Some(job) = self.waiting.front() {
            let request = Request::new(cache_bytes(MAX_TOKENS))
                .name("cache")
                .retry(false);
            let mut cache = self.pool.growable(request)?;
            match cache.admit(cache_bytes(job.final_length)) {
                Err(full) if full.kind() == ErrorKind::OutOfMemory && !self.running.is_empty() => {
                    break;
                }
                admitted => admitted.with_context(|| format!("line {} is too long", job.line))?,
            }
            self.running
                .extend(self.waiting.pop_front().map(|job| (job, cache)));
        }
        Ok(())
    }

    /// Gives each running request one more token, and prints those that are complete.
    fn step(&mut self, awake: &Awake<'_>) -> Result<()> {
        let mut model = Gpt2(HashMap::new());
        for (name, buffer) in &self.weights {
            model
                .0
                .insert(name, bytemuck::cast_slice(buffer.as_slice_while(awake)?));
        }
        for (job, cache) in &mut self.running {
            let cached = cache.size() as usize / CACHE_BYTES_PER_TOKEN;
            cache.resize(cache_bytes(job.tokens.len()))?;
            let cache = bytemuck::cast_slice_mut(cache.as_mut_slice_while(awake)?);
            job.tokens
                .push(gpt2::next_token(&model, &job.tokens[cached..], cache)?);
        }
        for (job, _) in self
            .running
            .extract_if(.., |(job, _)| job.tokens.len() == job.final_length)
        {
            println!("{} {:?}", job.line, job.tokens);
        }
        Ok(())
    }
}

fn cache_bytes(tokens: usize) -> u64 {
    (tokens * CACHE_BYTES_PER_TOKEN) as u64
}

/// Reads a model's number, how many tokens are wanted, and the prompt's tokens.
fn parse(line: usize, text: &str) -> Result<(usize, Job)> {
    let numbers = (text.split_whitespace().map(str::parse)).collect::<Result<Vec<usize>, _>>()?;
    let [model @ 0..2, wanted @ 1..MAX_TOKENS, ref tokens @ ..] = numbers[..] else {
        bail!("it must start with the model, 0 or 1, and the number of tokens wanted");
    };
    let (final_length, tokens) = (tokens.len() + wanted, tokens.to_vec());
    ensure!(
        (wanted + 1..=MAX_TOKENS).contains(&final_length),
        "it needs a prompt, and at most {MAX_TOKENS} tokens in all"
    );
    ensure!(
        tokens.iter().all(|&token| token < VOCABULARY),
        "a token is not below {VOCABULARY}"
    );
    Ok((
        model,
        Job {
            line,
            tokens,
            final_length,
        },
    ))
}

fn main() -> Result<()> {
    let paths: Vec<_> = std::env::args().skip(1).collect();
    match &paths[..] {
        [path] => serve_in_a_group(path),
        [option, path] if option == "--offload" => serve_offloaded(path),
        [first, second] => serve_both(first, second),
        _ => bail!("give one or two safetensors files of distilgpt2, and requests as input"),
    }
}

/// Serves each request as it comes, and stays awake until another process needs the memory.
fn serve_in_a_group(path: &str) -> Result<()> {
    // The group and its limit come from STOWAGE_CONF, or from `stowage run`. A neighbour may have a
    // request to finish, and then its weights to copy.
    let builder = Platform::builder().settings("retry_timeout=60s");
    let platform = builder.backend(Backend::Host).build()?;
    let device = platform.device(0)?;
    let mut model = Model::load(device, "model", path)?;
    let (budget, sleeper) = (model.budget.clone(), model.budget.clone());
    let _evictor = device.add_evictor(0, move |pressure| {
        // A request that names a budget is this model's own.
        pressure.budget.is_none() && !sleeper.is_asleep() && sleeper.sleep(Contents::Keep).is_ok()
    });
    let mut wakes = 0;
    for (text, line) in std::io::stdin().lines().zip(1..) {
        let (_, job) = parse(line, &text?).with_context(|| format!("line {line} is wrong"))?;
        model.waiting.push_back(job);
        wakes += u32::from(budget.is_asleep());
        let awake = budget.wake_and_stay()?;
        while model.has_work() {
            model.admit()?;
            model.step(&awake)?;
        }
    }
    println!("{wakes} wakes");
    Ok(())
}

/// Serves each request as it comes. Its cache takes room from the weights, which come back after it.
fn serve_offloaded(path: &str) -> Result<()> {
    let device = Device::new(Host::new(0))?;
    let pool = Policy::AUTO.pool(&device)?;
    let model = offloaded::Model::open(&pool, path)?;
    let bytes = device.metrics().offloaded_bytes;
    device.set_limit(Space::Device, Some(bytes * 6 / 10))?;
    for (text, line) in std::io::stdin().lines().zip(1..) {
        let (_, mut job) = parse(line, &text?).with_context(|| format!("line {line} is wrong"))?;
        let mut cache = pool.growable(Request::new(cache_bytes(MAX_TOKENS)).name("cache"))?;
        while job.tokens.len() < job.final_length {
            let cached = cache.size() as usize / CACHE_BYTES_PER_TOKEN;
            cache.resize(cache_bytes(job.tokens.len()))?;
            let cache = bytemuck::cast_slice_mut(cache.as_mut_slice()?);
            job.tokens
                .push(gpt2::next_token(&model, &job.tokens[cached..], cache)?);
        }
        println!("{line} {:?}", job.tokens);
    }
    let [bytes, peak, uploaded] = [
        bytes,
        device.usage(Space::Device).peak_held_bytes,
        device.metrics().uploaded_bytes,
    ]
    .map(Size);
    eprintln!("{bytes} of weights, at most {peak} held, and {uploaded} uploaded");
    Ok(())
}

fn serve_both(first: &str, second: &str) -> Result<()> {
    let device = Device::new(Host::new(0))?;
    device.set_limit(Space::Device, Some(LIMIT))?;
    let mut models = [
        Model::load(&device, "first", first)?,
        Model::load(&device, "second", second)?,
    ];
    for (text, line) in std::io::read_to_string(std::io::stdin())?.lines().zip(1..) {
        if !text.trim().is_empty() {
            let (model, job) =
                parse(line, text).with_context(|| format!("line {line} is wrong"))?;
            models[model].waiting.push_back(job);
        }
    }
    let mut wakes = 0;
    while models.iter().any(Model::has_work) {
        for model in models.iter_mut().filter(|model| model.has_work()) {
            let budget = model.budget.clone();
            let awake = budget.wake_and_stay()?;
            wakes += 1;
            for _ in 0..TURN {
                model.admit()?;
                model.step(&awake)?;
            }
            drop(awake);
            budget.sleep(Contents::Keep)?;
        }
    }
    let peak = Size(device.usage(Space::Device).peak_held_bytes);
    eprintln!(
        "{wakes} wakes, and at most {peak} held under a limit of {}",
        Size(LIMIT)
    );
    Ok(())
}
