//! Budgets that sleep.

use crate::rig::*;
use stowage::{Buffer, Contents, ErrorKind, Policy, Pool, Request, SleepableBudget, Space, Stream};
use stowage_mock::Mock;

/// Runs `test` with a sleepable budget and a pool in it, on a device of `total` bytes.
fn each_budget(total: u64, test: impl Fn(&Rig, &SleepableBudget, &Pool)) {
    for policy in ALL {
        each_on(
            || Mock::new(0, total),
            &[Policy::DIRECT],
            None,
            |rig| {
                println!("in a budget of {policy}");
                let budget = rig.device.sleepable_budget("model", total).unwrap();
                test(rig, &budget, &policy.pool_in(&budget).unwrap());
            },
        );
    }
}

fn patterned(pool: &Pool, stream: &Stream, count: u8, size: u64) -> Vec<Buffer> {
    let one = |value| {
        let mut buffer = pool.allocate(Request::new(size).stream(stream)).unwrap();
        buffer.fill(stream, value).unwrap();
        buffer
    };
    (1..=count).map(one).collect()
}

fn have_their_patterns(buffers: &[Buffer], stream: &Stream) -> bool {
    (buffers.iter().zip(1..))
        .all(|(buffer, value)| contents(buffer, stream) == vec![value; buffer.size() as usize])
}

#[test]
fn a_wake_that_does_not_fit_holds_nothing_and_keeps_the_backup() {
    each_budget(100 * MIB, |rig, budget, pool| {
        let (stream, _) = rig.stream();
        let buffers = patterned(pool, &stream, 8, 10 * MIB);
        budget.sleep(Contents::Keep).unwrap();
        assert_eq!(rig.device.free_memory(), Some(100 * MIB));
        let other = rig.pool.allocate(60 * MIB).unwrap();
        let error = budget.wake().unwrap_err();
        assert_eq!(
            error.out_of_memory().unwrap().live_bytes,
            60 * MIB,
            "{error}"
        );
        assert_eq!(
            (budget.usage().held_bytes, rig.device.free_memory()),
            (0, Some(40 * MIB))
        );
        drop(other);
        budget.wake().unwrap();
        assert!(have_their_patterns(&buffers, &stream));
        assert_eq!(rig.device.usage(Space::Pinned).held_bytes, 0);
    });
}

#[test]
fn sleep_waits_for_writes_repeats_do_nothing_and_access_is_an_error() {
    each_budget(GIB, |rig, budget, pool| {
        let (stream, queue) = rig.stalled();
        let mut buffers = patterned(pool, &stream, 3, 3 * MIB);
        std::thread::scope(|scope| {
            scope.spawn(|| budget.sleep(Contents::Keep).unwrap());
            until(|| budget.is_asleep());
            queue.resume();
        });
        budget.sleep(Contents::Discard).unwrap();
        buffers.pop();
        pool.trim().unwrap();
        let mut outside = rig.written(&stream, KIB, 0);
        for refused in [
            buffers[0].fill(&stream, 9),
            buffers[0].read(&stream, 0, &mut [0]),
            outside.copy_from(&stream, 0, &buffers[0], 0, 1),
            pool.allocate(1).map(drop),
            pool.growable(MIB).and_then(|mut cache| cache.resize(1)),
            budget.stay_awake().map(drop),
        ] {
            assert!(
                refused
                    .unwrap_err()
                    .to_string()
                    .contains("\"model\" is asleep")
            );
        }
        budget.wake().unwrap();
        budget.wake().unwrap();
        assert!(have_their_patterns(&buffers, &stream));
        assert!(have_their_patterns(
            &patterned(pool, &stream, 2, 5 * MIB),
            &stream
        ));
    });
}

#[test]
fn the_backup_is_no_larger_than_what_is_live() {
    for policy in ALL {
        let device = Mock::new(0, 64 * GIB).without_data().device().unwrap();
        let budget = device.sleepable_budget("model", 8 * GIB).unwrap();
        let (pool, size) = (policy.pool_in(&budget).unwrap(), 129 * MIB + 512 * KIB);
        let _buffers: Vec<_> = (0..28)
            .map(|_| pool.allocate(Request::new(size).long_lived(true)).unwrap())
            .collect();
        budget.sleep(Contents::Keep).unwrap();
        let pinned = device.usage(Space::Pinned).held_bytes;
        assert!(
            (28 * size..28 * size * 102 / 100).contains(&pinned),
            "{policy}: {pinned}"
        );
    }
}

#[test]
fn a_sleep_that_fails_leaves_the_budget_awake() {
    each_budget(GIB, |rig, budget, pool| {
        let (stream, _) = rig.stream();
        let buffers = patterned(pool, &stream, 3, 4 * MIB);
        let awake = budget.stay_awake().unwrap();
        assert!(
            budget
                .sleep(Contents::Discard)
                .unwrap_err()
                .to_string()
                .contains("in use")
        );
        drop(awake);
        let capture = Policy::BFC.capture(&stream).unwrap();
        assert!(
            budget
                .sleep(Contents::Discard)
                .unwrap_err()
                .to_string()
                .contains("captur")
        );
        drop(capture);
        rig.device.set_limit(Space::Pinned, Some(10 * MIB)).unwrap();
        assert!(budget.sleep(Contents::Keep).is_err());
        assert_eq!(rig.device.usage(Space::Pinned).held_bytes, 0);
        assert!(have_their_patterns(&buffers, &stream));
    });
}

#[test]
fn a_failure_of_any_driver_call_loses_no_contents() {
    for skipped in 0..50 {
        let mock = Mock::new(0, GIB);
        let device = mock.device().unwrap();
        let (budget, stream) = (
            device.sleepable_budget("model", GIB).unwrap(),
            device.create_stream().unwrap(),
        );
        let buffers = patterned(&Policy::DIRECT.pool_in(&budget).unwrap(), &stream, 3, KIB);
        mock.fail_call(skipped, ErrorKind::Driver);
        _ = budget.sleep(Contents::Keep).and_then(|()| budget.wake());
        mock.fail_call(u64::MAX, ErrorKind::Driver);
        budget.wake().unwrap();
        assert!(have_their_patterns(&buffers, &stream));
        assert_eq!(
            budget.usage().held_bytes,
            GIB - device.free_memory().unwrap()
        );
        assert_eq!(mock.violations(), [""; 0]);
    }
}

#[test]
fn growable_buffers_sleep_with_their_budget_and_everything_can_be_dropped_asleep() {
    each_budget(GIB, |rig, budget, pool| {
        let (stream, _) = rig.stream();
        let mut cache = pool.growable(GIB).unwrap();
        cache.resize(3 * MIB).unwrap();
        cache.fill_range(&stream, 0, 3 * MIB, 4).unwrap();
        budget.sleep(Contents::Keep).unwrap();
        assert_eq!(budget.usage().held_bytes, 0);
        assert!(cache.resize(5 * MIB).is_err() && cache.write(&stream, 0, b"x").is_err());
        budget.wake().unwrap();
        assert!(contents(&cache, &stream) == vec![4; 3 * MIB as usize]);
        let _buffers = patterned(pool, &stream, 2, MIB);
        budget.sleep(Contents::Discard).unwrap();
        assert_eq!(rig.mock.held_bytes(), 0);
    });
}

#[test]
fn an_evictor_lets_two_models_take_turns() {
    each(&[Policy::BFC], Some(12 * MIB), |rig| {
        let (stream, _) = rig.stream();
        let budgets = ["a", "b"].map(|name| rig.device.sleepable_budget(name, GIB).unwrap());
        let all = budgets.clone();
        let _evictor = rig.device.add_evictor(0, move |pressure| {
            let is_rival = |budget: &&SleepableBudget| {
                !budget.is_asleep() && Some(budget.name()) != pressure.budget.as_deref()
            };
            all.iter()
                .find(is_rival)
                .is_some_and(|rival| rival.sleep(Contents::Keep).is_ok())
        });
        let weights = budgets
            .each_ref()
            .map(|budget| patterned(&Policy::BFC.pool_in(budget).unwrap(), &stream, 1, 8 * MIB));
        for turn in [0, 1, 0] {
            budgets[turn].wake().unwrap();
            assert!(budgets[1 - turn].is_asleep() && have_their_patterns(&weights[turn], &stream));
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn host_slices_need_their_own_budget_awake_and_no_thread_reads_sleeping_memory() {
    let device = stowage::Device::new(stowage::Host::new(0)).unwrap();
    device.set_retry_timeout(std::time::Duration::from_millis(5));
    let [budget, other] =
        ["model", "other"].map(|name| device.sleepable_budget(name, GIB).unwrap());
    let (pool, stream) = (
        Policy::AUTO.pool_in(&budget).unwrap(),
        device.default_stream().unwrap(),
    );
    let mut buffer = patterned(&pool, &stream, 1, MIB).remove(0);
    assert!(buffer.as_slice().is_err() && buffer.as_mut_slice().is_err());
    assert!(buffer.as_slice_while(&other.stay_awake().unwrap()).is_err());
    assert!(
        Pool::builder(budget.device())
            .within(&budget)
            .debug(true)
            .build(Policy::BFC)
            .is_err()
    );
    std::thread::scope(|scope| {
        let dozer = scope.spawn(|| {
            for _ in 0..30 {
                _ = budget.sleep(Contents::Keep);
                budget.wake().unwrap();
            }
        });
        while !dozer.is_finished() {
            if let Ok(awake) = budget.stay_awake() {
                assert_eq!(buffer.as_slice_while(&awake).unwrap().last(), Some(&1));
            }
            let mut byte = [1];
            _ = buffer.read(&stream, MIB / 2, &mut byte);
            assert_eq!(byte, [1]);
            _ = pool
                .allocate(3 * MIB)
                .and_then(|mut scratch| scratch.fill_range(&stream, 2 * MIB, 1, 2));
            _ = pool.trim();
        }
    });
}
