//! Tensors, textures and views.

use crate::{Outcome, host};
use stowage::Request;
use stowage::tensor::*;

#[test]
fn types_and_scopes_keep_their_meaning() -> Outcome {
    use DType as T;
    for (dtype, code, bits) in [
        (T::I4, 0, 4),
        (T::I8, 0, 8),
        (T::I16, 0, 16),
        (T::I32, 0, 32),
        (T::I64, 0, 64),
        (T::U4, 1, 4),
        (T::U8, 1, 8),
        (T::U16, 1, 16),
        (T::U32, 1, 32),
        (T::U64, 1, 64),
        (T::F16, 2, 16),
        (T::F32, 2, 32),
        (T::F64, 2, 64),
        (T::BF16, 4, 16),
        (T::BOOL, 6, 8),
        (T::F8_E4M3FN, 10, 8),
        (T::F8_E5M2, 12, 8),
        (T::F4_E2M1FN, 17, 4),
    ] {
        assert_eq!((dtype.code(), dtype.bits(), dtype.lanes()), (code, bits, 1));
        assert_eq!(DType::new(code, bits, 1)?, dtype);
    }
    for (scope, name, sides) in [
        (Scope::Global, "global", None),
        (Scope::Texture, "global.texture", Some((30, 7))),
        (
            Scope::TextureWeight,
            "global.texture-weight",
            Some((2, 105)),
        ),
        (Scope::TextureNhwc, "global.texture-nhwc", Some((6, 35))),
    ] {
        assert_eq!((name.parse()?, scope.name()), (scope, name));
        let desc = TensorDesc::new(&[2, 3, 5, 7, 4], DType::F16, scope)?;
        assert_eq!(
            (desc.shape().len(), desc.dtype(), desc.scope(), desc.size()),
            (5, DType::F16, scope, 1680)
        );
        assert_eq!(desc.image().map(|image| (image.height, image.width)), sides);
    }
    Ok(())
}

#[test]
fn tensors_and_views_share_values() -> Outcome {
    let platform = host("")?;
    let (tensors, stream) = (TensorAllocator::new(platform.pool(0)?), platform.stream(0)?);
    let desc = TensorDesc::new(&[2, 4, 4], DType::F32, Scope::Texture)?;
    let mut texture: Tensor = tensors.allocate_with(&desc, Request::new(0).stream(&stream))?;
    let values: Vec<f32> = (0..32u8).map(f32::from).collect();
    texture.write(&stream, &values)?;
    let image: &Image = texture.image().unwrap();
    assert_eq!(image.desc(), ImageDesc::new(4, 2, TexelFormat::RgbaF32));
    let layout: ImageLayout = image.layout();
    assert_eq!(desc.image_layout(texture.device())?, Some(layout));
    assert!(image.raw() != 0 && texture.footprint() >= 128 && texture.desc() == &desc);

    let row = TensorDesc::new(&[16], DType::F32, Scope::Global)?;
    let view = View::new()
        .offset(layout.pitch.unwrap())
        .padded(true)
        .stream(&stream);
    let second_row = texture.view_with(&row, view)?;
    let buffer: BufferRef<'_> = second_row.buffer()?;
    assert!(second_row.offset() + 64 <= buffer.size());
    drop(buffer);
    let mut copy = tensors.allocate(&row)?;
    copy.copy_from(&stream, &second_row)?;
    copy.use_on(&stream)?;
    copy.order_on(&stream)?;
    copy.synchronize()?;
    assert_eq!(copy.with_slice(|values: &mut [f32]| values[0])?, 16.0);
    Tensor::with_slices(
        [&copy, &texture.view(&row)?],
        |[to, from]: [&mut [f32]; 2]| to[1] = from[3],
    )?;
    let mut found = [0f32; 16];
    copy.read(&stream, &mut found)?;
    assert_eq!(found[..3], [16.0, 3.0, 18.0]);
    // SAFETY: nothing uses the export.
    let _: DlPack = unsafe { copy.to_dlpack() }?;
    let _: fn(DlPack) -> *mut std::ffi::c_void = DlPack::into_raw;

    let bytes = tensors.allocate_bytes(64, 256, DType::U8)?;
    assert_eq!(bytes.desc(), &TensorDesc::of_bytes(64, DType::U8)?);
    assert_eq!(tensors.adopt(tensors.pool().allocate(8)?)?.desc().size(), 8);
    tensors.set_max_idle_image_bytes(0);
    tensors.trim()?;
    assert!(tensors.used_bytes() >= 256 && tensors.idle_image_bytes() == 0);
    let _: u64 = tensors.images_created();
    Ok(())
}
