//! The calls that need a driver, and the rest of what a backend implements. They only have to compile.
#![allow(dead_code, reason = "none of this is called")]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::time::Duration;
use stowage::*;

type Raw = *mut c_void;

fn _cuda(buffer: &Buffer, stream: &Stream) {
    use stowage::cuda::*;
    let _: (Result<u32>, Result<Cuda>) = (Cuda::count(), Cuda::new(0));
    let _: unsafe fn(Raw) -> Result<Cuda> = Cuda::adopt;
    let _: unsafe fn(&Device, Raw) -> Result<Stream> = Cuda::adopt_stream;
    let _: unsafe fn(&Cuda, Raw) -> Result<Option<u64>> = Cuda::stream_id;
    let _: fn(&Cuda) -> Raw = Cuda::raw_context;
    let _: fn(&Cuda, &CudaStream) -> Result<Stall> = Cuda::stall;
    let _: fn(&Cuda, &CudaStream) -> Result<CudaFence> = Cuda::record_fence;
    let _: Option<&CudaMemory> = buffer.memory::<Cuda>();
    let _: (Result<u64>, Result<Raw>) = (buffer.cuda_pointer(), stream.cuda_stream());
    let _: Result<cudarc_0_19::KernelArg<'_>> = cudarc_0_19::KernelArg::new(buffer);
}

fn _opencl(buffer: &Buffer, stream: &Stream) -> Result<Raw> {
    use stowage::opencl::*;
    let _: (Result<u32>, Result<OpenCl>) = (OpenCl::count(), OpenCl::new(0));
    let _: unsafe fn(Raw, Raw) -> Result<OpenCl> = OpenCl::adopt;
    let _: unsafe fn(&Device, Raw) -> Result<Stream> = OpenCl::adopt_stream;
    let _: [fn(&OpenCl) -> Raw; 2] = [OpenCl::raw_context, OpenCl::raw_device];
    let _: fn(&OpenCl, &OpenClStream) -> Result<Stall> = OpenCl::stall;
    let _: fn(&OpenCl, &OpenClStream) -> Result<OpenClFence> = OpenCl::record_fence;
    let _: Option<Raw> = buffer.memory::<OpenCl>().map(OpenClMemory::raw);
    let _: (SubBuffer<'_>, Raw) = (buffer.sub_buffer()?, buffer.sub_buffer_at(0, 1)?.raw());
    stream.raw_queue()
}

fn _vulkan(buffer: &Buffer, stream: &Stream, vulkan: &vulkan::Vulkan) -> Result<Raw> {
    use stowage::vulkan::*;
    let _: (Result<u32>, Result<Vulkan>) = (Vulkan::count(), Vulkan::new(0));
    let builder = Vulkan::builder()
        .validation(&Validation::new())
        .force_staging(true);
    let _: Vulkan = builder
        .optimal_tiling(true)
        .device_addresses(true)
        .build(0)?;
    let _: fn(&Validation) -> Vec<String> = Validation::take_messages;
    let _: unsafe fn(Raw, Raw, Raw, u32, Raw) -> Result<Vulkan> = Vulkan::adopt;
    let _: unsafe fn(VulkanBuilder, Raw, Raw, Raw, u32, Raw) -> Result<Vulkan> =
        VulkanBuilder::adopt;
    let _: unsafe fn(&Device, Raw) -> Result<Stream> = Vulkan::adopt_stream;
    let _: unsafe fn(&Device, u64) -> Result<(Stream, Timeline)> = Vulkan::adopt_timeline;
    let _: fn(&Timeline, u64) = Timeline::announce;
    let _: unsafe fn(&Vulkan, Raw) = Vulkan::record_barrier;
    let _: [Raw; 3] = [
        vulkan.raw_instance(),
        vulkan.raw_physical_device(),
        vulkan.raw_device(),
    ];
    let _: (u32, u64, u64) = (
        vulkan.queue_family(),
        vulkan.driver_bytes(),
        vulkan.staging_bytes(),
    );
    let _: fn(&Vulkan, &VulkanStream) -> Result<Stall> = Vulkan::stall;
    let _: fn(&Vulkan, &VulkanStream) -> Result<VulkanFence> = Vulkan::record_fence;
    let memory: &VulkanMemory = buffer.memory::<Vulkan>().unwrap();
    let _: (u64, u64, u32) = (
        memory.raw_buffer(),
        memory.raw_memory(),
        memory.memory_type(),
    );
    let binding: Binding<'_> = buffer.binding()?;
    let _: ([u64; 3], Option<u64>) = (
        [binding.raw_buffer(), binding.offset(), binding.range()],
        binding.device_address(),
    );
    let _ = (
        ash_0_38::instance(vulkan).handle(),
        ash_0_38::device(vulkan).handle(),
    );
    let _ = (
        ash_0_38::physical_device(vulkan),
        ash_0_38::descriptor(binding).range,
    );
    stream.with_queue(|queue| queue)
}

fn _executor<E: Executor>(executor: &E, memory: &E::Memory, stream: &E::Stream, fence: &E::Fence) {
    let _: (Result<()>, Result<bool>) = (
        executor.order_after(stream, fence),
        executor.is_capturing(stream),
    );
    let _: (u64, Option<u64>) = (
        executor.round_size(1, Space::Device),
        executor.free_memory(),
    );
    let _: (Option<u64>, Option<NonNull<u8>>) = (
        executor.device_address(memory),
        executor.host_address(memory),
    );
    let _: Option<&dyn Textures<E>> = executor.textures();
    let _: Option<&dyn VirtualMemory<E>> = executor.virtual_memory();
    let _: unsafe fn(&Device, E::Stream) -> Result<Stream> = Device::adopt_stream::<E>;
    let info = executor.info();
    let _: (String, u32, String) = (info.platform, info.ordinal, info.name);
    let _: [u64; 3] = [info.total_memory, info.largest_allocation, info.alignment];
    let paging = info.paging.unwrap_or(Paging::new(4096, Duration::ZERO));
    let _: (u64, u64, Duration) = (
        paging.page_size,
        paging.preferred_page_size,
        paging.call_cost,
    );
}

fn _images(device: &Device, image: &Image) -> Result<()> {
    let desc = ImageDesc::new(1, 1, TexelFormat::RgbaF16);
    let _: (u64, u64, Option<[u64; 2]>) = (
        desc.row_bytes(),
        desc.format.bytes(),
        device.max_texture_extent(),
    );
    let _ = [
        ImageLayout::pitched(desc, 64, 256),
        ImageLayout::opaque(8, 8),
        ImageLayout::alone(8),
        image.layout(),
    ];
    let layout = device.image_layout(desc)?;
    let _: (u64, u64, bool) = (layout.size, layout.alignment, layout.in_buffer);
    let object = ImageObject::new(1, 2u8);
    let _: (u64, u64, bool, &u8) = (
        object.raw,
        object.size,
        object.kept_by_driver,
        object.state()?,
    );
    Ok(())
}

/// Implements the optional traits, so that neither can gain a required method.
struct _Refusing;

fn _refuse<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "refused"))
}

// SAFETY: every call fails and changes nothing.
unsafe impl<E: Executor> VirtualMemory<E> for _Refusing {
    fn reserve(&self, _: u64) -> Result<E::Memory> {
        _refuse()
    }
    unsafe fn map(&self, _: &E::Memory, _: u64, _: u64) -> Result<()> {
        _refuse()
    }
    unsafe fn unmap(&self, _: &E::Memory, _: u64, _: u64) -> Result<()> {
        _refuse()
    }
    unsafe fn remap(&self, _: &E::Memory, _: u64, _: u64, _: u64) -> Result<()> {
        _refuse()
    }
}

// SAFETY: as above.
unsafe impl<E: Executor> Textures<E> for _Refusing {
    fn max_extent(&self) -> [u64; 2] {
        [1, 1]
    }
    fn layout(&self, _: ImageDesc) -> Result<ImageLayout> {
        _refuse()
    }
    unsafe fn create_image(
        &self,
        _: &E::Stream,
        _: ImageDesc,
        _: Option<(&E::Memory, u64)>,
    ) -> Result<ImageObject> {
        _refuse()
    }
    unsafe fn upload_image(
        &self,
        _: &E::Stream,
        _: &ImageObject,
        _: ImageDesc,
        _: &[u8],
    ) -> Result<()> {
        _refuse()
    }
    unsafe fn download_image(
        &self,
        _: &E::Stream,
        _: &ImageObject,
        _: ImageDesc,
        _: &mut [u8],
    ) -> Result<()> {
        _refuse()
    }
}
