//! Another shape, type, offset or scope over the same bytes.

use crate::desc::is_dense;
use crate::image::Image;
use crate::{Tensor, TensorDesc, invalid, unsupported};
use std::sync::Arc;
use stowage_core::{Error, ImageDesc, Result, Stream};

/// The options of [`Tensor::view_with`].
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct View<'a> {
    pub(crate) offset: u64,
    padded: bool,
    stream: Option<&'a Stream>,
}

impl<'a> View<'a> {
    /// From the first byte, with no padded rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts this many bytes into the tensor.
    pub fn offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// Accepts that a texture on either side has padded rows, which the other side then sees.
    pub fn padded(self, padded: bool) -> Self {
        Self { padded, ..self }
    }

    /// Makes a new image ready for this stream, as by [`Tensor::order_on`]. Without one, making an
    /// image waits for the default stream.
    pub fn stream(self, stream: &'a Stream) -> Self {
        let stream = Some(stream);
        Self { stream, ..self }
    }
}

impl Tensor {
    /// Views the first bytes as another tensor, which keeps the memory alive.
    ///
    /// It never copies or allocates device memory. Where the device cannot share the bytes, it
    /// fails as [`Unsupported`](stowage_core::ErrorKind::Unsupported); then allocate a tensor and
    /// use [`copy_from`](Self::copy_from).
    pub fn view(&self, desc: &TensorDesc) -> Result<Tensor> {
        self.view_with(desc, View::new())
    }

    /// As [`view`](Self::view), with options. The view must lie within this tensor.
    pub fn view_with(&self, desc: &TensorDesc, view: View<'_>) -> Result<Tensor> {
        let mut tensor = Tensor {
            desc: desc.clone(),
            overlay: self.overlay.clone(),
            storage: self.storage.clone(),
            offset: self.offset,
        };
        let from = self.image().map(|image| (image.desc(), image.layout()));
        if view.offset == 0 && from.is_some_and(|(image, _)| Some(image) == desc.image()) {
            view.stream.map_or(Ok(()), |stream| self.order_on(stream))?;
            return Ok(tensor);
        }
        let to = desc.image().zip(desc.image_layout(self.device())?);
        let sides = || from.into_iter().chain(to);
        if sides().any(|(_, layout)| layout.pitch.is_none()) {
            return Err(self.cannot_share(desc));
        }
        let size = to.map_or(desc.size(), |(_, layout)| layout.size);
        if (view.offset.checked_add(size)).is_none_or(|end| end > self.footprint()) {
            return Err(invalid(format!(
                "a view of {desc} takes {size} bytes from offset {}, and {} has {}",
                view.offset,
                self.desc,
                self.footprint()
            )));
        }
        let padded = sides().find(|&(image, layout)| !is_dense(image, layout));
        if let Some((image, layout)) = padded.filter(|_| !view.padded) {
            return Err(invalid(format!(
                "the rows of {image} have {} bytes and a pitch of {}, so a view would not see the same \
                 elements; use `View::padded`, or `copy_from`",
                image.row_bytes(),
                layout.pitch.unwrap_or(0)
            )));
        }
        (tensor.offset, tensor.overlay) = (self.offset + view.offset, None);
        let alignment = desc.dtype().alignment();
        if !tensor.offset.is_multiple_of(alignment) {
            return Err(invalid(format!(
                "{desc} needs an alignment of {alignment} bytes, which offset {} of its buffer lacks",
                tensor.offset
            )));
        }
        if let Some((image, _)) = to {
            tensor.overlay = Some(Arc::new(tensor.lay_over(image, view.stream)?));
        }
        Ok(tensor)
    }

    fn lay_over(&self, image: ImageDesc, stream: Option<&Stream>) -> Result<Image> {
        let buffer = &mut *self.storage.exclusive()?.buffer;
        if let Some(stream) = stream {
            return Image::over(buffer, self.offset, image, stream);
        }
        let stream = self.device().default_stream()?;
        let image = Image::over(buffer, self.offset, image, &stream)?;
        stream.synchronize().map(|()| image)
    }

    fn cannot_share(&self, desc: &TensorDesc) -> Error {
        unsupported(format!(
            "{} cannot share the bytes of {} with {desc}; allocate that and use `copy_from`",
            self.device().info(),
            self.desc
        ))
    }
}
