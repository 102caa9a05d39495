//! Textures and their views, in a buffer's memory or in their own.

use crate::check::{Check, need, refused, same_bytes};
use crate::rig::{MIB, Rig};
use crate::stall::{BRIEFLY, UNTIL_DROPPED};
use stowage_core::{ErrorKind, Stream};
use stowage_pool::{Policy, Request};
use stowage_tensor::{DType, Scope, Tensor, TensorAllocator, TensorDesc, View};

const FLOATS: [DType; 2] = [DType::F16, DType::F32];

struct Bench {
    tensors: TensorAllocator,
    stream: Stream,
}

impl Bench {
    fn new(rig: &Rig) -> Check<Self> {
        need(
            rig.device.max_texture_extent(),
            "the device has no textures",
        )?;
        Ok(Self {
            tensors: TensorAllocator::new(&rig.pool()?),
            stream: rig.device.create_stream()?,
        })
    }

    fn with_data(rig: &Rig) -> Check<Self> {
        rig.with_data().and_then(|_| Self::new(rig))
    }

    fn request(&self) -> Request<'_> {
        Request::new(0).stream(&self.stream)
    }

    fn allocate(&self, desc: &TensorDesc) -> Check<Tensor> {
        Ok(self.tensors.allocate_with(desc, self.request())?)
    }

    /// Bytes under 0x7c make no infinity or NaN, which a driver may change.
    fn scribble(&self, tensor: &mut Tensor, seed: u64) -> Check<Vec<u8>> {
        let mut bytes = crate::check::noise(seed, tensor.desc().size());
        bytes.iter_mut().for_each(|byte| *byte = 8 + *byte % 0x70);
        tensor.write(&self.stream, &bytes)?;
        Ok(bytes)
    }

    fn read(&self, tensor: &Tensor) -> Check<Vec<u8>> {
        let mut bytes = vec![0xff; tensor.desc().size() as usize];
        tensor.read(&self.stream, &mut bytes)?;
        Ok(bytes)
    }
}

fn texture(width: u64, height: u64, dtype: DType) -> Check<TensorDesc> {
    Ok(TensorDesc::new(&[height, width, 4], dtype, Scope::Texture)?)
}

fn bytes(size: u64) -> Check<TensorDesc> {
    Ok(TensorDesc::of_bytes(size, DType::U8)?)
}

pub fn textures_keep_their_texels(rig: &Rig) -> Check {
    let bench = Bench::with_data(rig)?;
    let mut written = Vec::new();
    // The last is larger than the chunks that a backend is likely to stage through.
    for (width, height) in [(1, 1), (1, 9), (7, 3), (64, 2), (301, 500)] {
        for dtype in FLOATS {
            let mut tensor = bench.allocate(&texture(width, height, dtype)?)?;
            let model = bench.scribble(&mut tensor, width + height)?;
            written.push((tensor, model));
        }
    }
    for (tensor, model) in written {
        let desc = tensor.desc().clone();
        same_bytes(&bench.read(&tensor)?, &model, &desc.to_string())?;
        drop(tensor);
        let zeroed = (bench.tensors).allocate_with(&desc, bench.request().zeroed(true))?;
        same_bytes(
            &bench.read(&zeroed)?,
            &vec![0; model.len()],
            "a zeroed texture",
        )?;
    }
    Ok(())
}

pub fn texture_views_share_bytes_or_say_why_not(rig: &Rig) -> Check {
    let bench = Bench::with_data(rig)?;
    for dtype in FLOATS {
        let desc = texture(13, 6, dtype)?;
        let layout = need(desc.image_layout(&rig.device)?, "the texture is empty")?;
        let Some(pitch) = layout.pitch else {
            only_copies(rig, &bench, &desc)?;
            continue;
        };
        let (start, row) = (layout.alignment.max(16), desc.size() as usize / 6);
        let request = bench.request().alignment(start).for_textures(true);
        let mut buffer =
            (bench.tensors).allocate_with(&bytes(2 * start + layout.size)?, request)?;
        let mut model = bench.scribble(&mut buffer, 1)?;
        let rows = || (0..6).map(|y| (start + y * pitch) as usize);
        let options = View::new().padded(true).stream(&bench.stream);
        let requests = rig.driver.requests();
        let mut view = buffer.view_with(&desc, options.offset(start))?;
        ensure!(rig.driver.requests() == requests, "a view took memory");
        let expected: Vec<_> = rows().flat_map(|at| model[at..at + row].to_vec()).collect();
        same_bytes(&bench.read(&view)?, &expected, "a texture over a buffer")?;

        let texels = bench.scribble(&mut view, 2)?;
        for (at, texels) in rows().zip(texels.chunks(row)) {
            model[at..at + row].copy_from_slice(texels);
        }
        same_bytes(&bench.read(&buffer)?, &model, "a buffer under a texture")?;
        let back = view.view_with(&bytes(layout.size)?, options)?;
        drop((buffer, view));
        let expected = &model[start as usize..][..layout.size as usize];
        same_bytes(&bench.read(&back)?, expected, "a view of a view")?;
    }
    Ok(())
}

fn only_copies(rig: &Rig, bench: &Bench, desc: &TensorDesc) -> Check {
    let flat = TensorDesc::new(desc.shape(), desc.dtype(), Scope::Global)?;
    let (mut buffer, mut image) = (bench.allocate(&flat)?, bench.allocate(desc)?);
    let requests = rig.driver.requests();
    refused(buffer.view(desc), ErrorKind::Unsupported, "a texture view")?;
    refused(image.view(&flat), ErrorKind::Unsupported, "a buffer view")?;
    ensure!(rig.driver.requests() == requests, "a view took memory");
    let model = bench.scribble(&mut buffer, 1)?;
    image.copy_from(&bench.stream, &buffer)?;
    let same_image = TensorDesc::new(desc.shape(), desc.dtype(), Scope::TextureWeight)?;
    same_bytes(
        &bench.read(&image.view(&same_image)?)?,
        &model,
        "a copy to a texture",
    )?;
    let model = bench.scribble(&mut image, 2)?;
    buffer.copy_from(&bench.stream, &image)?;
    same_bytes(&bench.read(&buffer)?, &model, "a copy from a texture")
}

pub fn wide_and_tall_textures_are_reused(rig: &Rig) -> Check {
    let bench = Bench::new(rig)?;
    let mut after_first_round = None;
    for _ in 0..100 {
        for dtype in FLOATS {
            for (width, height) in [(1024, 64), (64, 1024)] {
                let desc = texture(width, height, dtype)?;
                let found = bench.allocate(&desc)?.image().map(|image| image.desc());
                ensure!(found == desc.image(), "{desc} was given {found:?}");
                // Otherwise a pool that never reuses holds all that the stream lags behind by.
                if rig.policy == Policy::DIRECT {
                    bench.stream.synchronize()?;
                }
            }
        }
        let requests = rig.driver.requests();
        ensure!(
            *after_first_round.get_or_insert(requests) == requests || rig.policy == Policy::DIRECT,
            "the driver was asked for memory after the first round"
        );
    }
    let (peak, square) = (rig.driver.peak_bytes(), 1024 * 1024 * 8);
    ensure!(peak < square, "{peak} bytes were held, as for a square");
    Ok(())
}

pub fn textures_and_buffers_share_the_limit(rig: &Rig) -> Check {
    let bench = Bench::new(rig)?;
    rig.limit_to_units(2)?;
    let desc = texture(509, rig.unit / MIB * 125, DType::F32)?;
    let both = [bench.allocate(&desc)?, bench.allocate(&desc)?];
    let (used, padded) = (bench.tensors.used_bytes(), 2 * both[0].footprint());
    ensure!(used == padded, "{used} bytes are used, not {padded}");
    rig.counters_agree()?;
    for more in [&desc, &bytes(rig.unit)?] {
        let result = (bench.tensors).allocate_with(more, bench.request().retry(false));
        refused(result, ErrorKind::OutOfMemory, "a third tensor")?;
    }
    drop(both);
    drop(bench.allocate(&bytes(2 * rig.unit)?)?);
    drop(bench.allocate(&desc)?);
    drop(bench.allocate(&texture(1021, rig.unit / MIB * 125, DType::F32)?)?);
    bench.tensors.pool().trim()?;
    let (left, peak) = (rig.driver.bytes(), rig.driver.peak_bytes());
    ensure!(left == 0, "{left} bytes are held after a trim");
    ensure!(
        peak <= 2 * rig.unit,
        "{peak} bytes were held, over the limit"
    );
    rig.counters_agree()
}

pub fn oversized_textures_change_nothing(rig: &Rig) -> Check {
    let bench = Bench::new(rig)?;
    let [width, height] = rig.device.max_texture_extent().unwrap_or_default();
    for (width, height) in [(width + 1, 1), (1, height + 1)] {
        let result = bench.tensors.allocate(&texture(width, height, DType::F16)?);
        refused(result, ErrorKind::TooLarge, "an oversized texture")?;
    }
    let empty = bench.allocate(&texture(0, 5, DType::F32)?)?;
    ensure!(empty.image().is_none(), "an empty texture has an image");
    ensure!(
        rig.driver.requests() == 0,
        "the driver was asked for memory"
    );
    bench.allocate(&texture(8, 8, DType::F32)?).map(drop)
}

pub fn a_pending_texture_reaches_no_other_stream(rig: &Rig) -> Check {
    let (bench, other) = (Bench::new(rig)?, rig.device.create_stream()?);
    let desc = texture(64, 64, DType::F32)?;
    let memory = |tensor: &Tensor| match tensor.buffer() {
        Ok(buffer) => Some(buffer.id()),
        Err(_) => tensor.image().map(|image| image.raw()),
    };
    let first = bench.allocate(&desc)?;
    let (pending, stall) = (memory(&first), rig.stall(&bench.stream, UNTIL_DROPPED)?);
    drop(first);
    let second = (bench.tensors).allocate_with(&desc, Request::new(0).stream(&other))?;
    ensure!(
        memory(&second) != pending || stall.has_ended(),
        "a texture went to another stream while its own was stalled"
    );
    Ok(())
}

pub fn a_texture_view_waits_for_its_buffers_work(rig: &Rig) -> Check {
    let (bench, other) = (Bench::with_data(rig)?, rig.device.create_stream()?);
    let desc = texture(256, 4, DType::F32)?;
    let flat = TensorDesc::new(desc.shape(), DType::F32, Scope::Global)?;
    let (mut source, mut image) = (bench.allocate(&flat)?, bench.allocate(&desc)?);
    let mut view = need(
        image.view(&flat).ok(),
        "textures share no bytes with buffers",
    )?;
    let model = bench.scribble(&mut source, 1)?;
    bench.scribble(&mut image, 2)?;
    let _stall = rig.stall(&other, BRIEFLY)?;
    view.copy_from(&other, &source)?;
    same_bytes(
        &bench.read(&image)?,
        &model,
        "a read behind another stream's copy",
    )
}
