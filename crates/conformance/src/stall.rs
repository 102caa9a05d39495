//! A stalled stream that cannot deadlock a case.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

/// For a case that goes on to wait for the stream: long enough for unordered work to overtake it.
pub(crate) const BRIEFLY: Duration = Duration::from_millis(30);
/// For a case that ends the stall itself.
pub(crate) const UNTIL_DROPPED: Duration = Duration::from_secs(2);

pub(crate) const NO_STALL: &str = "the suite was given no way to stall a stream";

/// Ends when it is dropped or its time is up. Streams may share one queue, and any driver call may
/// wait for the whole device, so the time is what keeps a correct backend from hanging.
pub(crate) struct Stall {
    ended: Arc<AtomicBool>,
    end: Sender<()>,
    timer: Option<JoinHandle<()>>,
}

impl Stall {
    pub fn new(guard: Box<dyn Send>, longest: Duration) -> Self {
        let (ended, (end, told)) = (Arc::new(AtomicBool::new(false)), channel());
        let flag = ended.clone();
        let timer = Some(std::thread::spawn(move || {
            let _ = told.recv_timeout(longest);
            flag.store(true, SeqCst);
            drop(guard);
        }));
        Self { ended, end, timer }
    }

    /// While this is false, no work queued behind the stall has run.
    pub fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        // Both fail only if the timer is already gone.
        let _ = self.end.send(());
        let _ = self.timer.take().map(JoinHandle::join);
    }
}
