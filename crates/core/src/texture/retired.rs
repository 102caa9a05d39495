//! Dropped images over buffers, kept until no stream can be using them. They hold no memory.

use super::ImageObject;
use crate::Mark;
use crate::device::DeviceCore;
use crate::sync::Mutex;
use std::time::{Duration, Instant};

/// Looking costs a fence on each stream, so it is done once for this many images.
const BATCH: usize = 32;

#[derive(Default)]
pub(crate) struct Retired(Mutex<Vec<(ImageObject, Vec<Mark>)>>);

impl DeviceCore {
    pub(super) fn retire_image(&self, image: ImageObject) {
        if self.info.synchronous || image.kept_by_driver {
            return;
        }
        // The buffer may outlive the image and gain streams, so all of them are waited for.
        let marks = self.timelines.mark_all();
        let mut retired = self.retired_images.0.lock();
        retired.push((image, marks));
        if retired.len().is_multiple_of(BATCH) {
            drop(retired);
            self.destroy_retired_images(Duration::ZERO);
        }
    }

    pub(crate) fn destroy_retired_images(&self, patience: Duration) {
        let mut images = std::mem::take(&mut *self.retired_images.0.lock());
        let start = Instant::now();
        // Oldest first: behind one that has not passed, the rest have not either.
        let passed = images.iter().take_while(|(_, marks)| {
            self.all_pass(marks, patience.saturating_sub(start.elapsed()))
        });
        let count = passed.count();
        images.drain(..count);
        self.retired_images.0.lock().splice(..0, images);
    }
}
