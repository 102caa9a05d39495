//! One allocator for all the devices of a platform.

use crate::executor::Executor;
use crate::{
    Array, Budget, Buffer, Device, Policy, Pool, PoolBuilder, Request, Result, SleepableBudget,
    Space, Stream, invalid, unknown_ordinal,
};
use once_cell::race::OnceBox;
use std::sync::Arc;

/// The devices of one backend, each with its limit and pools, addressed by ordinal. Clones share them.
#[derive(Debug, Clone)]
pub struct Platform {
    /// In order of ordinal, and never empty.
    members: Arc<[Member]>,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub ordinal: u32,
    pub pool: Pool,
    pub pinned: Pool,
    /// What the pools of its budgets are made with.
    pub options: PoolBuilder,
    pub policy: Policy,
    pub stream: OnceBox<Stream>,
}

impl Platform {
    pub(crate) fn new(members: Vec<Member>) -> Self {
        Self {
            members: members.into(),
        }
    }

    #[inline]
    fn member(&self, ordinal: u32) -> Result<&Member> {
        let member = self.members.iter().find(|member| member.ordinal == ordinal);
        member.ok_or_else(|| unknown_ordinal(self.name(), ordinal, self.ordinals()))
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
    #[inline(always)]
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
        let member = self.member(ordinal)?;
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
        let member = self.member(ordinal)?;
        let make = || member.pool.device().default_stream().map(Box::new);
        member.stream.get_or_try_init(make).cloned()
    }

    /// Makes a [`Budget`] of `limit` bytes on a device, and returns a pool within it. The pool has
    /// the platform's settings, and is in the same recording. It preallocates nothing, and has a
    /// built-in policy even where the device's own pool has an allocator of the caller's.
    ///
    /// [`Pool::budget`] gives the budget, to change its limit.
    pub fn budget(&self, ordinal: u32, name: &str, limit: u64) -> Result<Pool> {
        let member = self.member(ordinal)?;
        let budget = member.pool.device().budget(name, limit)?;
        member.options.clone().within(&budget).build(member.policy)
    }

    /// As [`budget`](Self::budget), for one that can sleep.
    pub fn sleepable_budget(
        &self,
        ordinal: u32,
        name: &str,
        limit: u64,
    ) -> Result<(SleepableBudget, Pool)> {
        let member = self.member(ordinal)?;
        let budget = member.pool.device().sleepable_budget(name, limit)?;
        let pool = member
            .options
            .clone()
            .within(&budget)
            .build(member.policy)?;
        Ok((budget, pool))
    }

    /// The budgets of a device that are still in use, oldest first.
    pub fn budgets(&self, ordinal: u32) -> Result<Vec<Budget>> {
        self.device(ordinal).map(Device::budgets)
    }

    /// Whether a free can return while the device still works on the buffer. Such a buffer may be
    /// dropped as soon as its work is queued.
    pub fn frees_asynchronously(&self) -> bool {
        self.members
            .iter()
            .any(|member| !member.pool.device().info().synchronous)
    }
}
