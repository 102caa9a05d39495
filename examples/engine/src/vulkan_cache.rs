//! One layer on Vulkan, over a cache of rows that grows in place, sleeps and wakes.

use crate::network::check_output;
use crate::vulkan_device::Gpu;
use crate::{host, vulkan};
use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use stowage::vulkan::Vulkan;
use stowage::{
    Buffer, Contents, Device, Error, ErrorKind, Growable, Policy, Request, Size, Stream,
};

const DEPTH: usize = 100;
const COLUMNS: usize = 64;
/// The rows in the cache at first, which lie in one page, and after it has grown over many.
const ROWS: [usize; 2] = [24, 4000];
const CAPACITY: u64 = 32 << 20;

struct Layer<'a> {
    gpu: &'a Gpu,
    stream: &'a Stream,
    /// The input so far, the weights and the bias, on the host.
    values: [Vec<f32>; 3],
    cache: Growable,
    parameters: [Buffer; 2],
    output: Growable,
}

pub fn run() -> Result<()> {
    let gpu = Gpu::new()?;
    // SAFETY: the device is closed before `gpu` goes.
    let device = unsafe { vulkan::adopt(&gpu) }?;
    let served = serve(&gpu, &device);
    if let Err(error) = device.close() {
        std::mem::forget(gpu);
        return Err(error.into());
    }
    served
}

fn serve(gpu: &Gpu, device: &Device) -> Result<()> {
    let vulkan: &Vulkan = device.executor().context("not a Vulkan device")?;
    (vulkan.check_paging()).map_err(|why| Error::new(ErrorKind::Unavailable, why.to_string()))?;
    let (model, stream) = (
        device.sleepable_budget("model", CAPACITY)?,
        device.create_stream()?,
    );
    let (pool, request) = (
        Policy::AUTO.pool_in(&model)?,
        Request::new(CAPACITY).stream(&stream),
    );

    let mut random = fastrand::Rng::with_seed(1);
    let mut noise =
        |count| -> Vec<f32> { (0..count).map(|_| (random.f32() - 0.5) * 0.4).collect() };
    let load = |values: &[f32]| -> Result<Buffer> {
        let mut buffer = pool.allocate(request.size(size_of_val(values) as u64))?;
        buffer.write(&stream, 0, cast_slice(values))?;
        Ok(buffer)
    };
    let (weights, bias) = (noise(DEPTH * COLUMNS), noise(COLUMNS));
    let mut layer = Layer {
        gpu,
        stream: &stream,
        cache: pool.growable(request.name("cache"))?,
        parameters: [load(&weights)?, load(&bias)?],
        output: pool.growable(request)?,
        values: [Vec::new(), weights, bias],
    };

    layer.append(&noise(ROWS[0] * DEPTH))?;
    layer.check("before growth")?;
    layer.append(&noise((ROWS[1] - ROWS[0]) * DEPTH))?;
    layer.check("after growth")?;
    model.sleep(Contents::Keep)?;
    ensure!(
        model.usage().held_bytes == 0,
        "the model holds memory in its sleep"
    );
    model.wake()?;
    layer.check("after sleep and wake")
}

impl Layer<'_> {
    /// Only the new rows are written. The old ones stay where they are.
    fn append(&mut self, rows: &[f32]) -> Result<()> {
        let end = self.cache.size();
        self.cache.resize(end + size_of_val(rows) as u64)?;
        self.cache.write(self.stream, end, cast_slice(rows))?;
        self.values[0].extend(rows);
        Ok(())
    }

    /// Runs the kernel on the whole cache, and compares its output with the host's.
    fn check(&mut self, when: &str) -> Result<()> {
        let outputs = self.values[0].len() / DEPTH * COLUMNS;
        let (mut found, mut expected) = (vec![0.0; outputs], vec![0.0; outputs]);
        // The last output must not pass for this one. Pages that are new get no fill, so the kernel
        // is the first to touch them.
        (self.output).fill_range(self.stream, 0, self.output.size(), 0x7f)?;
        self.output.resize(size_of_val(&*found) as u64)?;
        let [weights, bias] = &self.parameters;
        vulkan::launch(
            self.gpu,
            self.stream,
            [&self.cache, weights, bias, &self.output],
        )?;
        self.output
            .read(self.stream, 0, cast_slice_mut(&mut found))?;

        let [input, weights, bias] = &self.values;
        host::dense(
            [input, weights, bias],
            &mut expected,
            [DEPTH, COLUMNS, outputs],
        );
        check_output(&found, &expected).context(when.to_owned())?;
        let backed = Size(self.cache.backed_bytes());
        println!(
            "vulkan-cache: {outputs} outputs match the host's {when}; the cache holds {backed}"
        );
        Ok(())
    }
}
