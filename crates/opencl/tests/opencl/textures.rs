//! Images in kernels, and the reuse of those with their own memory.

use crate::interop::engine;
use crate::{skip, with_device};
use opencl3::command_queue::CommandQueue;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::program::Program;
use stowage_core::{Device, Space};
use stowage_opencl::{OpenCl, OpenClBufferExt};
use stowage_pool::{Policy, Request};
use stowage_tensor::{DType, Scope, TensorAllocator, TensorDesc, View};

/// Set in the process that runs on Intel's runtime.
const EXPECT_SHARING: &str = "STOWAGE_TEST_EXPECT_SHARING";

fn texture(width: u64, height: u64) -> TensorDesc {
    TensorDesc::new(&[height, width, 4], DType::F32, Scope::Texture).unwrap()
}

fn shares(device: &Device) -> bool {
    let layout = texture(1, 1).image_layout(device).unwrap().unwrap();
    assert!(layout.in_buffer || std::env::var_os(EXPECT_SHARING).is_none());
    layout.in_buffer
}

#[test]
fn kernels_read_and_write_textures_through_views_or_copies() {
    const SOURCE: &str = "
        kernel void twice(read_only image2d_t from, write_only image2d_t to) {
            int2 at = (int2)(get_global_id(0), get_global_id(1));
            write_imagef(to, at, 2 * read_imagef(from, at));
        }
        kernel void add_one(global float* x) { x[get_global_id(0)] += 1; }";
    let Some((context, device)) = engine() else {
        return;
    };
    let queue = CommandQueue::create_default(&context, 0).unwrap();
    // SAFETY: the queue is valid.
    let stream = unsafe { OpenCl::adopt_stream(&device, queue.get()) }.unwrap();
    let program = Program::create_and_build_from_source(&context, SOURCE, "").unwrap();
    let [twice, add_one] = ["twice", "add_one"].map(|name| Kernel::create(&program, name).unwrap());
    let tensors = TensorAllocator::new(&Policy::BFC.pool(&device).unwrap());
    let request = Request::new(0).stream(&stream).alignment(4096);
    let allocate = |desc| tensors.allocate_with(desc, request).unwrap();
    let image = texture(64, 3);
    let flat = TensorDesc::new(image.shape(), DType::F32, Scope::Global).unwrap();
    let convert = |from: &stowage_tensor::Tensor, desc| match shares(&device) {
        true => from.view_with(desc, View::new().stream(&stream)).unwrap(),
        false => {
            let mut copy = allocate(desc);
            copy.copy_from(&stream, from).unwrap();
            copy
        }
    };

    let mut values: Vec<f32> = (0..768).map(|value| value as f32).collect();
    let (mut input, output) = (allocate(&flat), allocate(&image));
    input.write(&stream, &values).unwrap();
    let input = convert(&input, &image);
    // SAFETY: the kernel takes two images, and stays within them.
    unsafe {
        ExecuteKernel::new(&twice)
            .set_arg(&input.image().unwrap().raw())
            .set_arg(&output.image().unwrap().raw())
            .set_global_work_sizes(&[64, 3])
            .enqueue_nd_range(&queue)
            .unwrap();
    }
    drop(input);
    let output = convert(&output, &flat);
    let buffer = output.buffer().unwrap();
    let argument = buffer.sub_buffer_at(output.offset(), flat.size()).unwrap();
    // SAFETY: the kernel takes one buffer, and stays within it.
    unsafe {
        ExecuteKernel::new(&add_one)
            .set_arg(&argument.raw())
            .set_global_work_size(768)
            .enqueue_nd_range(&queue)
            .unwrap();
    }
    assert!(buffer.sub_buffer_at(256, flat.size()).is_err());
    output.read(&stream, &mut values).unwrap();
    assert!(
        (0..)
            .zip(values)
            .all(|(index, value)| value == (2 * index + 1) as f32)
    );
}

#[test]
fn idle_images_stay_within_their_bound() {
    with_device(|device| {
        let tensors = TensorAllocator::new(&Policy::BFC.pool(device).unwrap());
        tensors.set_max_idle_image_bytes(100_000);
        for width in 1..40 {
            drop(tensors.allocate(&texture(width, 64)).unwrap());
            // An image whose stream is slow to answer outstays the bound until the next look.
            device.synchronize().unwrap();
            tensors.set_max_idle_image_bytes(100_000);
            assert!(tensors.idle_image_bytes() <= 100_000);
        }
        assert_eq!(tensors.idle_image_bytes() == 0, shares(device));
        let calls = tensors.images_created();
        let last = tensors.allocate(&texture(39, 64)).unwrap();
        assert_eq!(tensors.images_created(), calls);
        assert_eq!(tensors.used_bytes(), last.footprint());
        let pool = tensors.pool().clone();
        drop((tensors, last));
        pool.trim().unwrap();
        assert_eq!(pool.held_bytes(), 0);
    });
}

#[test]
fn idle_images_go_with_a_trim_and_make_way_for_any_pool() {
    with_device(|device| {
        let [pool, rival] = [(); 2].map(|()| Policy::BFC.pool(device).unwrap());
        let tensors = TensorAllocator::new(&pool);
        let leave_idle = || {
            let both = [(256, 128), (128, 256)].map(|(x, y)| tensors.allocate(&texture(x, y)));
            drop(both.map(Result::unwrap));
            assert!(pool.held_bytes() >= 1 << 20);
        };
        leave_idle();
        if !shares(device) {
            pool.trim_to(1 << 19).unwrap();
            assert_eq!(tensors.idle_image_bytes(), 1 << 19);
        }
        pool.trim().unwrap();
        assert_eq!((pool.held_bytes(), tensors.idle_image_bytes()), (0, 0));
        device.set_limit(Space::Device, Some(4 << 20)).unwrap();
        for asked in [&pool, &rival] {
            leave_idle();
            asked.allocate(4 << 20).unwrap();
            assert_eq!(tensors.idle_image_bytes(), 0);
        }
    });
}

/// Drivers are found once in a process, so this file runs again in another.
#[test]
fn images_lie_over_buffers_on_intels_runtime() {
    if std::env::var_os(EXPECT_SHARING).is_some() {
        let suite = stowage_conformance::Suite::new(|| OpenCl::new(0));
        let report = suite.stall(OpenCl::stall).only("texture").run();
        report.assert_passed();
        assert_eq!(report.skips().next(), None);
        return;
    }
    let Some(driver) = std::env::var_os("STOWAGE_TEST_INTEL_OPENCL") else {
        return skip("STOWAGE_TEST_INTEL_OPENCL does not name Intel's runtime");
    };
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .arg("textures::")
        .env("OCL_ICD_VENDORS", driver)
        .envs([(EXPECT_SHARING, "1"), ("CI", "true")])
        .output()
        .unwrap();
    let [out, errors] = [&child.stdout, &child.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(out.contains("ok. 4 passed"), "{out}{errors}");
}
