//! What a request does when it does not fit: collect, trim, call back, wait, explain.

use super::{Event, Shared};
use crate::{Block, Error, ErrorKind, Need, Pressure, Result};
use std::cell::Cell;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a stream is worth waiting for when the other choice is to hold more memory. Fences are
/// recorded late, so even an idle stream's is not passed at the first look.
const PATIENCE: Duration = Duration::from_millis(10);
/// Fences are polled, at intervals that grow from the first of these to the second.
const NAPS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(2)];

thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

/// A final answer, or the refusal that more work may overcome.
type Attempt = ControlFlow<Result<Block>, Error>;

impl Shared {
    pub(super) fn find(&self, mut need: Need<'_>, retry: bool) -> Result<Block> {
        let device = &self.supply.device;
        device.0.check_alive()?;
        let observe_failure = || {
            self.observe(|| Event::OutOfMemory {
                size: need.size,
                stream: need.stream,
                name: need.name,
            })
        };
        if let Err(error) = self.check_can_fit(need.size) {
            if retry && need.size <= self.largest {
                observe_failure();
            }
            return Err(error);
        }
        if retry && !device.info().synchronous {
            need.patience = PATIENCE.min(device.retry_timeout());
        }
        let refusal = match self.attempts(need, retry) {
            Break(answer) => return answer,
            Continue(refusal) => refusal,
        };
        device.0.check_alive()?;
        let error = Error::explained(self.explain(&need, &refusal));
        if retry {
            tracing::warn!(device = %device.info(), "{error}");
            observe_failure();
        }
        Err(error)
    }

    fn attempts(&self, mut need: Need<'_>, retry: bool) -> Attempt {
        let core = &self.supply.device.0;
        let mut seen = core.progress.events();
        let mut refusal = self.attempt(&need)?;
        (need.exact, need.patience) = (true, Duration::ZERO);
        let mut reclaim_and_attempt = |refusal, forced: bool| {
            self.reclaim(&need);
            // Asking again with nothing changed would only bother the driver.
            let before = std::mem::replace(&mut seen, core.progress.events());
            let outcome = if forced || seen != before {
                self.attempt(&need)
            } else {
                Continue(refusal)
            };
            outcome.map_continue(|refusal| (refusal, seen))
        };
        (refusal, _) = reclaim_and_attempt(refusal, false)?;
        if !retry {
            return Continue(refusal);
        }
        let deadline = Instant::now() + self.supply.device.retry_timeout();
        self.call_pressure_callback(&need);
        let _watch = Watch::new(self.rivals(&need));
        let (mut nap, mut forced) = (NAPS[0], true);
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            // The last look is forced too: another process's frees make no event here.
            let events;
            (refusal, events) = reclaim_and_attempt(refusal, forced || left.is_zero())?;
            if left.is_zero() {
                return Continue(refusal);
            }
            core.progress.wait(events, nap.min(left));
            (nap, forced) = (NAPS[1].min(nap * 2), false);
        }
    }

    fn attempt(&self, need: &Need<'_>) -> Attempt {
        self.log_failure(self.collect(Duration::ZERO));
        match self.allocator.allocate(need) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                match self.supply.device.0.check_alive() {
                    Ok(()) => Continue(error),
                    Err(lost) => Break(Err(lost)),
                }
            }
            Err(error) => Break(Err(error)),
            Ok(block) => Break(self.accept(block).inspect_err(|_| {
                // SAFETY: it was never handed out.
                self.log_failure(unsafe { self.allocator.deallocate(block) });
            })),
        }
    }

    fn accept(&self, block: Block) -> Result<Block> {
        // Safe code can build an allocator on another pool's supply, whose streams are not ours.
        // SAFETY: the block is live.
        if !unsafe { block.region.as_ref() }.is_from(&self.supply) {
            return Err(Error::invalid(
                "the pool's allocator was made on another pool's supply",
            ));
        }
        // On a lost device, pending memory counts as idle and must reach nobody.
        self.supply.device.0.check_alive().map(|()| block)
    }

    /// The pools whose memory stands in this request's way. A full budget is its own affair.
    pub(super) fn rivals(&self, need: &Need<'_>) -> Vec<Arc<Self>> {
        let device = &self.supply.device;
        let full_budget = self
            .budget
            .as_ref()
            .filter(|budget| budget.ledger.room() < self.supply.round_size(need.size));
        device.pools_under(
            full_budget.map_or(device.ledger(self.supply.space), |budget| &budget.ledger),
        )
    }

    fn reclaim(&self, need: &Need<'_>) {
        for pool in self
            .rivals(need)
            .iter()
            .filter(|pool| !std::ptr::eq(&***pool, self))
        {
            self.log_failure(pool.trim(0, Duration::ZERO));
        }
        // Its own frees are collected last, to be reused instead of released.
        self.log_failure(self.trim_allocator(0, Duration::ZERO));
        self.log_failure(self.collect(Duration::ZERO));
    }

    fn call_pressure_callback(&self, need: &Need<'_>) {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                IN_CALLBACK.set(false);
            }
        }
        let callback = self.supply.device.0.on_pressure.lock().clone();
        if let Some(callback) = callback
            && !IN_CALLBACK.replace(true)
        {
            let _leave = Leave;
            let budget = self.budget.as_ref().map(|budget| budget.name().to_owned());
            callback(&Pressure {
                requested_bytes: need.size,
                space: self.supply.space,
                budget,
            });
        }
    }

    /// For a failure that is not this caller's, such as releasing somebody else's region.
    pub(super) fn log_failure(&self, result: Result<()>) {
        if let Err(error) = result {
            tracing::warn!(device = %self.supply.device.info(), %error, "could not give memory back");
        }
    }
}

/// Keeps pools off their warm path, whose frees wake nobody.
struct Watch(Vec<Arc<Shared>>);

impl Watch {
    fn new(pools: Vec<Arc<Shared>>) -> Self {
        pools
            .iter()
            .for_each(|pool| pool.warm.state.lock().tally.detours += 1);
        Self(pools)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|pool| pool.warm.state.lock().tally.detours -= 1);
    }
}
