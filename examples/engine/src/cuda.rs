//! The engine on a CUDA context of its own. This file has never run: it needs a GPU.

use crate::network::{self, Job, Run};
use anyhow::{Result, bail};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc;
use stowage::cuda::Cuda;
use stowage::cuda::cudarc_0_19::KernelArg;
use stowage::{Device, Error, ErrorKind};

pub fn run(job: Job) -> Result<Run> {
    // SAFETY: this only loads NVIDIA's library. Without it, cudarc would panic below.
    if !unsafe { nvrtc::sys::is_culib_present() } {
        bail!(Error::new(ErrorKind::Unavailable, "NVRTC is not installed"));
    }
    let context = CudaContext::new(0)?;
    let queue = context.new_stream()?;
    let module = context.load_module(nvrtc::compile_ptx(include_str!("../kernels/dense.cu"))?)?;
    let kernel = module.load_function("dense")?;

    // SAFETY: the context is declared first, so it outlives all that is made from the device.
    let device = Device::new(unsafe { Cuda::adopt(context.cu_ctx().cast()) }?)?;
    // SAFETY: the stream is retired below, and the queue outlives the device in any case.
    let stream = unsafe { Cuda::adopt_stream(&device, queue.cu_stream().cast()) }?;

    let run = network::infer(job, &stream, |layer| {
        let (input, [weights, bias]) = (layer.input.buffer()?, layer.parameters);
        let output = layer.output.buffer()?;
        let buffers = [&*input, weights, bias, &*output];
        let arguments = buffers.iter().map(|buffer| KernelArg::new(buffer));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let mut launch = queue.launch_builder(&kernel);
        for argument in &arguments {
            launch.arg(argument);
        }
        launch
            .arg(&layer.depth)
            .arg(&layer.columns)
            .arg(&layer.outputs);
        // SAFETY: the arguments are the kernel's, it stays within their shapes, and this is their stream.
        unsafe { launch.launch(LaunchConfig::for_num_elems(layer.outputs)) }?;
        Ok(())
    });
    stream.retire()?;
    run
}
