//! A tensor, and moving its elements.

use crate::image::Image;
use crate::storage::Storage;
use crate::{BufferRef, TensorDesc, invalid, unsupported};
use bytemuck::Pod;
use std::fmt;
use std::sync::Arc;
use stowage_core::{Buffer, Device, Error, ErrorKind, Result, Size, Stream};

/// Elements in a buffer or a texture. The memory is freed with the last of its views.
///
/// Calls on any views of one memory take turns, on the host and on streams. A kernel on another
/// stream than the tensor was allocated for is declared with [`use_on`](Self::use_on).
pub struct Tensor {
    pub(crate) desc: TensorDesc,
    /// The image over the buffer, for a texture that has no memory of its own.
    pub(crate) overlay: Option<Arc<Image>>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) offset: u64,
}

impl Tensor {
    pub(crate) fn whole(desc: &TensorDesc, storage: Arc<Storage>, overlay: Option<Image>) -> Self {
        Self {
            desc: desc.clone(),
            overlay: overlay.map(Arc::new),
            storage,
            offset: 0,
        }
    }

    /// Its shape, type and scope.
    pub fn desc(&self) -> &TensorDesc {
        &self.desc
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.storage.device
    }

    /// The bytes that it covers, padding included.
    pub fn footprint(&self) -> u64 {
        self.image()
            .map_or(self.desc.size(), |image| image.layout().size)
    }

    /// The image of a texture that is not empty. It cannot outlive the tensor:
    /// ```compile_fail,E0505
    /// # mod stowage { pub use stowage_tensor as tensor; }
    /// fn launch(tensor: stowage::tensor::Tensor) {
    ///     let image = tensor.image().unwrap();
    ///     drop(tensor);
    ///     image.raw();
    /// }
    /// ```
    pub fn image(&self) -> Option<&Image> {
        (self.overlay.as_deref()).or(self.own_image())
    }

    /// The buffer that it lies in, from [`offset`](Self::offset). An image with memory of its own
    /// has none.
    pub fn buffer(&self) -> Result<BufferRef<'_>> {
        if self.own_image().is_some() {
            return Err(unsupported(format!(
                "{self:?} lies in no buffer; use `image`"
            )));
        }
        self.storage.shared()
    }

    /// Where it starts in its [`buffer`](Self::buffer).
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Sets every element. `data` has no padding, and any type that gives the right bytes.
    pub fn write<T: Pod>(&mut self, stream: &Stream, data: &[T]) -> Result<()> {
        self.check_size(size_of_val(data))?;
        let data = bytemuck::try_cast_slice(data).unwrap_or_default();
        let buffer = &mut *self.storage.exclusive()?.buffer;
        let Some(image) = self.image() else {
            return buffer.write(stream, self.offset, data);
        };
        self.order(buffer, stream)?;
        // SAFETY: the storage holds the memory and is locked, and the stream is ordered on it.
        unsafe { image.write(stream, data) }
    }

    /// Reads every element, without padding, and waits for it.
    pub fn read<T: Pod>(&self, stream: &Stream, data: &mut [T]) -> Result<()> {
        self.check_size(size_of_val(data))?;
        let data = bytemuck::try_cast_slice_mut(data).unwrap_or_default();
        let buffer = self.storage.shared()?;
        let Some(image) = self.image() else {
            return buffer.read(stream, self.offset, data);
        };
        self.order(&buffer, stream)?;
        // SAFETY: as for a write, and the lock keeps writers away.
        unsafe { image.read(stream, data) }
    }

    /// Copies the elements of a tensor of the same type and size, of any shape, scope and device.
    ///
    /// It is queued on `stream` if the two lie in different buffers of one device, without padding.
    /// Otherwise it goes through the host, and waits.
    pub fn copy_from(&mut self, stream: &Stream, source: &Tensor) -> Result<()> {
        let size = self.desc.size();
        if (size, self.desc.dtype()) != (source.desc.size(), source.desc.dtype()) {
            return Err(invalid(format!(
                "cannot copy {} to {}: the types or sizes differ",
                source.desc, self.desc
            )));
        }
        let (to, from) = (&self.storage, &source.storage);
        if self.is_dense() && source.is_dense() && !Arc::ptr_eq(to, from) {
            // In order of address, or two opposite copies would wait for each other.
            let (mut to, from) = if Arc::as_ptr(to) < Arc::as_ptr(from) {
                (to.exclusive()?, from.shared()?)
            } else {
                let from = from.shared()?;
                (to.exclusive()?, from)
            };
            return (to.buffer).copy_from(stream, self.offset, &from, source.offset, size);
        }
        let mut bytes = zeros(size)?;
        match source.device() == self.device() {
            true => source.read(stream, &mut bytes)?,
            false => source.read(&source.device().default_stream()?, &mut bytes)?,
        }
        self.write(stream, &bytes)
    }

    /// As [`Buffer::use_on`], for the memory of all its views.
    pub fn use_on(&self, stream: &Stream) -> Result<()> {
        self.storage.shared()?.use_on(stream)?;
        self.own_image()
            .map_or(Ok(()), |image| image.use_on(stream))
    }

    /// As [`Buffer::order_on`], for the memory of all its views.
    pub fn order_on(&self, stream: &Stream) -> Result<()> {
        self.order(&*self.storage.shared()?, stream)
    }

    /// As [`Buffer::synchronize`], for the memory of all its views.
    pub fn synchronize(&self) -> Result<()> {
        self.storage.shared()?.synchronize()?;
        self.own_image().map_or(Ok(()), Image::synchronize)
    }

    /// Whether its buffer holds its elements one after the other.
    pub(crate) fn is_dense(&self) -> bool {
        (self.image()).is_none_or(|image| crate::desc::is_dense(image.desc(), image.layout()))
    }

    fn own_image(&self) -> Option<&Image> {
        self.storage.lease.as_ref()?.image()
    }

    fn order(&self, buffer: &Buffer, stream: &Stream) -> Result<()> {
        match self.own_image() {
            Some(image) => image.order_on(stream),
            None => buffer.order_on(stream),
        }
    }

    fn check_size(&self, len: usize) -> Result<()> {
        let (desc, size) = (&self.desc, self.desc.size());
        if len as u64 != size {
            return Err(invalid(format!("{desc} has {size} bytes, not {len}")));
        }
        Ok(())
    }
}

pub(crate) fn zeros(size: u64) -> Result<Vec<u8>> {
    let (mut bytes, len) = (Vec::new(), size.try_into().unwrap_or(usize::MAX));
    bytes.try_reserve_exact(len).map_err(|_| {
        let message = format!("the host has no room for a copy of {}", Size(size));
        Error::new(ErrorKind::OutOfMemory, message)
    })?;
    bytes.resize(len, 0);
    Ok(bytes)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} on {})", self.desc, self.device().info())
    }
}
