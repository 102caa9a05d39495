//! One allocator for all the devices of a platform.

use crate::{
    Array, Buffer, Device, Executor, PlatformBuilder, Pool, Request, Result, Space, Stream,
    invalid, unknown_ordinal,
};
use dashmap::DashMap;
use std::sync::Arc;

/// The devices of one backend, each with its limit and pools, addressed by ordinal. Clones share them.
#[derive(Debug, Clone)]
pub struct Platform {
    /// In order of ordinal, and never empty.
    members: Arc<[Member]>,
    streams: Arc<DashMap<u32, Stream>>,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub ordinal: u32,
    pub pool: Pool,
    pub pinned: Pool,
}

impl Platform {
    /// Starts a platform with no device.
    pub fn builder() -> PlatformBuilder {
        PlatformBuilder::default()
    }

    pub(crate) fn new(members: Vec<Member>) -> Self {
        Self {
            members: members.into(),
            streams: Arc::default(),
        }
    }

    /// The platform's name, such as `cuda`.
    #[expect(clippy::misnamed_getters, reason = "`name` there is the device's")]
    pub fn name(&self) -> &str {
        &self.members[0].pool.device().info().platform
    }

    /// The ordinals of its devices, in rising order.
    pub fn ordinals(&self) -> impl Iterator<Item = u32> {
        self.members.iter().map(|member| member.ordinal)
    }

    /// Allocates on a device, in the request's space.
    #[inline]
    pub fn allocate<'a>(&self, ordinal: u32, request: impl Into<Request<'a>>) -> Result<Buffer> {
        let request = request.into();
        self.pool_of(ordinal, request.requested_space())?
            .allocate(request)
    }

    /// Allocates `count` elements of `T` on a device.
    pub fn allocate_array<T: bytemuck::Pod>(&self, ordinal: u32, count: u64) -> Result<Array<T>> {
        self.pool(ordinal)?.allocate_array(count)
    }

    /// The pool of a device's own memory.
    #[inline]
    pub fn pool(&self, ordinal: u32) -> Result<&Pool> {
        self.pool_of(ordinal, Space::Device)
    }

    /// The pool of one of a device's spaces.
    #[inline]
    pub fn pool_of(&self, ordinal: u32, space: Space) -> Result<&Pool> {
        let member = self.members.iter().find(|member| member.ordinal == ordinal);
        let member =
            member.ok_or_else(|| unknown_ordinal(self.name(), ordinal, self.ordinals()))?;
        Ok(if space == Space::Pinned {
            &member.pinned
        } else {
            &member.pool
        })
    }

    /// A device.
    pub fn device(&self, ordinal: u32) -> Result<&Device> {
        self.pool(ordinal).map(Pool::device)
    }

    /// A device's executor, which must be an `E`.
    pub fn executor<E: Executor>(&self, ordinal: u32) -> Result<&E> {
        let device = self.device(ordinal)?;
        device.executor().ok_or_else(|| {
            invalid(format!(
                "the executor of {} is not a {}",
                device.info(),
                std::any::type_name::<E>()
            ))
        })
    }

    /// A device's default stream, which serves the requests that name none.
    pub fn stream(&self, ordinal: u32) -> Result<Stream> {
        if let Some(stream) = self.streams.get(&ordinal) {
            return Ok(stream.clone());
        }
        let stream = self.device(ordinal)?.default_stream()?;
        Ok(self.streams.entry(ordinal).or_insert(stream).clone())
    }

    /// Whether a free can return while the device still works on the buffer. Such a buffer may be
    /// dropped as soon as its work is queued.
    pub fn frees_asynchronously(&self) -> bool {
        self.members
            .iter()
            .any(|member| !member.pool.device().info().synchronous)
    }
}
