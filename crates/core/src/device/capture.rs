//! What a device must not do while a stream is captured into a graph.

use super::handle::Device;
use super::stream::Stream;
use crate::driver::{Result, Space};
use std::time::Duration;

/// How long opening a capture waits for other streams, whose idle memory it then releases too.
const WAIT_FOR_OTHER_STREAMS: Duration = Duration::from_millis(10);

/// A graph's pool packs less tightly than the one whose room it takes over, and offloaded weights
/// cannot give way during its capture. So they first give up this share of the limit.
const SHARE_FOR_A_GRAPH: u64 = 16;
const MOST_FOR_A_GRAPH: u64 = 1 << 30;

impl Device {
    /// Call it before a capture begins. With no limit, weights leave as much unused at all times.
    #[doc(hidden)]
    pub fn offload_for_capture(&self) {
        let (clients, ledger) = (&self.0.connection.clients, self.ledger(Space::Device));
        let margin = (ledger.limit_bytes().unwrap_or(0) / SHARE_FOR_A_GRAPH).min(MOST_FOR_A_GRAPH);
        let (offloaded, resident) = clients.weights(ledger);
        let missing = match resident < offloaded {
            true => margin,
            false => margin.saturating_sub(ledger.room()),
        };
        clients.offload(ledger, missing, WAIT_FOR_OTHER_STREAMS, u64::MAX);
    }
}

/// Keeps Stowage from spoiling a capture whose memory comes from elsewhere. While it lives, no
/// fence is recorded on its stream and nothing on the device goes back to the driver.
#[derive(Debug)]
#[must_use = "the capture is guarded until this is dropped"]
pub struct CaptureGuard(Stream);

impl Stream {
    /// Call it before the driver's capture begins, and drop the result after that ends. It neither
    /// trims nor waits for the device.
    pub fn guard_capture(&self) -> Result<CaptureGuard> {
        let (device, guard) = (&self.device().0, CaptureGuard(self.clone()));
        device.gate.close();
        device.timelines.begin_capture(self.timeline())?;
        Ok(guard)
    }

    /// Trims the device's pools, since their idle memory could not reach a capture of this stream later.
    #[doc(hidden)]
    pub fn make_room_for_capture(&self) {
        let device = self.device();
        let (patience, timelines) = (device.retry_timeout(), &device.0.timelines);
        let briefly = patience.min(WAIT_FOR_OTHER_STREAMS);
        device.offload_for_capture();
        if device.info().free_may_wait && !timelines.all_pass(&timelines.mark_all(), briefly) {
            return;
        }
        if device.has_pending_frees() {
            // The stream cannot be asked once it is captured.
            timelines.all_pass(&[timelines.mark(self.id())], patience);
        }
        (device.0.connection).log_failure(device.trim_within(briefly));
    }
}

impl Drop for CaptureGuard {
    fn drop(&mut self) {
        self.0.device().0.timelines.end_capture(self.0.timeline());
        self.0.device().0.gate.open();
    }
}
