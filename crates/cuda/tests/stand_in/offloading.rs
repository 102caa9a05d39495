//! Offloaded weights, eagerly and in graphs.

use crate::MIB;
use crate::engine::*;
use std::ptr::null_mut;
use std::time::Duration;
use stowage_core::{Buffer, ErrorKind, Space, Stream};
use stowage_cuda::{CudaBufferExt, CudaStreamExt};
use stowage_cuda_stand_in::StandIn;
use stowage_offload::{Source, Weights};
use stowage_pool::{Policy, Pool};

const LAYERS: usize = 9;
const LAYER: u64 = 2 * MIB;
const ROOM: u64 = 5 * LAYER;

struct Engine<'a> {
    driver: &'a StandIn,
    weights: Weights,
    stream: Stream,
    /// Each layer's kernel copies the last byte of its weights to here.
    output: Buffer,
    pool: Pool,
}

fn with_engine(pinned_limit: Option<u64>, test: impl FnOnce(&mut Engine<'_>)) {
    let driver = StandIn::load();
    {
        let device = device(0);
        device.set_limit(Space::Device, Some(ROOM)).unwrap();
        device.set_limit(Space::Pinned, pinned_limit).unwrap();
        device.set_retry_timeout(Duration::from_millis(20));
        cu!(driver, cuCtxSetCurrent(context_of(&device)));
        let pinned = Pool::builder(&device)
            .space(Space::Pinned)
            .build(Policy::DIRECT);
        let (output, pool) = (
            pinned.unwrap().allocate(256).unwrap(),
            Policy::AUTO.pool(&device).unwrap(),
        );
        let layers = (1..=LAYERS as u8).map(|value| [Source::memory(vec![value; LAYER as usize])]);
        let builder = layers.fold(Weights::builder(&pool, "model"), |builder, layer| {
            builder.unit(layer)
        });
        let (weights, stream) = (builder.build().unwrap(), device.create_stream().unwrap());
        output.use_on(&stream).unwrap();
        test(&mut Engine {
            driver: &driver,
            weights,
            stream,
            output,
            pool,
        });
    }
    driver.assert_clean();
}

impl Engine<'_> {
    fn raw(&self) -> Handle {
        self.stream.cuda_stream().unwrap()
    }

    fn queue_pass(&self) -> stowage_core::Result<()> {
        for layer in 0..LAYERS {
            let unit = self.weights.acquire(layer, &self.stream)?;
            let from = unit[0].cuda_pointer()? + LAYER - 1;
            let to = self.output.cuda_pointer()? + layer as u64;
            cu!(self.driver, cuMemcpyAsync(to, from, 1u64, self.raw()));
        }
        Ok(())
    }

    fn check(&mut self) {
        let output = &mut self.output.as_mut_slice().unwrap()[..LAYERS];
        assert_eq!(output, Vec::from_iter(1..=LAYERS as u8));
        output.fill(0);
    }

    fn passes(&mut self, count: usize) {
        for _ in 0..count {
            self.queue_pass().unwrap();
            self.check();
        }
    }

    /// Returns the executable graph.
    fn capture(&self, is_announced: bool) -> stowage_core::Result<Handle> {
        self.capture_after(is_announced, || ())
    }

    fn capture_after(
        &self,
        is_announced: bool,
        first: impl FnOnce(),
    ) -> stowage_core::Result<Handle> {
        let _guard = is_announced.then(|| self.stream.guard_capture().unwrap());
        let (mut graph, mut executable): (Handle, Handle) = (null_mut(), null_mut());
        cu!(self.driver, cuStreamBeginCapture_v2(self.raw(), 0u32));
        first();
        let queued = self.queue_pass();
        cu!(self.driver, cuStreamEndCapture(self.raw(), &raw mut graph));
        if queued.is_ok() {
            cu!(
                self.driver,
                cuGraphInstantiateWithFlags(&raw mut executable, graph, 0u64)
            );
        }
        cu!(self.driver, cuGraphDestroy(graph));
        queued.map(|()| executable)
    }

    fn count(&self, name: &str) -> u64 {
        // SAFETY: each of the counters takes nothing and returns a count.
        unsafe { self.driver.symbol::<unsafe extern "C" fn() -> u64>(name)() }
    }
}

#[test]
fn a_steady_pass_neither_waits_nor_maps_and_each_layer_reads_its_own_bytes() {
    with_engine(None, |engine| {
        engine.passes(3);
        let driver = engine.driver;
        let calls = || {
            [
                "cuMemMap",
                "cuMemUnmap",
                "cuMemCreate",
                "cuStreamSynchronize",
            ]
            .map(|name| driver.calls(name))
        };
        let before = (calls(), engine.count("stand_in_tick"));
        driver.stall(engine.raw(), true);
        (0..3).for_each(|_| engine.queue_pass().unwrap());
        assert_eq!((calls(), engine.count("stand_in_tick")), before);
        driver.stall(engine.raw(), false);
        engine.check();
    });
}

#[test]
fn at_the_pinned_limit_uploads_go_through_the_ring() {
    with_engine(Some(MIB + 256), |engine| {
        engine.passes(3);
        assert_eq!(engine.weights.stats().pinned_bytes, MIB / 2);
        assert_eq!(engine.driver.calls("cuStreamSynchronize"), 0);
        let error = engine.capture(true).unwrap_err();
        assert!(
            error.to_string().contains("only from pinned memory"),
            "{error}"
        );
        engine.passes(1);
    });
}

#[test]
fn graphs_cover_a_whole_pass_and_take_turns_with_eager_ones() {
    for (is_announced, warm_ups) in [(true, 2), (true, 0), (false, 2)] {
        with_engine(None, |engine| {
            engine.passes(warm_ups);
            let graphs = [(); 2].map(|()| engine.capture(is_announced).unwrap());
            for (turn, graph) in graphs.into_iter().cycle().take(4).enumerate() {
                let before = engine.count("stand_in_uploaded_bytes");
                engine.driver.stall(engine.raw(), turn < 2);
                (0..2).for_each(|_| cu!(engine.driver, cuGraphLaunch(graph, engine.raw())));
                engine.driver.stall(engine.raw(), false);
                engine.check();
                assert_eq!(
                    engine.count("stand_in_uploaded_bytes") - before,
                    2 * 6 * LAYER
                );
                engine.passes(1);
                // What this leaves in a slot is gone after the next launch.
                drop(engine.weights.acquire(0, &engine.stream).unwrap());
                engine.stream.synchronize().unwrap();
            }
            let error = engine.pool.allocate(LAYER).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            graphs
                .into_iter()
                .for_each(|graph| cu!(engine.driver, cuGraphExecDestroy(graph)));
            engine.weights.forget_graphs().unwrap();
            let _other = engine.pool.allocate(2 * LAYER).unwrap();
            engine.passes(2);
        });
    }
}

#[test]
fn a_unit_that_is_held_as_a_capture_begins_is_uploaded_by_the_graph_too() {
    with_engine(None, |engine| {
        engine.passes(2);
        let held = engine.weights.acquire(0, &engine.stream).unwrap();
        let graph = engine.capture_after(true, || {
            let again = engine.weights.acquire(0, &engine.stream);
            drop((again, held));
        });
        let graph = graph.unwrap();
        (0..2).for_each(|_| cu!(engine.driver, cuGraphLaunch(graph, engine.raw())));
        engine.check();
        cu!(engine.driver, cuGraphExecDestroy(graph));
    });
}
