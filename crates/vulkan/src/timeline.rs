//! Streams that follow an engine's timeline semaphore.

use crate::error::invalid;
use crate::{Vulkan, VulkanStream};
use ash::vk::{self, Handle};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use stowage_core::{Device, Result, Stream};

/// How an engine tells Stowage which value of its semaphore ends the work recorded so far.
#[derive(Debug, Clone)]
pub struct Timeline(Arc<AtomicU64>);

impl Timeline {
    /// Says that the engine's work so far, submitted or still being recorded, has finished when the
    /// semaphore reaches `value`. A value below an earlier one changes nothing.
    ///
    /// Whatever waits for the stream now waits for that value, so submit it before blocking on one.
    pub fn announce(&self, value: u64) {
        self.0.fetch_max(value, SeqCst);
    }

    pub(crate) fn announced(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

impl Vulkan {
    /// Makes a stream of the engine's timeline `VkSemaphore`. Stowage only reads the semaphore, so
    /// it needs no share in the engine's queue, and the stream cannot fill or copy.
    ///
    /// # Safety
    /// - The semaphore is a timeline of this device, and outlives the [`Device`] and its clones.
    /// - The engine [announces](Timeline::announce) a value before it drops, reads or hands on a
    ///   buffer which that value's work uses, and signals every value that it announces.
    /// - That work runs on one queue of the device's family. It has a
    ///   [barrier](Self::record_barrier) before the first use of a new buffer, and another at its
    ///   end if the host is to read what it wrote.
    pub unsafe fn adopt_timeline(device: &Device, semaphore: u64) -> Result<(Stream, Timeline)> {
        let context = &Self::of(device)?.context;
        if semaphore == 0 {
            return Err(invalid("the Vulkan semaphore to adopt is null"));
        }
        let (semaphore, timeline) = (vk::Semaphore::from_raw(semaphore), Timeline(Arc::default()));
        let stream = VulkanStream::on_timeline(context, semaphore, timeline.clone());
        // SAFETY: the caller's promise.
        Ok((unsafe { device.adopt_stream::<Self>(stream)? }, timeline))
    }
}
