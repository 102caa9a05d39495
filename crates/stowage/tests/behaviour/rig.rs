//! A pool on a mock, which must end with nothing held and no rule broken.

use std::time::{Duration, Instant};
use stowage::{Buffer, Device, ErrorKind, Policy, Pool, Request, Space, Stream};
use stowage_mock::{Mock, Queue};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const ALL: [Policy; 4] = [
    Policy::DIRECT,
    Policy::FREE_LIST,
    Policy::BFC,
    Policy::PAGED,
];
pub const CACHING: [Policy; 3] = [Policy::FREE_LIST, Policy::BFC, Policy::PAGED];
pub const SPLITTING: [Policy; 2] = [Policy::BFC, Policy::PAGED];
/// For a wait that is meant to be ended by something else.
pub const LONG: Duration = Duration::from_secs(30);

pub struct Rig {
    pub mock: Mock,
    pub device: Device,
    pub pool: Pool,
}

/// Runs `test` for each policy on a mock of 64 GiB, where nothing waits unless it asks to.
pub fn each(policies: &[Policy], limit: Option<u64>, test: impl Fn(&Rig)) {
    each_on(|| Mock::new(0, 64 * GIB), policies, limit, test);
}

pub fn each_on(
    mock: impl Fn() -> Mock,
    policies: &[Policy],
    limit: Option<u64>,
    test: impl Fn(&Rig),
) {
    for policy in policies {
        println!("on {policy:?}");
        let mock = mock();
        let device = mock.device().unwrap();
        device.set_limit(Space::Device, limit).unwrap();
        device.set_retry_timeout(Duration::ZERO);
        let rig = Rig {
            pool: policy.pool(&device).unwrap(),
            mock: mock.clone(),
            device,
        };
        if let Err(panic) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&rig))) {
            // Its teardown would wait for any stream that the test left stalled.
            std::mem::forget(rig);
            std::panic::resume_unwind(panic);
        }
        drop(rig);
        assert_eq!((mock.violations(), mock.held_bytes()), (vec![], 0));
    }
}

impl Rig {
    pub fn stream(&self) -> (Stream, Queue) {
        let stream = self.device.create_stream().unwrap();
        let queue = self.mock.queue(&stream).unwrap();
        (stream, queue)
    }

    pub fn stalled(&self) -> (Stream, Queue) {
        let (stream, queue) = self.stream();
        queue.stall();
        (stream, queue)
    }

    /// A buffer with a write queued on its stream.
    pub fn written(&self, stream: &Stream, size: u64, value: u8) -> Buffer {
        let mut buffer = self
            .pool
            .allocate(Request::new(size).stream(stream))
            .unwrap();
        buffer.fill(stream, value).unwrap();
        buffer
    }

    pub fn refusal<'a>(&self, request: impl Into<Request<'a>>) -> ErrorKind {
        self.pool.allocate(request).unwrap_err().kind()
    }
}

pub fn contents(buffer: &Buffer, stream: &Stream) -> Vec<u8> {
    let mut bytes = vec![0; buffer.size() as usize];
    buffer.read(stream, 0, &mut bytes).unwrap();
    bytes
}

pub fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LONG, "the condition never held");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Returns a function that waits until a request has reached the pressure callback.
pub fn pressure_signal(device: &Device) -> impl Fn() + use<> {
    let (sender, receiver) = std::sync::mpsc::channel();
    device.on_pressure(move |_| _ = sender.send(()));
    move || {
        receiver
            .recv_timeout(LONG)
            .expect("no request ran out of memory")
    }
}
