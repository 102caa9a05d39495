//! Reuse of images on devices that cannot lay one over a buffer.
//!
//! Only the same format, width and height match. Growing an image to serve two shapes would make a
//! wide one and a tall one into a square.

use crate::image::{IdleImage, Image};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use stowage_core::{ImageDesc, Lock, Result, Stream};
use stowage_pool::{Cache, Pool};

/// Keeps the search short, and the driver's objects few.
const MOST_IMAGES: usize = 1024;
/// Fences are recorded late, so even an idle stream's has not passed at the first look.
const PATIENCE: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(crate) struct IdleImages {
    /// Oldest first. No driver call is made under the lock.
    images: Lock<VecDeque<IdleImage>>,
    pub max_bytes: AtomicU64,
    pub live_bytes: AtomicU64,
    pub created: AtomicU64,
}

/// An image in use, which becomes idle when this is dropped.
#[derive(Debug)]
pub(crate) struct Lease {
    image: Option<Image>,
    home: Weak<IdleImages>,
}

impl IdleImages {
    pub fn lease(self: &Arc<Self>, pool: &Pool, desc: ImageDesc, stream: &Stream) -> Result<Lease> {
        let image = match self.take(desc, stream) {
            Some(image) => image,
            None => {
                let image = Image::alone(pool, desc, stream)?;
                self.created.fetch_add(1, Relaxed);
                image
            }
        };
        self.live_bytes.fetch_add(image.layout().size, Relaxed);
        Ok(Lease {
            image: Some(image),
            home: Arc::downgrade(self),
        })
    }

    fn take(&self, desc: ImageDesc, stream: &Stream) -> Option<Image> {
        let next = || {
            let mut images = self.images.lock();
            let index = images.iter().position(|idle| idle.image().desc() == desc)?;
            images.remove(index)
        };
        let mut busy = Vec::new();
        let found = std::iter::from_fn(next)
            .find_map(|idle| idle.reuse(stream).map_err(|idle| busy.push(idle)).ok());
        self.images.lock().extend(busy);
        found
    }

    pub fn bytes(&self) -> u64 {
        bytes_of(&self.images.lock())
    }

    /// Destroys the oldest until at most `bytes` are left. Those whose work outlasts `patience` stay.
    fn shrink_to(&self, bytes: u64, patience: Duration) {
        let next = || {
            let mut images = self.images.lock();
            let over = images.len() > MOST_IMAGES || bytes_of(&images) > bytes;
            images.pop_front_if(|_| over)
        };
        let (start, mut busy) = (Instant::now(), Vec::new());
        while let Some(idle) = next() {
            busy.extend(idle.destroy(patience.saturating_sub(start.elapsed())).err());
        }
        let mut images = self.images.lock();
        busy.into_iter()
            .rev()
            .for_each(|idle| images.push_front(idle));
    }

    pub fn keep_bound(&self) {
        self.shrink_to(self.max_bytes.load(Relaxed), PATIENCE);
    }
}

impl Cache for IdleImages {
    fn give_back(&self, bytes: u64, patience: Duration) {
        self.shrink_to(self.bytes().saturating_sub(bytes), patience);
    }
}

fn bytes_of(images: &VecDeque<IdleImage>) -> u64 {
    images.iter().map(|idle| idle.image().layout().size).sum()
}

impl Lease {
    pub fn image(&self) -> Option<&Image> {
        self.image.as_ref()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Some(image), Some(home)) = (self.image.take(), self.home.upgrade()) {
            home.live_bytes.fetch_sub(image.layout().size, Relaxed);
            let idle = image.into_idle();
            home.images.lock().push_back(idle);
            home.keep_bound();
        }
    }
}
