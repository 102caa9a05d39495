//! Retiring a stream while something else still has it, or its queue.

use crate::engine::Engine;
use crate::interop::{adopt_with, bytes};
use crate::{open, validated};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::mpsc::channel;
use std::thread::{sleep, spawn};
use std::time::Duration;
use stowage_core::{ErrorKind, Executor, Space, Stream};
use stowage_pool::{Policy, Request};
use stowage_vulkan::{Vulkan, VulkanStreamExt};

#[test]
fn a_retired_queue_gets_no_more_submissions() {
    validated(|builder| {
        let device = open(builder);
        let vulkan = device.executor::<Vulkan>().unwrap();
        let stream = device.create_stream().unwrap();
        let kept = stream.native::<Vulkan>().unwrap();
        let fence = vulkan.record_fence(&kept).unwrap();
        stream.retire().unwrap();
        for result in [
            vulkan.record_fence(&kept).map(drop),
            vulkan.order_after(&kept, &fence),
            vulkan.stall(&kept).map(drop),
        ] {
            let error = result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains("retired"), "{error}");
        }
    });
}

/// Runs `meanwhile` on one thread while another, the engine, has the stream's queue. The engine
/// calls `inside` once the first has had time to reach the queue's lock.
fn while_the_engine_has_the_queue(
    stream: &Stream,
    meanwhile: impl FnOnce(Stream) + Send + 'static,
    inside: impl FnOnce() + Send + 'static,
) {
    let (stream, (done, finished)) = (stream.clone(), channel());
    // Not a scoped thread, so that a deadlock fails the test.
    let engine = spawn(move || {
        let same = stream.clone();
        let other = stream.with_queue(|_| {
            let other = spawn(move || meanwhile(same));
            sleep(Duration::from_millis(100));
            inside();
            other
        });
        other.unwrap().join().unwrap();
        done.send(()).unwrap();
    });
    (finished.recv_timeout(Duration::from_secs(30))).expect("the threads wait for each other");
    engine.join().unwrap();
}

#[test]
fn a_free_under_the_queues_lock_does_not_wait_for_a_retirement_that_wants_it() {
    validated(|builder| {
        let device = open(builder);
        let pool = Policy::DIRECT.pool(&device).unwrap();
        let stream = device.create_stream().unwrap();
        let buffer = pool.allocate(Request::new(4096).stream(&stream)).unwrap();
        while_the_engine_has_the_queue(&stream, |same| same.retire().unwrap(), || drop(buffer));
        device.synchronize().unwrap();
        pool.trim().unwrap();
        assert_eq!(device.usage(Space::Device).held_bytes, 0);
    });
}

#[test]
fn the_engine_can_order_and_wait_behind_a_stream_that_is_being_retired() {
    for is_adopted in [false, true] {
        validated(|builder| {
            let owner = builder.build(0).unwrap();
            let queue = Engine::new(&owner).queue();
            let device = adopt_with(
                Vulkan::builder(),
                &owner,
                if is_adopted { null_mut() } else { queue },
            );
            let [stream, reader] = [(); 2].map(|()| match is_adopted {
                // SAFETY: the queue is the device's, and is used inside `with_queue`.
                true => unsafe { Vulkan::adopt_stream(&device, queue) }.unwrap(),
                false => device.create_stream().unwrap(),
            });
            let pool = Policy::BFC.pool(&device).unwrap();
            let mut buffer = pool.allocate(Request::new(1024).stream(&stream)).unwrap();
            buffer.fill(&stream, 6).unwrap();
            let inside = move || assert_eq!(bytes(&buffer, &reader), [6; 1024]);
            while_the_engine_has_the_queue(&stream, |same| same.retire().unwrap(), inside);
        });
    }
}

#[test]
fn the_engine_can_retire_a_stream_that_another_thread_is_waiting_for() {
    validated(|builder| {
        let stream = open(builder).create_stream().unwrap();
        let same = stream.clone();
        let inside = move || same.retire().unwrap();
        while_the_engine_has_the_queue(&stream, |same| same.synchronize().unwrap(), inside);
    });
}

/// Waits until the thread of a folder in `/proc` has been seen asleep many times in a row.
fn until_blocked(thread: Option<PathBuf>) {
    let is_asleep = |thread: &PathBuf| {
        let status = std::fs::read_to_string(thread.join("status"));
        status.unwrap().contains("(sleeping)")
    };
    let look = |_| {
        sleep(Duration::from_millis(10));
        thread.as_ref().is_none_or(is_asleep)
    };
    while !(0..50).all(look) {}
}

#[test]
fn the_engine_is_refused_what_would_wait_for_a_fill_that_needs_its_queue() {
    let retire = |stream: &Stream| stream.retire();
    let capture = |stream: &Stream| Policy::BFC.capture(stream).map(drop);
    for call in [retire, capture] {
        validated(|builder| {
            let device = open(builder);
            let (stream, pool) = (device.create_stream().unwrap(), Policy::BFC.pool(&device));
            let request = Request::new(1024).stream(&stream);
            let mut buffer = pool.unwrap().allocate(request).unwrap();
            let (starts, has_started) = channel();
            let fill = move |same: Stream| {
                starts
                    .send(Path::new("/proc/thread-self").canonicalize())
                    .unwrap();
                buffer.fill(&same, 6).unwrap();
                assert_eq!(bytes(&buffer, &same), [6; 1024]);
            };
            let same = stream.clone();
            while_the_engine_has_the_queue(&stream, fill, move || {
                until_blocked(has_started.recv().unwrap().ok());
                let error = call(&same).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::InvalidInput);
                assert!(error.to_string().contains("queue"), "{error}");
            });
            stream.with_queue(|_| call(&stream)).unwrap().unwrap();
            device.trim().unwrap();
            assert_eq!(device.usage(Space::Device).held_bytes, 0);
        });
    }
}

#[test]
fn a_fence_recorded_meanwhile_covers_the_engines_turn_and_passes_after_it() {
    validated(|builder| {
        let device = open(builder);
        let (vulkan, stream) = (
            device.executor::<Vulkan>().unwrap(),
            device.create_stream().unwrap(),
        );
        let native = stream.native::<Vulkan>().unwrap();
        let fence = stream.with_queue(|_| {
            let record = || {
                let fence = vulkan.record_fence(&native).unwrap();
                assert!(
                    !vulkan
                        .wait_fence(&fence, Duration::from_millis(20))
                        .unwrap()
                );
                fence
            };
            std::thread::scope(|scope| scope.spawn(record).join().unwrap())
        });
        assert!((vulkan.wait_fence(&fence.unwrap(), Duration::from_secs(30))).unwrap());
    });
}
