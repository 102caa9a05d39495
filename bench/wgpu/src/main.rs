//! Replays the recorded traces as wgpu buffers, from a pool and from `create_buffer`.

use anyhow::{Context, Result, ensure};
use std::time::Instant;
use stowage_core::Device;
use stowage_pool::{Policy, Pool, PoolBuilder, Request};
use stowage_trace::{Event, Trace};
use stowage_wgpu::{Wgpu, WgpuPool};
use wgpu::MemoryHints;

/// The hints that each device is opened with, and where its buffers come from.
const SIDES: [(&str, MemoryHints, Source); 5] = [
    ("Stowage", MemoryHints::MemoryUsage, Source::Pool(None)),
    (
        "with max_idle",
        MemoryHints::MemoryUsage,
        Source::Pool(Some(WGPU_BLOCK)),
    ),
    (
        "with default hint",
        MemoryHints::Performance,
        Source::Pool(None),
    ),
    ("wgpu", MemoryHints::MemoryUsage, Source::Wgpu),
    ("with default hint", MemoryHints::Performance, Source::Wgpu),
];
/// The largest block that wgpu shares between buffers, with `MemoryHints::MemoryUsage`.
const WGPU_BLOCK: u64 = 64 << 20;
/// The sides take turns for this many passes, and each one's fastest counts.
const PASSES: usize = 9;

#[derive(Clone, Copy)]
enum Source {
    Wgpu,
    /// With its `max_idle`.
    Pool(Option<u64>),
}

/// A device of its own, and the pool if its buffers come from one.
struct Side {
    gpu: wgpu::Device,
    pool: Option<WgpuPool>,
    _queue: wgpu::Queue,
}

fn main() -> Result<()> {
    let folder = std::env::args().nth(1).unwrap_or("traces".into());
    let traces = stowage_bench::recorded_traces(folder)?;
    let mut options = wgpu::InstanceDescriptor::new_without_display_handle();
    options.flags = wgpu::InstanceFlags::empty();
    let adapter =
        pollster::block_on(wgpu::Instance::new(options).request_adapter(&Default::default()));
    let adapter = match adapter {
        Ok(adapter) => adapter,
        Err(error) => {
            ensure!(std::env::var("CI").as_deref() != Ok("true"), "{error}");
            println!("wgpu: skipped: {error}");
            return Ok(());
        }
    };
    let info = adapter.get_info();
    println!("{} ({})", info.name, info.driver_info);
    println!("Nanoseconds to make and drop a buffer, and peak bytes held over peak bytes live");
    print!("{:<18}", "trace");
    SIDES.iter().for_each(|(name, ..)| print!("{name:>24}"));
    println!();
    for (name, trace) in &traces {
        let open = |(_, hints, source): &(_, _, _)| Side::open(&adapter, hints, *source);
        let sides = SIDES.iter().map(open).collect::<Result<Vec<_>>>()?;
        let held = sides.iter().map(|side| side.held_over_live(trace));
        let (held, mut times) = (
            held.collect::<Result<Vec<_>>>()?,
            [f64::INFINITY; SIDES.len()],
        );
        for _ in 0..PASSES {
            for (side, time) in sides.iter().zip(&mut times) {
                *time = time.min(side.nanoseconds_per_buffer(trace)?);
            }
        }
        print!("{name:<18}");
        for (time, held) in times.iter().zip(held) {
            print!("{time:>10.0} ({:.2}x){held:>6.3}", time / times[0]);
        }
        println!();
    }
    Ok(())
}

impl Side {
    fn open(adapter: &wgpu::Adapter, hints: &MemoryHints, source: Source) -> Result<Self> {
        let (gpu, _queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
            required_limits: adapter.limits(),
            memory_hints: hints.clone(),
            ..Default::default()
        }))?;
        let pool = match source {
            Source::Wgpu => None,
            Source::Pool(max_idle) => {
                let options = Pool::builder(&Device::new(Wgpu::new(&gpu)?)?);
                let options = max_idle.into_iter().fold(options, PoolBuilder::max_idle);
                Some(WgpuPool::new(&options.build(Policy::AUTO)?)?)
            }
        };
        Ok(Self { gpu, pool, _queue })
    }

    /// Calls `made` with the live bytes after each allocation. No buffer is used.
    fn replay(&self, trace: &Trace, mut made: impl FnMut(u64) -> Result<()>) -> Result<()> {
        let (mut slots, mut live) = (vec![None::<wgpu::Buffer>; trace.slot_count()], 0);
        for event in trace.events() {
            match *event {
                Event::Alloc { slot, size, .. } if size != 0 => {
                    let desc = wgpu::BufferDescriptor {
                        label: None,
                        size: size.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT),
                        usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
                        mapped_at_creation: false,
                    };
                    slots[slot as usize] = Some(match &self.pool {
                        // `create_buffer` zeroes at the first use, and these buffers have none.
                        Some(pool) => pool.allocate_unzeroed(&desc, Request::new(0))?,
                        None => self.gpu.create_buffer(&desc),
                    });
                    live += desc.size;
                    made(live)?;
                }
                Event::Free { slot, .. } => {
                    live -= slots[slot as usize]
                        .take()
                        .map_or(0, |buffer| buffer.size());
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn nanoseconds_per_buffer(&self, trace: &Trace) -> Result<f64> {
        let (start, mut buffers) = (Instant::now(), 0.0);
        self.replay(trace, |_| {
            buffers += 1.0;
            Ok(())
        })?;
        Ok(start.elapsed().as_nanos() as f64 / buffers)
    }

    /// The blocks that wgpu holds for itself count on every side.
    fn held_over_live(&self, trace: &Trace) -> Result<f64> {
        let (mut peak_held, mut peak_live) = (0, 0);
        self.replay(trace, |live| {
            let report = self.gpu.generate_allocator_report();
            let by_wgpu = report
                .context("wgpu does not report its memory")?
                .total_reserved_bytes;
            let by_pool = self
                .pool
                .as_ref()
                .map_or(0, |pool| pool.pool().held_bytes());
            (peak_held, peak_live) = (peak_held.max(by_wgpu + by_pool), peak_live.max(live));
            Ok(())
        })?;
        Ok(peak_held as f64 / peak_live as f64)
    }
}
