//! A driver's image, with the streams and the charge that go with it.

use parking_lot::Mutex;
use std::fmt;
use std::mem::ManuallyDrop;
use std::time::Duration;
use stowage_core::internal::{DeviceCore, Texels};
use stowage_core::{
    Buffer, Charge, Device, Error, ErrorKind, ImageDesc, ImageLayout, ImageObject, Mark, Result,
    Size, Space, Stream, StreamId,
};
use stowage_pool::Pool;

/// The image of a texture tensor, for passing to kernels.
pub struct Image {
    object: ManuallyDrop<ImageObject>,
    desc: ImageDesc,
    layout: ImageLayout,
    /// Only an image with its own memory has charges, and tracks its streams. A buffer does both
    /// for the images over it.
    charges: Vec<Charge>,
    streams: Mutex<Vec<StreamId>>,
    device: Device,
}

/// An image with its own memory, which nobody holds but streams may still be working on.
#[derive(Debug)]
pub(crate) struct IdleImage {
    image: Image,
    marks: Vec<Mark>,
}

impl Image {
    /// The `cl_mem`, `VkImage`, `CUtexObject` or host address, valid as long as this is.
    pub fn raw(&self) -> u64 {
        self.object.raw
    }

    /// Its format and size.
    pub fn desc(&self) -> ImageDesc {
        self.desc
    }

    /// How it is stored.
    pub fn layout(&self) -> ImageLayout {
        self.layout
    }
}

impl Image {
    /// Lays an image over a buffer's bytes from `offset`, ready for later work on `stream`.
    pub(crate) fn over(
        buffer: &mut Buffer,
        offset: u64,
        desc: ImageDesc,
        stream: &Stream,
    ) -> Result<Self> {
        let device = stream.device();
        let layout = device.image_layout(desc)?;
        if buffer.can_sleep() {
            let message = "a texture cannot lie in a budget that can sleep";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if !layout.in_buffer || buffer.space() == Some(Space::Pinned) {
            let message = format!("{} cannot lay {desc} over {buffer:?}", device.info());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let place = buffer.place(offset, layout.size)?;
        let start = buffer.device_address().unwrap_or(buffer.offset()) + offset;
        if !start.is_multiple_of(layout.alignment) {
            return Err(Error::invalid(format!(
                "{desc} needs an alignment of {} bytes, which offset {offset} of its buffer lacks",
                layout.alignment
            )));
        }
        buffer.order_on(stream)?;
        let object = stream.enqueue(|native| {
            // SAFETY: the place fits the layout, and the stream is declared and ordered on a
            // buffer that is borrowed mutably.
            unsafe {
                DeviceCore::of(device)
                    .connection
                    .calls
                    .create_image(native, desc, place)
            }
        })?;
        Ok(Self::new(object, desc, layout, Vec::new(), stream))
    }

    /// Makes an image with its own memory, which is charged to `pool`.
    pub(crate) fn alone(pool: &Pool, desc: ImageDesc, stream: &Stream) -> Result<Self> {
        let device = pool.device();
        stream.checked_order_on(device)?;
        let mut layout = device.image_layout(desc)?;
        if layout.in_buffer {
            return Err(Error::invalid(format!("{desc} needs a buffer")));
        }
        let largest = device.info().largest_allocation;
        if layout.size > largest {
            let (device, largest) = (device.info(), Size(largest));
            let message =
                format!("{desc} can never fit on {device}: its largest allocation is {largest}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let mut charges = vec![pool.charge(layout.size)?];
        // SAFETY: the layout asks for no buffer.
        let create = |native: &_| unsafe {
            DeviceCore::of(device)
                .connection
                .calls
                .create_image(native, desc, None)
        };
        let object = match stream.enqueue(create) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                device.trim()?;
                stream.enqueue(create)
            }
            first => first,
        }?;
        if object.size > layout.size {
            charges.push(pool.charge(object.size - layout.size)?);
            layout.size = object.size;
        }
        Ok(Self::new(object, desc, layout, charges, stream))
    }

    fn new(
        object: ImageObject,
        desc: ImageDesc,
        layout: ImageLayout,
        charges: Vec<Charge>,
        stream: &Stream,
    ) -> Self {
        Self {
            object: ManuallyDrop::new(object),
            desc,
            layout,
            streams: Mutex::new(charges.first().map(|_| stream.id()).into_iter().collect()),
            charges,
            device: stream.device().clone(),
        }
    }

    /// As [`Buffer::use_on`], for an image with its own memory.
    pub(crate) fn use_on(&self, stream: &Stream) -> Result<()> {
        stream.checked_order_on(&self.device)?;
        let mut streams = self.streams.lock();
        if !streams.contains(&stream.id()) {
            streams.retain(|&used| DeviceCore::of(&self.device).timelines.get(used).is_some());
            streams.push(stream.id());
        }
        Ok(())
    }

    /// As [`Buffer::order_on`], for an image with its own memory.
    pub(crate) fn order_on(&self, stream: &Stream) -> Result<()> {
        self.use_on(stream)?;
        let mut others = (self.marks().into_iter()).filter(|mark| mark.position().0 != stream.id());
        stream.enqueue(|native| {
            others.try_for_each(|mark| {
                DeviceCore::of(&self.device)
                    .timelines
                    .order_after(native, mark)
            })
        })
    }

    /// As [`Buffer::synchronize`], for an image with its own memory.
    pub(crate) fn synchronize(&self) -> Result<()> {
        (self.marks().into_iter())
            .try_for_each(|mark| DeviceCore::of(&self.device).timelines.finish(mark))
    }

    /// Sets every texel from rows without padding.
    ///
    /// # Safety
    /// The image's memory is allocated, `stream` has been ordered on it, and nothing else uses it.
    pub(crate) unsafe fn write(&self, stream: &Stream, data: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(stream, data.len(), Texels::Upload(data)) }
    }

    /// Reads every texel into rows without padding, and waits.
    ///
    /// # Safety
    /// As for [`write`](Self::write), except that others may read.
    pub(crate) unsafe fn read(&self, stream: &Stream, data: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(stream, data.len(), Texels::Download(data)) }
    }

    unsafe fn transfer(&self, stream: &Stream, len: usize, texels: Texels<'_>) -> Result<()> {
        let (desc, driver) = (self.desc, &DeviceCore::of(&self.device).connection.calls);
        stream.checked_order_on(&self.device)?;
        if len as u64 != desc.row_bytes() * desc.height {
            return Err(Error::invalid(format!("{len} bytes are not {desc}")));
        }
        // SAFETY: the caller's promise, and the length is the image's.
        stream.enqueue(|native| unsafe { driver.move_texels(native, &self.object, desc, texels) })
    }

    /// Notes how far its streams have got, so that their later work delays nothing.
    pub(crate) fn into_idle(self) -> IdleImage {
        let marks = self.marks();
        IdleImage { image: self, marks }
    }

    fn marks(&self) -> Vec<Mark> {
        let (streams, timelines) = (self.streams.lock(), &DeviceCore::of(&self.device).timelines);
        streams.iter().map(|&id| timelines.mark(id)).collect()
    }
}

impl IdleImage {
    /// The image.
    pub(crate) fn image(&self) -> &Image {
        &self.image
    }

    /// Hands the image to `stream`, unless another stream may still be working on it.
    #[allow(clippy::result_large_err, reason = "it is the value given")]
    pub(crate) fn reuse(mut self, stream: &Stream) -> Result<Image, Self> {
        let mut others = self.marks.clone();
        others.retain(|mark| mark.position().0 != stream.id());
        if !DeviceCore::of(&self.image.device)
            .timelines
            .all_pass(&others, Duration::ZERO)
        {
            return Err(self);
        }
        self.image.streams = Mutex::new(vec![stream.id()]);
        Ok(self.image)
    }

    /// Gives the image back to the driver, unless its work takes longer than `patience`.
    #[allow(clippy::result_large_err, reason = "it is the value given")]
    pub(crate) fn destroy(self, patience: Duration) -> Result<(), Self> {
        if !DeviceCore::of(&self.image.device)
            .timelines
            .all_pass(&self.marks, patience)
        {
            return Err(self);
        }
        self.image.streams.lock().clear();
        Ok(())
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let object = unsafe { ManuallyDrop::take(&mut self.object) };
        if self.charges.is_empty() {
            self.device.retire_image(object);
        } else if let Err(error) = self.synchronize()
            && !self.device.is_lost()
        {
            tracing::warn!(%error, "could not wait for a dropped texture's streams");
            self.device.retire_image(object);
        }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({} on {})", self.desc, self.device.info())
    }
}
