//! What the pools ask of the driver, and what other devices may do with their memory.

use crate::MIB;
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use stowage_core::{Device, ErrorKind, Executor, Transfers, VirtualMemory};
use stowage_cuda::{Cuda, MemoryChange};
use stowage_cuda_stand_in::StandIn;
use stowage_pool::{Policy, Request};

#[test]
fn a_peer_reaches_paged_memory_only_once_it_is_let_in() {
    let driver = StandIn::load();
    let [own, peer] = [0, 1].map(|ordinal| Cuda::new(ordinal).unwrap());
    let pool = Policy::PAGED
        .pool(&Device::new(own.clone()).unwrap())
        .unwrap();
    let stream = peer.create_stream().unwrap();
    let fill = |buffer: &stowage_core::Buffer| {
        let place = (buffer.memory::<Cuda>().unwrap(), buffer.offset());
        // SAFETY: the range is the buffer's, and the work is waited for.
        unsafe { peer.fill(&stream, place, buffer.size(), 7) }?;
        peer.wait_fence(&peer.record_fence(&stream)?, std::time::Duration::MAX)
    };
    let earlier = pool.allocate(4 * MIB).unwrap();
    assert!(fill(&earlier).is_err());
    assert_eq!(
        own.open_to_peer(2).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    own.open_to_peer(1).unwrap();
    assert!(fill(&earlier).unwrap() && fill(&pool.allocate(4 * MIB).unwrap()).unwrap());
    assert_eq!(driver.violations(), 1);
}

#[test]
fn pools_count_what_the_driver_takes_and_wait_in_no_free() {
    for policy in [Policy::BFC, Policy::PAGED] {
        let driver = StandIn::load();
        let device = Device::new(Cuda::new(0).unwrap()).unwrap();
        let (pool, busy) = (
            policy.pool(&device).unwrap(),
            device.create_stream().unwrap(),
        );
        let mut other = Policy::DIRECT
            .pool(&device)
            .unwrap()
            .allocate(Request::new(256).stream(&busy))
            .unwrap();
        for size in (1..20).map(|turn| 3 * MIB * turn + 512) {
            other.fill(&busy, 1).unwrap();
            let _buffer = pool.allocate(size).unwrap();
            assert_eq!(pool.held_bytes() + 256, driver.used_bytes(0));
        }
        assert_eq!(driver.waiting_frees(), 0);
        drop((other, pool, busy, device));
        driver.assert_clean();
    }
}

#[test]
fn an_observer_knows_every_range_that_the_device_holds() {
    for policy in [Policy::BFC, Policy::PAGED, Policy::DIRECT] {
        let (driver, cuda) = (StandIn::load(), Cuda::new(0).unwrap());
        let held = Arc::new(Mutex::new(BTreeSet::new()));
        let ranges = held.clone();
        let observer = move |change, address, size| {
            let mut ranges = ranges.lock().unwrap();
            assert!(match change {
                MemoryChange::Allocated | MemoryChange::Mapped => ranges.insert((address, size)),
                MemoryChange::Freeing | MemoryChange::Unmapping => ranges.remove(&(address, size)),
            });
        };
        cuda.observe_memory(observer).unwrap();
        assert!(cuda.observe_memory(|_, _, _| ()).is_err());
        let known = || (held.lock().unwrap().iter().map(|range| range.1)).sum::<u64>();
        let pool = policy.pool(&Device::new(cuda).unwrap()).unwrap();
        let mut kept = Vec::new();
        for turn in 1..12 {
            let _freed = pool.allocate(4 * MIB * turn).unwrap();
            kept.push(pool.allocate(2 * MIB).unwrap());
            // `paged` may map one piece in two places.
            let used = driver.used_bytes(0);
            assert!(known() == used || policy == Policy::PAGED && known() > used);
        }
        drop((kept, pool));
        assert_eq!(known(), 0);
        driver.assert_clean();
    }
}

#[test]
fn an_imported_piece_is_the_exported_memory_and_outlives_it() {
    let driver = StandIn::load();
    let cuda = Cuda::new(0).unwrap();
    let (range, stream) = (
        cuda.reserve(4 * MIB).unwrap(),
        cuda.create_stream().unwrap(),
    );
    let (piece, mut seen) = (cuda.create(2 * MIB).unwrap(), [0; 3]);
    let [here, there] = [0, 2 * MIB].map(|offset| (&range, offset));
    // SAFETY: the places lie apart in the new reservation, and each download waits for all work.
    unsafe {
        let imported = cuda
            .import(cuda.export(&piece).unwrap().as_fd(), 2 * MIB)
            .unwrap();
        cuda.map(&[&piece, &imported], here).unwrap();
        cuda.upload(&stream, here, &[1, 2, 3]).unwrap();
        cuda.download(&stream, here, &mut [0; 3]).unwrap();
        cuda.unmap(&piece, here).unwrap();
        cuda.destroy(piece).unwrap();
        cuda.download(&stream, there, &mut seen).unwrap();
        cuda.unmap(&imported, there).unwrap();
        cuda.destroy(imported).unwrap();
        cuda.free(range).unwrap();
    }
    assert_eq!(seen, [1, 2, 3]);
    drop((stream, cuda));
    driver.assert_clean();
}
