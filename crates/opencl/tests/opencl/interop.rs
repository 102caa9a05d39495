//! An engine with its own context, queue and kernel.

use crate::{open, with_device};
use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::program::Program;
use stowage_core::{Buffer, Device, ErrorKind};
use stowage_opencl::{OpenCl, OpenClBufferExt, OpenClStreamExt};
use stowage_pool::{Policy, Request};

pub fn engine() -> Option<(Context, Device)> {
    let id = open()?.raw_device();
    let context = Context::from_device(&id.into()).unwrap();
    // SAFETY: both handles are valid.
    let executor = unsafe { OpenCl::adopt(context.get(), id) }.unwrap();
    Some((context, Device::new(executor).unwrap()))
}

#[test]
fn a_kernel_on_an_adopted_queue_sees_only_its_buffer() {
    let Some((context, device)) = engine() else {
        return;
    };
    let queue = CommandQueue::create_default(&context, 0).unwrap();
    // SAFETY: the queue is valid.
    let stream = unsafe { OpenCl::adopt_stream(&device, queue.get()) }.unwrap();
    assert_eq!(stream.raw_queue().unwrap(), queue.get());
    let pool = Policy::BFC.pool(&device).unwrap();
    let mut buffers = [(); 3].map(|()| pool.allocate(Request::new(256).stream(&stream)).unwrap());
    for buffer in &mut buffers {
        buffer.fill(&stream, 20).unwrap();
    }
    assert_ne!(buffers[1].offset(), 0);

    let source = "kernel void twice(global uchar* x) { x[get_global_id(0)] *= 2; }";
    let program = Program::create_and_build_from_source(&context, source, "").unwrap();
    let kernel = Kernel::create(&program, "twice").unwrap();
    let argument = buffers[1].sub_buffer().unwrap();
    // SAFETY: the kernel takes one buffer, and touches 256 bytes of it.
    unsafe {
        ExecuteKernel::new(&kernel)
            .set_arg(&argument.raw())
            .set_global_work_size(256)
            .enqueue_nd_range(&queue)
            .unwrap();
    }
    drop(argument);
    for (buffer, value) in buffers.iter().zip([20, 40, 20]) {
        let mut bytes = [0; 256];
        buffer.read(&stream, 0, &mut bytes).unwrap();
        assert_eq!(bytes, [value; 256]);
    }

    stream.retire().unwrap();
    assert_eq!(
        stream.raw_queue().unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    drop((buffers, pool, stream, device));
    queue.finish().unwrap();
    assert!(queue.reference_count().unwrap() >= 1);
}

#[test]
fn an_adopted_context_is_left_with_its_owners_reference() {
    let Some((context, device)) = engine() else {
        return;
    };
    assert!(context.reference_count().unwrap() > 1);
    drop(device);
    assert_eq!(context.reference_count().unwrap(), 1);
}

#[test]
fn queues_that_cannot_be_streams_are_refused() {
    let Some((context, device)) = engine() else {
        return;
    };
    let refusal = |queue| {
        // SAFETY: each queue is null or valid.
        let error = unsafe { OpenCl::adopt_stream(&device, queue) }.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        error.to_string()
    };
    assert!(refusal(std::ptr::null_mut()).contains("null"));
    let other = Context::from_device(&context.default_device().into()).unwrap();
    let foreign = CommandQueue::create_default(&other, 0).unwrap();
    assert!(refusal(foreign.get()).contains("another context"));
    // Not every driver has such queues.
    if let Ok(queue) =
        CommandQueue::create_default(&context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
    {
        assert!(refusal(queue.get()).contains("out of order"));
    }
}

#[test]
fn an_empty_buffer_is_a_null_argument() {
    assert!(Buffer::empty().sub_buffer().unwrap().raw().is_null());
}

#[test]
fn a_copy_within_one_aligned_unit_moves_only_its_bytes() {
    use stowage_core::Transfers;
    with_device(|device| {
        let stream = device.default_stream().unwrap();
        let mut buffer = Policy::DIRECT.pool(device).unwrap().allocate(200).unwrap();
        let mut expected: Vec<u8> = (0..200).collect();
        buffer.write(&stream, 0, &expected).unwrap();
        let (memory, queue) = (
            buffer.memory::<OpenCl>().unwrap(),
            stream.native::<OpenCl>().unwrap(),
        );
        let executor = device.executor::<OpenCl>().unwrap();
        // SAFETY: both ranges are in the buffer and apart, and this is its own stream.
        unsafe { executor.copy(&queue, (memory, 3), (memory, 101), 50) }.unwrap();
        expected.copy_within(101..151, 3);
        let mut bytes = [0; 200];
        buffer.read(&stream, 0, &mut bytes).unwrap();
        assert_eq!(bytes[..], expected);
    });
}
