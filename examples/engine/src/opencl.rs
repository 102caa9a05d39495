//! The engine on an OpenCL context of its own.

use crate::network::{self, Job, Run};
use anyhow::{Context as _, Result, anyhow};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::program::Program;
use stowage::Device;
use stowage::opencl::{OpenCl, OpenClBufferExt};

pub fn run(job: Job) -> Result<Run> {
    let id = *get_all_devices(CL_DEVICE_TYPE_ALL)?
        .first()
        .context("no OpenCL device")?;
    let context = Context::from_device(&id.into())?;
    let queue = CommandQueue::create_default(&context, 0)?;
    let source = include_str!("../kernels/dense.cl");
    let program =
        Program::create_and_build_from_source(&context, source, "").map_err(|log| anyhow!(log))?;
    let kernel = Kernel::create(&program, "dense")?;

    // SAFETY: the handles are valid, and Stowage retains them.
    let device = Device::new(unsafe { OpenCl::adopt(context.get(), id) }?)?;
    // SAFETY: as above.
    let stream = unsafe { OpenCl::adopt_stream(&device, queue.get()) }?;

    network::infer(job, &stream, |layer| {
        let (input, [weights, bias]) = (layer.input.buffer()?, layer.parameters);
        let output = layer.output.buffer()?;
        let buffers = [&*input, weights, bias, &*output];
        let arguments = buffers.iter().map(|buffer| buffer.sub_buffer());
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        // SAFETY: the arguments are the kernel's, it stays within their shapes, and this is their stream.
        unsafe {
            let mut launch = ExecuteKernel::new(&kernel);
            for argument in &arguments {
                launch.set_arg(&argument.raw());
            }
            launch
                .set_arg(&layer.depth)
                .set_arg(&layer.columns)
                .set_global_work_size(layer.outputs as usize)
                .enqueue_nd_range(&queue)?;
        }
        Ok(())
    })
}
