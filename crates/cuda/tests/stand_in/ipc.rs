//! Buffers sent over a socket. The stand-in lets a process import its own pages; the C tests use two.

use crate::MIB;
use crate::engine::{device, holds_only};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use stowage_core::internal::wait_until;
use stowage_core::{Buffer, Device, ErrorKind, Space, VirtualMemory};
use stowage_cuda::{Cuda, ImportedBuffer};
use stowage_cuda_stand_in::StandIn;
use stowage_pool::{Policy, Request};

fn import(device: &Device, socket: &UnixStream) -> stowage_core::Result<ImportedBuffer> {
    // SAFETY: each test waits for its work on the buffer.
    unsafe { device.executor::<Cuda>().unwrap().import_buffer(socket) }
}

fn sent(buffer: &mut Buffer) -> ImportedBuffer {
    let (near, far) = UnixStream::pair().unwrap();
    Cuda::export_buffer(buffer, near).unwrap();
    import(buffer.device().unwrap(), &far).unwrap()
}

fn fill(driver: &StandIn, device: &Device, imported: &ImportedBuffer, value: u8) {
    let stream = device.default_stream().unwrap();
    let raw = stowage_cuda::CudaStreamExt::cuda_stream(&stream).unwrap();
    cu!(driver, cuCtxSetCurrent(crate::engine::context_of(device)));
    cu!(
        driver,
        cuMemsetD8Async(
            imported.cuda_pointer(),
            value,
            imported.size() as usize,
            raw
        )
    );
    stream.synchronize().unwrap();
    cu!(driver, cuCtxSetCurrent(std::ptr::null_mut::<u8>()));
}

#[test]
fn an_imported_buffer_is_the_exported_bytes_and_no_others() {
    let driver = StandIn::load();
    {
        let device = device(0);
        let (pool, stream) = (
            Policy::AUTO.pool(&device).unwrap(),
            device.default_stream().unwrap(),
        );
        let mut buffers = [MIB + 256, 5 * MIB, MIB].map(|size| pool.allocate(size).unwrap());
        (buffers.iter_mut()).for_each(|buffer| buffer.fill(&stream, 1).unwrap());
        let imported = sent(&mut buffers[1]);
        fill(&driver, &device, &imported, 2);
        assert!(
            buffers
                .iter()
                .zip([1, 2, 1])
                .all(|(buffer, value)| holds_only(buffer, &stream, value))
        );
        drop((imported, buffers));
        assert_eq!(pool.stats().live_bytes, 0);
    }
    driver.assert_clean();
}

#[test]
fn memory_that_is_open_elsewhere_is_kept_until_its_last_importer_closes_it() {
    let driver = StandIn::load();
    let device = device(0);
    let (pool, stream) = (
        Policy::AUTO.pool(&device).unwrap(),
        device.default_stream().unwrap(),
    );
    device.set_limit(Space::Device, Some(10 * MIB)).unwrap();
    let mut buffer = pool.allocate(6 * MIB).unwrap();
    let [first, second] = [(); 2].map(|()| sent(&mut buffer));
    drop((buffer, first));
    let refused = pool.allocate(Request::new(6 * MIB).timeout(Duration::from_millis(50)));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::OutOfMemory);
    let mut other = pool.allocate(4 * MIB).unwrap();
    other.fill(&stream, 1).unwrap();
    fill(&driver, &device, &second, 2);
    assert!(holds_only(&other, &stream, 1));
    drop((second, other));
    pool.allocate(Request::new(10 * MIB).timeout(Duration::from_secs(60)))
        .unwrap();
    drop((pool, stream, device));
    // The background thread may still be letting go of the device.
    wait_until(Duration::from_secs(60), || driver.objects() == 0);
    driver.assert_clean();
}

#[test]
fn a_failed_export_or_import_names_the_cause_and_loses_nothing() {
    let driver = StandIn::load();
    {
        let device = device(0);
        let pool = Policy::AUTO.pool(&device).unwrap();
        let (mut buffer, (mut near, far)) =
            (pool.allocate(MIB).unwrap(), UnixStream::pair().unwrap());
        let says = |buffer: &mut Buffer, words| {
            let error = Cuda::export_buffer(buffer, &near).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        };
        says(&mut Buffer::empty(), "not a CUDA device's own memory");
        let budget = device.sleepable_budget("model", 8 * MIB).unwrap();
        says(
            &mut Policy::AUTO
                .pool_in(&budget)
                .unwrap()
                .allocate(MIB)
                .unwrap(),
            "can sleep",
        );
        near.write_all(b"hello").unwrap();
        assert!(
            import(&device, &far)
                .unwrap_err()
                .to_string()
                .contains("no exported buffer")
        );
        near.shutdown(std::net::Shutdown::Write).unwrap();
        assert!(
            import(&device, &far)
                .unwrap_err()
                .to_string()
                .contains("has closed it")
        );
        let error = Cuda::export_buffer(&mut buffer, &near).unwrap_err();
        assert!(error.to_string().contains("socket"), "{error}");
        assert_eq!((buffer.size(), pool.stats().live_bytes), (MIB, MIB));
        drop(buffer);
        assert_eq!(pool.stats().live_bytes, 0);
    }
    driver.assert_clean();
}

#[test]
fn pieces_can_be_registered_for_rdma() {
    let driver = StandIn::load();
    let (cuda, mut properties) = (Cuda::new(0).unwrap(), [0u8; 32]);
    let piece = cuda.create(2 * MIB).unwrap();
    let handle: u64 = *piece.handle().unwrap();
    cu!(
        driver,
        cuMemGetAllocationPropertiesFromHandle(&raw mut properties, handle)
    );
    // `allocFlags.gpuDirectRDMACapable`.
    assert_eq!(properties[25], 1);
    // SAFETY: it was never mapped.
    unsafe { cuda.destroy(piece) }.unwrap();
    drop(cuda);
    driver.assert_clean();
}

#[test]
fn an_unmapped_buffer_of_the_paged_pool_is_in_an_allocation_of_the_driver() {
    let driver = StandIn::load();
    {
        let pool = Policy::AUTO.pool(&device(0)).unwrap();
        let request = |size| Request::new(size).unmapped(true);
        drop((pool.allocate(64 * MIB), pool.allocate(request(32 * MIB))));
        let buffers = [32, 3 * MIB].map(|size| pool.allocate(request(size)).unwrap());
        let mut live = pool.spans();
        live.retain(|span| span.state == stowage_core::SpanState::Live);
        assert!(live.len() == 2 && live.iter().all(|span| !span.is_mapped));
        assert_ne!(buffers[0].region_id(), buffers[1].region_id());
        assert_eq!(driver.calls("cuMemFree_v2"), 0);
    }
    driver.assert_clean();
}

#[test]
fn on_wsl_the_default_pool_maps_nothing_and_paged_works_but_cannot_export() {
    let driver = StandIn::load();
    driver.be_wsl();
    {
        let device = device(0);
        assert_eq!(Policy::AUTO.pool(&device).unwrap().name(), "bfc");
        let mut buffer = Policy::PAGED.pool(&device).unwrap().allocate(MIB).unwrap();
        let (near, _far) = UnixStream::pair().unwrap();
        let error = Cuda::export_buffer(&mut buffer, near).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    }
    driver.assert_clean();
}
