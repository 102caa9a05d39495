//! Models whose every byte is known, on each kind of device.

use std::time::Duration;
use stowage_core::{Buffer, Device, Space, Stream};
use stowage_host::Host;
use stowage_mock::Mock;
use stowage_offload::{Source, Weights};
use stowage_pool::{Policy, Pool, Request};

pub const MIB: u64 = 1 << 20;
/// One page of the mock.
pub const UNIT: u64 = 2 * MIB;
/// What a kernel reads from each end of a unit.
const SAMPLE: u64 = 256;

pub struct Rig {
    pub device: Device,
    pub pool: Pool,
    pub stream: Stream,
    pub mock: Option<Mock>,
    /// Where kernels write. It is pinned, and so takes none of the limit.
    pinned: Pool,
}

/// The copies that kernels have been told to make, each with what it should then hold.
#[derive(Default)]
pub struct Outputs(Vec<(Buffer, Vec<u8>)>);

pub fn mock() -> Mock {
    Mock::new(0, 64 << 30)
}

/// Runs a test with memory that can be mapped twice, with no virtual memory, and on the host.
pub fn on_each_device(limit: u64, test: impl Fn(&Rig)) {
    on_each_mock(limit, &test);
    println!("on the host");
    Rig::run(Device::new(Host::new(0)).unwrap(), None, limit, test);
}

pub fn on_each_mock(limit: u64, test: impl Fn(&Rig)) {
    for mock in [mock(), mock().with_info(|info| info.paging = None)] {
        on(mock, limit, &test);
    }
}

pub fn on(mock: Mock, limit: u64, test: impl Fn(&Rig)) {
    let device = mock.device().unwrap();
    println!("with {:?}", device.info().paging);
    Rig::run(device, Some(mock.clone()), limit, test);
    assert_eq!((mock.violations(), mock.held_bytes()), (vec![], 0));
}

/// Differs from unit to unit, and along each.
pub fn bytes_of(unit: usize, size: u64) -> Vec<u8> {
    let period = Vec::from_iter((0..251).map(|at| (at + 7 * unit) as u8));
    let mut bytes = period.repeat(size.div_ceil(251) as usize);
    bytes.truncate(size as usize);
    bytes
}

pub fn model_in(pool: &Pool, name: &str, sizes: &[u64]) -> Weights {
    let sources = (0..)
        .zip(sizes)
        .map(|(unit, &size)| [Source::memory(bytes_of(unit, size))]);
    (sources.fold(Weights::builder(pool, name), |builder, unit| {
        builder.unit(unit)
    }))
    .build()
    .unwrap()
}

impl Rig {
    fn run(device: Device, mock: Option<Mock>, limit: u64, test: impl Fn(&Rig)) {
        device.set_limit(Space::Device, Some(limit)).unwrap();
        device.set_retry_timeout(Duration::from_millis(20));
        let pinned = Pool::builder(&device).space(Space::Pinned);
        let rig = std::mem::ManuallyDrop::new(Self {
            pool: Policy::AUTO.pool(&device).unwrap(),
            pinned: pinned.build(Policy::DIRECT).unwrap(),
            stream: device.create_stream().unwrap(),
            device,
            mock,
        });
        // After a panic, its teardown would wait for any stream that the test left stalled.
        test(&rig);
        drop(std::mem::ManuallyDrop::into_inner(rig));
    }

    pub fn model(&self, name: &str, sizes: &[u64]) -> Weights {
        model_in(&self.pool, name, sizes)
    }

    /// Queues a kernel for each unit, which copies both its ends.
    pub fn queue(
        &self,
        weights: &Weights,
        units: impl IntoIterator<Item = usize>,
        stream: &Stream,
        outputs: &mut Outputs,
    ) {
        for unit in units {
            let part = &weights.acquire(unit, stream).unwrap()[0];
            let mut output = self
                .pinned
                .allocate(Request::new(2 * SAMPLE).stream(stream))
                .unwrap();
            let mut expected = Vec::new();
            for (to, from) in [(0, 0), (SAMPLE, part.size() - SAMPLE)] {
                output.copy_from(stream, to, part, from, SAMPLE).unwrap();
                expected
                    .extend((from..from + SAMPLE).map(|at| (at as usize % 251 + 7 * unit) as u8));
            }
            outputs.0.push((output, expected));
        }
    }

    /// Runs and checks some passes, and returns the bytes that the last one uploaded.
    pub fn passes(&self, weights: &Weights, count: usize) -> u64 {
        let mut before = 0;
        for _ in 0..count {
            let mut outputs = Outputs::default();
            before = weights.stats().uploaded_bytes;
            self.queue(weights, 0..weights.units(), &self.stream, &mut outputs);
            outputs.check(&self.stream);
        }
        weights.stats().uploaded_bytes - before
    }
}

impl Outputs {
    pub fn check(self, stream: &Stream) {
        for (kernel, (output, expected)) in self.0.into_iter().enumerate() {
            let mut found = vec![0; expected.len()];
            output.read(stream, 0, &mut found).unwrap();
            assert!(found == expected, "kernel {kernel} read other bytes");
        }
    }
}
