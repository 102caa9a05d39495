//! Streams and fences. A stream is a queue and a timeline semaphore that counts our submissions to
//! it; a fence is a value of that semaphore.

use crate::context::Context;
use crate::error::{failed, invalid, unsupported};
use crate::lane::Lane;
use crate::queue::{Queue, wait};
use crate::timeline::Timeline;
use ash::vk;
use parking_lot::ReentrantMutexGuard;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use stowage_core::Result;

const SUBMITTING: &str = "submitting to a Vulkan queue";

/// A queue that Stowage submits to, or an engine's timeline that it only reads.
#[derive(Debug)]
pub struct VulkanStream {
    kind: Kind,
    /// Whether the queue is the caller's, who may destroy it once the stream is retired.
    is_borrowed: bool,
    retired: AtomicBool,
    pub(crate) context: Arc<Context>,
}

#[derive(Debug)]
enum Kind {
    Queue(Arc<Lane>),
    Engine(vk::Semaphore, Timeline),
}

/// A value of a timeline semaphore.
#[derive(Debug)]
pub struct VulkanFence {
    semaphore: vk::Semaphore,
    value: u64,
    /// The semaphore's owner, unless that is the engine.
    lane: Option<Arc<Lane>>,
    context: Arc<Context>,
}

impl VulkanStream {
    pub(crate) fn on_queue(context: &Arc<Context>, queue: vk::Queue) -> Result<Self> {
        Ok(Self {
            kind: Kind::Queue(context.create_lane(queue)?),
            is_borrowed: !context.queues.contains(&queue),
            retired: AtomicBool::new(false),
            context: context.clone(),
        })
    }

    pub(crate) fn on_timeline(
        context: &Arc<Context>,
        semaphore: vk::Semaphore,
        timeline: Timeline,
    ) -> Self {
        Self {
            kind: Kind::Engine(semaphore, timeline),
            is_borrowed: false,
            retired: AtomicBool::new(false),
            context: context.clone(),
        }
    }

    pub(crate) fn retire(&self) {
        self.retired.store(true, Relaxed);
        if let (Kind::Queue(lane), true) = (&self.kind, self.is_borrowed) {
            lane.close();
        }
    }

    fn check_not_retired(&self) -> Result<()> {
        match self.retired.load(Relaxed) {
            true => Err(invalid("the Vulkan stream has been retired")),
            false => Ok(()),
        }
    }

    /// Takes the queue's lock, which also keeps its owner from destroying it.
    pub(crate) fn lock_queue(&self) -> Result<ReentrantMutexGuard<'_, vk::Queue>> {
        let queue = self.lane()?.queue.raw.lock();
        self.check_not_retired().map(|()| queue)
    }

    pub(crate) fn is_locked_by_caller(&self) -> bool {
        matches!(&self.kind, Kind::Queue(lane) if lane.queue.raw.is_owned_by_current_thread())
    }

    /// Gives the engine the queue, behind every bind so far.
    pub(crate) fn lend_queue<T>(&self, submit: impl FnOnce(vk::Queue) -> T) -> Result<T> {
        let (lane, queue) = (self.lane()?, self.lock_queue()?);
        if lane.is_behind_binds() {
            self.submit(|_| {})?;
        }
        lane.queue.loans.lock().open += 1;
        let _loan = Loan(&self.context, &lane.queue);
        Ok(submit(*queue))
    }

    fn lane(&self) -> Result<&Arc<Lane>> {
        match &self.kind {
            Kind::Queue(lane) => Ok(lane),
            Kind::Engine(..) => Err(unsupported(
                "the stream is the engine's timeline, which Stowage never submits to; fill and copy on a stream with a queue",
            )),
        }
    }

    /// Submits what `record` records, ordered after all earlier work and before all later.
    pub(crate) fn submit(&self, record: impl FnOnce(vk::CommandBuffer)) -> Result<VulkanFence> {
        self.submit_after(None, record)
    }

    pub(crate) fn submit_after(
        &self,
        after: Option<(&Arc<Lane>, u64)>,
        record: impl FnOnce(vk::CommandBuffer),
    ) -> Result<VulkanFence> {
        let (lane, _queue) = (self.lane()?, self.lock_queue()?);
        let value = lane.submit(&self.context.device, after, record);
        Ok(self.fence_at(lane, value.map_err(failed(SUBMITTING))?))
    }

    fn fence_at(&self, lane: &Arc<Lane>, value: u64) -> VulkanFence {
        VulkanFence {
            semaphore: lane.semaphore,
            value,
            lane: Some(lane.clone()),
            context: self.context.clone(),
        }
    }

    /// Submits a fence, or promises one if the engine has the queue on another thread.
    fn submit_or_promise(&self, lane: &Arc<Lane>) -> Result<VulkanFence> {
        match lane.queue.lock_unless_lent() {
            Ok(_queue) => self.submit(|_| {}),
            Err(mut loans) => {
                loans.has_promises = true;
                Ok(self.fence_at(lane, lane.promise()))
            }
        }
    }

    pub(crate) fn record_fence(&self) -> Result<VulkanFence> {
        self.check_not_retired()?;
        match &self.kind {
            // Not the last value: the engine may have submitted since, and the host needs a barrier.
            Kind::Queue(lane) => self.submit_or_promise(lane),
            Kind::Engine(semaphore, timeline) => Ok(VulkanFence {
                semaphore: *semaphore,
                value: timeline.announced(),
                lane: None,
                context: self.context.clone(),
            }),
        }
    }

    pub(crate) fn order_after(&self, fence: &VulkanFence) -> Result<()> {
        self.check_not_retired()?;
        match (&self.kind, &fence.lane) {
            (Kind::Queue(_), Some(lane)) if Arc::ptr_eq(&self.context, &fence.context) => {
                // A queue that waited for a promise could block the submission that keeps it.
                (lane.keep_promise(&self.context.device, fence.value))
                    .map_err(failed(SUBMITTING))?;
                self.submit_after(Some((lane, fence.value)), |_| {})
                    .map(drop)
            }
            // An engine's value may not be submitted yet. A queue that waited for it would block
            // the very submission that signals it. Nor can a queue wait for another device.
            _ => fence.finish(),
        }
    }
}

/// The engine's turn at a queue, whose lock this thread holds.
struct Loan<'a>(&'a Context, &'a Arc<Queue>);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let has_promises = {
            let loans = &mut *self.1.loans.lock();
            loans.open -= 1;
            std::mem::take(&mut loans.has_promises)
        };
        if has_promises {
            self.0.keep_promises(self.1);
        }
    }
}

impl VulkanFence {
    /// An engine announces its timeline's values before it submits them, if it ever does.
    pub(crate) fn is_submitted(&self) -> bool {
        (self.lane.as_ref()).is_some_and(|lane| !lane.owes(self.value))
    }

    pub(crate) fn wait(&self, timeout: Duration) -> Result<bool> {
        // The engine's own thread may be waiting, or may have failed to submit.
        if let Some(lane) = self.lane.as_ref().filter(|lane| lane.owes(self.value))
            && let Some(_queue) = lane.queue.raw.try_lock()
        {
            (lane.keep_promise(&self.context.device, self.value)).map_err(failed(SUBMITTING))?;
        }
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        match wait(
            &self.context.device,
            self.semaphore,
            self.value,
            nanoseconds,
        ) {
            Ok(()) => Ok(true),
            Err(vk::Result::TIMEOUT) => Ok(false),
            Err(result) => Err(failed("vkWaitSemaphores")(result)),
        }
    }

    /// Waits however long it takes. After any error but a lost device, the work may still run.
    pub(crate) fn finish(&self) -> Result<()> {
        while !self.wait(Duration::from_secs(1))? {}
        Ok(())
    }
}
