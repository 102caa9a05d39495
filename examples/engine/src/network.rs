//! The network and its memory, which are the same on every backend.

use anyhow::{Result, ensure};
use stowage::tensor::{DType, Scope, Tensor, TensorAllocator, TensorDesc};
use stowage::{Buffer, Metrics, Platform, Request, Source, Space, Stats, Stream, Weights};

/// A network, and how it is run.
#[derive(Clone, Copy)]
pub struct Job {
    widths: &'static [u64],
    batch: u64,
    passes: usize,
    /// Whether its weights are offloaded, under a limit of 60% of their size.
    pub offloads: bool,
}

pub const SMALL: Job = Job {
    widths: &[100, 256, 128, 64, 10],
    batch: 24,
    passes: 1,
    offloads: false,
};
/// It has 16 MiB of weights.
pub const DEEP: Job = Job {
    widths: &[512; 17],
    batch: 1,
    passes: 3,
    offloads: false,
};

/// The most kernels that a run launches.
#[cfg(feature = "vulkan")]
pub const LAUNCHES: usize = (DEEP.widths.len() - 1) * DEEP.passes;

impl Job {
    pub fn offloaded(self) -> Self {
        Self {
            offloads: true,
            ..self
        }
    }
}

/// One launch of `output = leaky_relu(input × weights + bias)`. Each is row-major `f32`, and fills
/// a buffer of its own.
pub struct Dense<'a> {
    pub input: &'a Tensor,
    /// The weights and the bias.
    pub parameters: [&'a Buffer; 2],
    pub output: &'a Tensor,
    /// The width of the input.
    pub depth: u32,
    /// The width of the output.
    pub columns: u32,
    /// The elements of the output.
    pub outputs: u32,
}

pub fn check_output(found: &[f32], expected: &[f32]) -> Result<()> {
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        ensure!(
            (found - expected).abs() < 1e-4,
            "output {index} is {found}, and {expected} on the host"
        );
    }
    Ok(())
}

pub struct Run {
    pub output: Vec<f32>,
    pub stats: Stats,
    pub metrics: Metrics,
    /// The most that the device has held.
    pub peak_held_bytes: u64,
    /// The name of the pool's policy.
    pub pool: String,
}

/// Runs a batch. `launch` queues a kernel on `stream`, and need not wait for it.
pub fn infer(
    job: Job,
    stream: &Stream,
    mut launch: impl FnMut(Dense<'_>) -> Result<()>,
) -> Result<Run> {
    let device = stream.device();
    let platform = Platform::builder().device(device.clone()).build()?;
    let tensors = TensorAllocator::new(platform.pool(device.info().ordinal)?);
    let allocate = |shape: &[u64], request: Request<'_>| {
        let desc = TensorDesc::new(shape, DType::F32, Scope::Global)?;
        tensors.allocate_with(&desc, request)
    };
    let load = |shape: &[u64], values: &[f32], request| -> Result<Tensor> {
        let mut tensor = allocate(shape, request)?;
        tensor.write(stream, values)?;
        Ok(tensor)
    };
    let activation = Request::new(0).stream(stream);
    let parameter = activation.name("parameters").long_lived(true);

    let mut random = fastrand::Rng::with_seed(1);
    let mut values = |count: u64, depth: u64| {
        let scale = 4.0 / (depth as f32).sqrt();
        Vec::from_iter((0..count).map(|_| (random.f32() - 0.5) * scale))
    };
    let (mut resident, mut builder) = (Vec::new(), Weights::builder(tensors.pool(), "parameters"));
    for shape in job.widths.windows(2) {
        let [weights, bias] = [shape[0] * shape[1], shape[1]].map(|count| values(count, shape[0]));
        if job.offloads {
            let bytes = [weights, bias].map(|own| bytemuck::cast_slice::<_, u8>(&own).to_vec());
            builder = builder.unit(bytes.map(Source::memory));
        } else {
            resident.push([
                load(shape, &weights, parameter)?,
                load(&shape[1..], &bias, parameter)?,
            ]);
        }
    }
    let offloaded = job.offloads.then(|| builder.build()).transpose()?;
    if let Some(weights) = &offloaded {
        device.set_limit(Space::Device, Some(weights.stats().bytes * 6 / 10))?;
    }

    let mut results = Vec::new();
    for _ in 0..job.passes {
        let shape = [job.batch, job.widths[0]];
        let mut input = load(&shape, &values(shape[0] * shape[1], 100), activation)?;
        for (layer, shape) in job.widths.windows(2).enumerate() {
            let output = allocate(&[job.batch, shape[1]], activation)?;
            let mut launch_with = |parameters: [&Buffer; 2]| {
                launch(Dense {
                    input: &input,
                    parameters,
                    output: &output,
                    depth: shape[0] as u32,
                    columns: shape[1] as u32,
                    outputs: (job.batch * shape[1]) as u32,
                })
            };
            if let Some(weights) = &offloaded {
                // Once this is dropped, its slot's next upload waits for the kernel.
                let unit = weights.acquire(layer, stream)?;
                launch_with([&unit[0], &unit[1]])?;
            } else {
                let [weights, bias] = resident[layer].each_ref().map(Tensor::buffer);
                launch_with([&*weights?, &*bias?])?;
            }
            // This frees the old input while its kernel may be running. Reuse is in stream order.
            input = output;
        }
        let mut output = vec![0.0; (job.batch * job.widths[job.widths.len() - 1]) as usize];
        input.read(stream, &mut output)?;
        results.extend(output);
    }
    Ok(Run {
        output: results,
        stats: tensors.pool().stats(),
        metrics: device.metrics(),
        peak_held_bytes: device.usage(Space::Device).peak_held_bytes,
        pool: tensors.pool().name().into(),
    })
}
