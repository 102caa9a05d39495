//! The process around the allocator keeps its addresses, its mappings and its forks. Each test runs
//! in a child of its own, since it changes or measures the whole process.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;
use stowage::{
    Backend, Buffer, Cause, Contents, ErrorKind, Platform, Policy, Pool, Request, Space,
};
use stowage_mock::Mock;

const MIB: u64 = 1 << 20;

/// Says whether `work` returned in a forked child, within half a minute.
fn child_survives(work: impl FnOnce()) -> bool {
    // SAFETY: the child runs only `work`, and leaves without unwinding into the test harness.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::alarm(30);
            // The harness would keep the message in the child's memory.
            std::panic::set_hook(Box::new(|panic| _ = writeln!(std::io::stderr(), "{panic}")));
            libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
                    .is_err()
                    .into(),
            );
        }
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

fn alone(work: impl FnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    assert!(child_survives(work));
}

fn status(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

/// The alarm of the test's process is the deadline.
fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(1));
    }
}

/// Forks while another thread's `call` is waiting inside the driver, until `resume`.
fn child_survives_during(
    mock: &Mock,
    call: impl FnOnce() + Send,
    resume: impl FnOnce(),
    child: impl FnOnce(),
) -> bool {
    let is_waiting = |task: std::io::Result<std::fs::DirEntry>| {
        let stat = std::fs::read_to_string(task.unwrap().path().join("stat"));
        stat.is_ok_and(|stat| stat.contains("(caller) S"))
    };
    std::thread::scope(|scope| {
        let (calls, caller) = (mock.calls(), std::thread::Builder::new());
        caller
            .name("caller".into())
            .spawn_scoped(scope, call)
            .unwrap();
        until(|| mock.calls() > calls);
        until(|| {
            std::fs::read_dir("/proc/self/task")
                .unwrap()
                .any(is_waiting)
        });
        let survived = child_survives(child);
        resume();
        survived
    })
}

fn paged(limit: Option<u64>) -> Pool {
    let device = Backend::Host.open(0).unwrap();
    device.set_limit(Space::Device, limit).unwrap();
    device.set_retry_timeout(Duration::ZERO);
    Policy::PAGED.pool(&device).unwrap()
}

#[test]
fn addresses_follow_the_limit() {
    alone(|| {
        let before = status("VmSize:");
        let pools = [(); 1000].map(|()| paged(Some(64 * MIB)));
        let _buffers = pools.each_ref().map(|pool| pool.allocate(1024).unwrap());
        assert!(status("VmSize:") - before < 1000 * 140 * MIB);
    });
}

#[test]
fn under_a_limit_on_addresses_the_pool_takes_fewer_and_names_the_cause() {
    alone(|| {
        let (pool, bytes) = (paged(None), status("VmSize:") + 300 * MIB);
        let limit = libc::rlimit {
            rlim_cur: bytes,
            rlim_max: bytes,
        };
        // SAFETY: the pointer is to a local.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let _fits = pool.allocate(100 * MIB).unwrap();
        let error = pool.allocate(400 * MIB).unwrap_err();
        assert_eq!(error.out_of_memory().unwrap().cause, Cause::AddressSpace);
        assert!(error.to_string().contains("address space"), "{error}");
    });
}

#[test]
fn locking_future_memory_makes_only_what_is_held_resident() {
    alone(|| {
        let pool = paged(Some(MIB));
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE) }, 0);
        let before = status("RssAnon:");
        let _buffer = pool.allocate(1024).unwrap();
        assert!(status("RssAnon:") - before < MIB);
    });
}

#[test]
fn a_trim_gives_back_the_mappings_and_the_bookkeeping() {
    alone(|| {
        let mappings = || {
            std::fs::read_to_string("/proc/self/maps")
                .unwrap()
                .lines()
                .count()
        };
        let (pool, mut random) = (paged(None), fastrand::Rng::with_seed(1));
        let (before, resident) = (mappings(), status("RssAnon:"));
        let mut live = [const { Buffer::empty() }; 100];
        for _ in 0..3000 {
            let mut buffer = pool.allocate(random.u64(1..64 * MIB)).unwrap();
            buffer.as_mut_slice().unwrap()[0] = 1;
            live[random.usize(..100)] = buffer;
        }
        assert!(mappings() < before + 2000);
        let many: Vec<_> = (0..2_000_000).map(|_| pool.allocate(64).unwrap()).collect();
        drop((live, many));
        pool.trim().unwrap();
        assert!(mappings() < before + 20, "{before}, {}", mappings());
        assert!(
            status("RssAnon:") < resident + 32 * MIB,
            "{}",
            status("RssAnon:")
        );
    });
}

#[test]
fn a_child_can_allocate_whatever_other_threads_were_doing_at_the_fork() {
    alone(|| {
        let (pool, stop) = (paged(Some(512 * MIB)), AtomicBool::new(false));
        let use_pool = |size| {
            drop((
                pool.allocate(Request::new(size).name("batch")).unwrap(),
                pool.stats(),
            ))
        };
        let work = || {
            while !stop.load(SeqCst) {
                (0..20).for_each(|power| use_pool(1 << power));
                pool.trim().unwrap();
            }
        };
        std::thread::scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(work));
            let survived =
                (0..100).all(|_| child_survives(|| (0..22).for_each(|power| use_pool(1 << power))));
            stop.store(true, SeqCst);
            assert!(survived);
        });
    });
}

#[test]
fn a_child_can_allocate_after_a_fork_during_the_first_allocation() {
    static FORKING: AtomicBool = AtomicBool::new(false);
    extern "C" fn linger() {
        FORKING.store(true, SeqCst);
        sleep(Duration::from_millis(200));
    }
    alone(|| {
        // Handlers run newest first, so this one runs once the allocator's has taken its locks.
        // SAFETY: the handler does not unwind.
        assert_eq!(unsafe { libc::pthread_atfork(Some(linger), None, None) }, 0);
        let pool = paged(None);
        let allocate = || drop(pool.allocate(64).unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !FORKING.load(SeqCst) {
                    sleep(Duration::from_millis(1));
                }
                allocate();
            });
            assert!(child_survives(allocate));
        });
    });
}

#[test]
fn a_child_can_retire_a_stream_that_another_thread_was_using() {
    alone(|| {
        let mock = Mock::new(0, 64 * MIB);
        let device = mock.device().unwrap();
        let (pool, stream) = (Policy::BFC.pool(&device), device.create_stream().unwrap());
        let buffer = pool.unwrap().allocate(Request::new(64).stream(&stream));
        let queue = mock.queue(&stream).unwrap();
        queue.stall();
        assert!(child_survives_during(
            &mock,
            || buffer.unwrap().read(&stream, 0, &mut [0; 64]).unwrap(),
            || queue.advance(u64::MAX),
            || stream.retire().unwrap(),
        ));
    });
}

#[test]
fn a_child_is_refused_a_budget_that_another_thread_was_waking() {
    alone(|| {
        let mock = Mock::new(0, 64 * MIB);
        let budget = mock.device().unwrap().sleepable_budget("model", 32 * MIB);
        let budget = budget.unwrap();
        let _weights = Policy::BFC.pool_in(&budget).unwrap().allocate(MIB).unwrap();
        budget.sleep(Contents::Discard).unwrap();
        mock.hold_allocations(true);
        assert!(child_survives_during(
            &mock,
            || budget.wake().unwrap(),
            || mock.hold_allocations(false),
            || {
                for refused in [budget.wake(), budget.sleep(Contents::Keep)] {
                    assert!(refused.unwrap_err().to_string().contains("forked"));
                }
            },
        ));
    });
}

#[test]
fn a_child_can_capture_and_share_whatever_other_threads_were_doing_at_the_fork() {
    alone(|| {
        let (pool, stop) = (paged(None), AtomicBool::new(false));
        let stream = pool.device().create_stream().unwrap();
        let weights = pool.allocate(64).unwrap().share();
        let (blocks, direct) = (
            pool.blocks(64, 8).unwrap(),
            Policy::DIRECT.pool(pool.device()),
        );
        let (block, direct) = (blocks.take(1).unwrap().remove(0), direct.unwrap());
        let read = || {
            weights.read(&stream, 0, &mut [0; 8]).unwrap();
            block.read(&stream, 0, &mut [0; 8]).unwrap();
            drop(blocks.take(3).unwrap());
        };
        let release = || direct.allocate(MIB).unwrap().fill(&stream, 1).unwrap();
        let child = || {
            read();
            drop(Policy::BFC.capture(&stream).unwrap().finish());
            release();
        };
        std::thread::scope(|scope| {
            scope.spawn(|| (0..).any(|_| (read(), stop.load(SeqCst)).1));
            scope.spawn(|| (0..).any(|_| (release(), stop.load(SeqCst)).1));
            let survived = (0..100).all(|_| child_survives(child));
            stop.store(true, SeqCst);
            assert!(survived);
        });
    });
}

#[test]
fn a_child_can_grow_a_buffer_whose_pages_were_being_prepared() {
    alone(|| {
        let pool = paged(None);
        for _ in 0..10 {
            let mut cache = pool.growable(1024 * MIB).unwrap();
            cache.prepare(1000 * MIB);
            until(|| cache.backed_bytes() != 0);
            assert!(child_survives(|| cache.resize(1024 * MIB).unwrap()));
        }
    });
}

#[test]
fn the_idle_timeout_goes_on_in_a_child_that_only_frees_or_only_reuses() {
    alone(|| {
        let platform = Platform::builder().backend(Backend::Host);
        let platform = platform.settings("idle_timeout=50ms").build().unwrap();
        let pool = platform.pool(0).unwrap();
        let mut inherited = Some(pool.allocate(64 * MIB).unwrap());
        assert!(child_survives(|| {
            inherited = None;
            until(|| pool.held_bytes() == 0);
        }));
        drop(inherited);
        assert!(child_survives(|| {
            drop(pool.allocate(MIB).unwrap());
            until(|| pool.held_bytes() == 0);
        }));
    });
}

#[test]
fn zeroing_makes_no_untouched_page_resident() {
    alone(|| {
        let (pool, before) = (paged(None), status("RssAnon:"));
        let zeros = || pool.allocate(Request::new(MIB + 100).zeroed(true)).unwrap();
        let mut buffers = [(); 128].map(|()| zeros());
        assert!(status("RssAnon:") < before + 16 * MIB);
        for index in [0, 4095, 4096, 500_000, MIB as usize + 99] {
            buffers[1].as_mut_slice().unwrap()[index] = 1;
        }
        buffers[1] = Buffer::empty();
        assert!(zeros().as_slice().unwrap().iter().all(|&byte| byte == 0));
    });
}

#[test]
fn a_child_neither_waits_for_nor_calls_a_driver_that_does_not_survive_a_fork() {
    alone(|| {
        let mock = Mock::new(0, 64 * MIB).with_info(|info| info.survives_fork = false);
        let device = mock.device().unwrap();
        let (pool, stream) = (
            Policy::PAGED.pool(&device).unwrap(),
            device.create_stream().unwrap(),
        );
        let queue = mock.queue(&stream).unwrap();
        queue.stall();
        let request = Request::new(MIB).stream(&stream);
        let buffers = (
            pool.allocate(request.zeroed(true)).unwrap(),
            pool.growable(request).unwrap(),
        );
        let mut all = Some((buffers, pool, stream, device));
        assert!(child_survives(|| {
            let (calls, (_, pool, stream, device)) = (mock.calls(), all.as_ref().unwrap());
            for refused in [stream.synchronize(), pool.allocate(8 * MIB).map(drop)] {
                assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unavailable);
            }
            assert!(!device.is_lost());
            all = None;
            assert_eq!(mock.calls(), calls);
        }));
        queue.advance(u64::MAX);
    });
}

#[test]
#[cfg(feature = "tensor")]
fn a_child_is_refused_only_the_tensors_that_another_thread_was_writing() {
    use stowage::tensor::{DType, TensorAllocator};
    alone(|| {
        let tensors = TensorAllocator::new(&paged(None));
        let [mut written, read] =
            [(); 2].map(|()| tensors.allocate_bytes(64, 64, DType::F32).unwrap());
        let view = written.view(written.desc()).unwrap();
        let barrier = std::sync::Barrier::new(2);
        let pause = || (0..2).for_each(|_| _ = barrier.wait());
        std::thread::scope(|scope| {
            scope
                .spawn(|| written.with_slice(|_: &mut [f32]| read.read_slice(|_: &[f32]| pause())));
            barrier.wait();
            let survived = child_survives(|| {
                read.read_slice(|_: &[f32]| ()).unwrap();
                let refused = view.read_slice(|_: &[f32]| ());
                assert!(refused.unwrap_err().to_string().contains("forked"));
            });
            barrier.wait();
            assert!(survived);
        });
    });
}

#[test]
fn a_signal_that_the_program_has_blocked_does_not_land_on_the_background_thread() {
    alone(|| {
        let pool = paged(None);
        drop(pool.allocate(MIB).unwrap());
        pool.set_default_idle_timeout(Duration::from_millis(1));
        until(|| pool.held_bytes() == 0);
        // SAFETY: the pointers are to locals, and this process has only the test's own threads.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigemptyset(&mut signals);
            libc::sigaddset(&mut signals, libc::SIGUSR1);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
            libc::kill(libc::getpid(), libc::SIGUSR1);
            assert_eq!(libc::sigwait(&signals, &mut 0), 0);
        }
    });
}

#[test]
fn a_request_at_the_limit_gets_the_memory_that_the_idle_timeout_is_releasing() {
    alone(|| {
        let pool = paged(Some(64 * MIB));
        pool.set_default_idle_timeout(Duration::from_millis(1));
        for _ in 0..20 {
            let mut buffer = pool.allocate(Request::new(60 * MIB).retry(false)).unwrap();
            buffer
                .as_mut_slice()
                .unwrap()
                .chunks_mut(4096)
                .for_each(|page| page[0] = 1);
            drop(buffer);
            while pool.held_bytes() >= 60 * MIB {
                std::thread::yield_now();
            }
        }
    });
}
