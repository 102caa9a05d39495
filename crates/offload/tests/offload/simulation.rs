//! Random programs, on a mock that objects to any race and to memory that is taken from under work.

use crate::rig::*;
use std::time::Duration;
use stowage_core::{ErrorKind, Space};
use stowage_pool::Request;

#[test]
fn no_order_stall_request_or_failing_driver_call_makes_a_race_or_a_leak() {
    let seeds = std::env::var("STOWAGE_OFFLOAD_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        for has_pages in [true, false] {
            println!("seed {seed}");
            let mock = mock()
                .without_data()
                .with_info(|info| info.paging = info.paging.filter(|_| has_pages));
            on(mock, 256 * MIB, |rig| {
                random_program(rig, &mut fastrand::Rng::with_seed(seed))
            });
        }
    }
}

fn random_program(rig: &Rig, random: &mut fastrand::Rng) {
    let mock = rig.mock.as_ref().unwrap();
    rig.device.set_retry_timeout(Duration::ZERO);
    let pinned = stowage_pool::Pool::builder(&rig.device).space(Space::Pinned);
    let pinned = pinned.build(stowage_pool::Policy::DIRECT).unwrap();
    let models = ["a", "b"].map(|name| {
        let mut builder = stowage_offload::Weights::builder(&rig.pool, name);
        for _ in 0..random.usize(3..12) {
            let size = [1000, UNIT, 5 * UNIT, 40 * MIB, 70 * MIB][random.usize(..5)];
            builder = builder.unit([stowage_offload::Source::pinned(
                pinned.allocate(size).unwrap().share(),
            )]);
        }
        builder.build().unwrap()
    });
    let streams = [(); 2].map(|()| rig.device.create_stream().unwrap());
    let queues = streams.each_ref().map(|stream| mock.queue(stream).unwrap());
    let mut outputs = streams
        .each_ref()
        .map(|stream| pinned.allocate(Request::new(256).stream(stream)).unwrap());
    let (mut others, mut model, mut unit, mut at, mut served) = (Vec::new(), 0, 0, 0, 0);
    for _ in 0..400 {
        match random.u32(..40) {
            0 => model = 1 - model,
            1 => unit = random.usize(..64),
            2 => at = 1 - at,
            3 => queues[random.usize(..2)].stall(),
            4..7 => queues[random.usize(..2)].resume(),
            7 => queues[random.usize(..2)].advance(random.u64(..20)),
            8 => others.extend(rig.pool.allocate(random.u64(1..80 * MIB)).ok()),
            9 | 10 => drop(others.pop()),
            11 => mock.refuse(random.u64(..3)),
            12 => mock.fail_call(random.u64(..30), ErrorKind::Driver),
            _ => {
                unit = (unit + 1) % models[model].units();
                let Ok(parts) = models[model].acquire(unit, &streams[at]) else {
                    continue;
                };
                for offset in [0, parts[0].size() - 256] {
                    served += u32::from(
                        outputs[at]
                            .copy_from(&streams[at], 0, &parts[0], offset, 256)
                            .is_ok(),
                    );
                }
            }
        }
    }
    assert!(served > 50);
    mock.fail_call(u64::MAX, ErrorKind::Driver);
    mock.refuse(0);
    queues.iter().for_each(stowage_mock::Queue::resume);
    others.clear();
    rig.pool.allocate(Request::new(256 * MIB)).unwrap();
}

#[test]
fn threads_that_share_models_and_allocate_all_read_their_own_bytes_and_none_fails() {
    on_each_device(10 * UNIT, |rig| {
        rig.device.set_retry_timeout(Duration::from_secs(30));
        let models = ["a", "b"].map(|name| rig.model(name, &[UNIT; 7]));
        std::thread::scope(|scope| {
            for seed in 0..3 {
                let weights = &models[seed as usize % 2];
                scope.spawn(move || {
                    let (mut random, stream) = (
                        fastrand::Rng::with_seed(seed),
                        rig.device.create_stream().unwrap(),
                    );
                    for _ in 0..10 {
                        let request = Request::new(random.u64(1..=2 * UNIT)).stream(&stream);
                        let (_other, mut outputs) =
                            (rig.pool.allocate(request).unwrap(), Outputs::default());
                        rig.queue(
                            weights,
                            (0..7).filter(|_| random.u8(..8) != 0),
                            &stream,
                            &mut outputs,
                        );
                        outputs.check(&stream);
                    }
                });
            }
        });
    });
}
