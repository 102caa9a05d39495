//! Platforms, devices, pools, buffers, streams and errors.

use crate::{MIB, Outcome, host};
use std::sync::mpsc;
use std::time::Duration;
use stowage::*;

#[test]
fn a_platform_is_built_and_described() -> Outcome {
    let builder: PlatformBuilder = Platform::builder().ignore_environment();
    let platform = builder
        .backend_device(Backend::Dry, 0)
        .device(Device::new(Dry::new(1))?)
        .limit(1, 8 * MIB)
        .policy(1, Policy::DIRECT)
        .build()?;
    assert_eq!(
        (platform.name(), platform.ordinals().collect()),
        ("dry", vec![0, 1])
    );
    assert_eq!(platform.pool(1)?.name(), "direct");
    assert_eq!(platform.pool_of(0, Space::Pinned)?.space(), Space::Pinned);
    assert_eq!(
        platform.device(1)?.usage(Space::Device).limit,
        Some(8 * MIB)
    );
    assert!(platform.executor::<Dry>(0).is_ok() && platform.executor::<Host>(0).is_err());
    assert!(!host("")?.frees_asynchronously());

    let backends = [
        Backend::Cuda,
        Backend::Vulkan,
        Backend::OpenCl,
        Backend::Host,
        Backend::Dry,
    ];
    for (backend, name) in backends
        .into_iter()
        .zip(["cuda", "vulkan", "opencl", "host", "dry"])
    {
        assert_eq!(
            (name.parse()?, backend.name(), &*backend.to_string()),
            (backend, name, name)
        );
        assert!(Backend::ALL.contains(&backend));
    }
    assert!(Backend::best().count()? > 0);
    Ok(())
}

#[test]
fn buffers_hold_bytes_under_every_policy() -> Outcome {
    let device = Backend::Host.open(0)?;
    let (stream, other) = (device.default_stream()?, device.create_stream()?);
    assert!(stream.id() != other.id() && other.device() == &device && device.has_transfers());
    let sized = [
        Policy::bfc_preallocating(MIB),
        Policy::free_list_caching(MIB),
        Policy::default_for(&device),
    ];
    for policy in Policy::supported_by(&device).into_iter().chain(sized) {
        let pool = policy.pool(&device)?;
        let request = Request::new(1)
            .size(4)
            .alignment(64)
            .space(Space::Device)
            .stream(&stream);
        let request = request
            .name("bytes")
            .retry(true)
            .long_lived(false)
            .zeroed(true);
        assert_eq!(request.requested_space(), Space::Device);
        let (mut first, mut second) = (pool.allocate(request)?, pool.allocate(4)?);
        first.write(&stream, 1, &[1, 2])?;
        second.fill(&stream, 7)?;
        second.fill_range(&stream, 3, 1, 9)?;
        second.copy_from(&stream, 0, &first, 0, 2)?;
        second.use_on(&other)?;
        second.order_on(&other)?;
        second.hand_to(&other)?;
        second.synchronize()?;
        let mut bytes = [0; 4];
        second.read(&other, 0, &mut bytes)?;
        assert_eq!(
            (bytes, &*first.as_mut_slice()?),
            ([0, 1, 7, 9], &[0, 1, 2, 0][..])
        );
        assert_eq!(
            (first.size(), first.space(), first.device()),
            (4, Some(Space::Device), Some(pool.device()))
        );
        assert!(first.host_address().is_some() && first.id() != second.id());
        let _: (&HostMemory, u64, u64) = (
            first.memory::<Host>().unwrap(),
            first.region_id(),
            first.offset(),
        );
        let raw: RawBuffer = first.into_raw();
        // SAFETY: it came from `into_raw`, and is used once.
        drop((unsafe { Buffer::from_raw(raw) }, second));

        device.synchronize()?;
        pool.trim_to(MIB)?;
        pool.trim()?;
        let stats: Stats = pool.stats();
        assert_eq!(
            (
                stats.live_bytes,
                stats.peak_live_bytes,
                stats.live_buffers,
                stats.allocations
            ),
            (0, 8, 0, 2)
        );
        assert_eq!(
            (
                stats.held_bytes,
                stats.pending_bytes,
                stats.largest_free_range
            ),
            (0, 0, 0)
        );
        assert!(stats.peak_held_bytes >= 8 && stats.driver_calls > 0);
        pool.reset_peaks();
        assert_eq!(pool.stats().peak_live_bytes, 0);
    }
    assert!(Buffer::empty().is_empty() && Buffer::default().is_empty());
    other.synchronize()?;
    other.retire()?;
    assert!(other.native::<Host>().is_none());
    Ok(())
}

#[test]
fn arrays_are_typed_and_tables_free_by_address() -> Outcome {
    fn pair<T: Pod>(platform: &Platform) -> Result<Array<T>> {
        platform.allocate_array(0, 2)
    }
    let platform = host("")?;
    let (stream, pool) = (platform.stream(0)?, platform.pool(0)?);
    let (mut array, mut values) = (pair::<f32>(&platform)?, [0.0; 2]);
    array.as_mut_slice()?[0] = 1.5;
    array.write(&stream, 1, &[2.5])?;
    array.read(&stream, 0, &mut values)?;
    assert_eq!((values, array.count(), array.size()), ([1.5, 2.5], 2, 8));
    let words = Array::<u32>::new(pool.allocate(Array::<u32>::request(3)?)?)?;
    assert_eq!(words.size(), pool.allocate_array::<u8>(12)?.count());

    let table = AddressTable::new();
    let address = table.insert(array.into_buffer())?;
    table.use_on(address, &stream)?;
    assert!(table.contains(address) && table.len() == 1);
    assert_eq!(table.remove(address)?.size(), 8);
    assert!(table.is_empty() && table.remove(address).is_err());
    Ok(())
}

#[test]
fn budgets_and_charges_count_against_the_device() -> Outcome {
    let device = Backend::Host.open(0)?;
    device.set_limit(Space::Device, Some(64 * MIB))?;
    let budget: Budget = device.budget("model", MIB)?;
    budget.set_limit(8 * MIB)?;
    assert_eq!((budget.name(), budget.device()), ("model", &device));
    let pool = Policy::BFC.pool_in(&budget)?;
    let second = Pool::builder_in(&budget).build(|supply| Policy::DIRECT.allocator(supply))?;
    assert_eq!(
        second.allocate(9 * MIB).unwrap_err().kind(),
        ErrorKind::TooLarge
    );
    let charges: [Charge; 3] = [device.charge(1)?, budget.charge(2)?, pool.charge(4)?];
    assert_eq!(charges.each_ref().map(Charge::bytes), [1, 2, 4]);
    device.trim()?;
    let usage: Usage = device.usage(Space::Device);
    assert_eq!(
        (usage.held_bytes, usage.peak_held_bytes, usage.driver_calls),
        (7, 7, 0)
    );
    assert_eq!(budget.usage().held_bytes, 6);
    Ok(())
}

#[test]
fn running_out_is_explained() -> Outcome {
    let device = Backend::Host.open(0)?;
    device.set_limit_from(Space::Device, Some(4 * MIB), "the test")?;
    device.set_retry_timeout(Duration::from_millis(10));
    let (sender, pressure) = mpsc::channel();
    device.on_pressure(move |event: &Pressure| {
        let _ = sender.send((event.requested_bytes, event.space, event.budget.clone()));
    });
    let pool = Policy::DIRECT.pool(&device)?;
    let _weights = pool.allocate(Request::new(3 * MIB).name("weights"))?;
    let error: Error = pool
        .allocate(Request::new(2 * MIB).name("logits"))
        .unwrap_err();
    assert_eq!(pressure.try_recv()?, (2 * MIB, Space::Device, None));
    assert!(error.kind() == ErrorKind::OutOfMemory && !device.is_lost());

    let report: &stowage::OutOfMemory = error.out_of_memory().unwrap();
    assert_eq!(
        (&*report.device, report.space, report.cause),
        ("host:0", Space::Device, Cause::TooMuchLive)
    );
    assert_eq!(
        (report.requested_bytes, report.name.as_deref()),
        (2 * MIB, Some("logits"))
    );
    assert_eq!(
        (report.limit, report.limit_set_by.as_deref()),
        (Some(4 * MIB), Some("the test"))
    );
    assert_eq!(
        (report.live_bytes, report.cached_bytes, report.pending_bytes),
        (3 * MIB, 0, 0)
    );
    assert_eq!((report.charged_bytes, report.largest_free_range), (0, 0));
    let _: [Option<u64>; 2] = [report.driver_free_bytes, device.free_memory()];
    let holder: &Holder = &report.holders[0];
    assert_eq!(
        (&*holder.name, holder.bytes, holder.buffers),
        ("weights", 3 * MIB, 1)
    );
    assert!(!report.advice().is_empty());

    let _ = [
        Cause::Fragmentation,
        Cause::PendingStreams,
        Cause::AnotherProcess,
    ];
    use ErrorKind::*;
    for kind in [
        OutOfMemory,
        TooLarge,
        DeviceLost,
        InvalidInput,
        Unsupported,
        Unavailable,
        Corruption,
        Driver,
    ] {
        assert_eq!(Error::new(kind, "why").kind(), kind);
    }
    Ok(())
}

#[test]
fn a_capture_keeps_its_memory() -> Outcome {
    let device = Backend::Host.open(0)?;
    let stream = device.create_stream()?;
    drop(Pool::builder(&device).capture(&stream, |supply| Policy::BFC.allocator(supply))?);
    let mut capture: Capture = Policy::BFC.capture(&stream)?;
    let buffer = capture.allocate(MIB)?;
    capture.keep(buffer);
    let reservation: Reservation = capture.finish();
    assert!(reservation.held_bytes() >= MIB);
    Ok(())
}

/// These only have to compile.
fn _traits() {
    fn shared<T: Send + Sync + std::fmt::Debug + 'static>() {}
    fn handle<T: Clone + Send + Sync + std::fmt::Debug + 'static>() {}
    fn key<T: Copy + Eq + std::hash::Hash + std::fmt::Debug>() {}
    shared::<(
        Buffer,
        Array<f32>,
        AddressTable,
        Charge,
        Capture,
        Reservation,
        tensor::Tensor,
    )>();
    handle::<(
        Platform,
        Device,
        Pool,
        Stream,
        Budget,
        Error,
        Supply,
        Region,
        tensor::TensorAllocator,
    )>();
    handle::<(Stats, Usage, DeviceInfo, OutOfMemory, Request<'static>)>();
    key::<(
        Backend,
        Policy,
        Space,
        ErrorKind,
        Cause,
        StreamId,
        Size,
        SpanState,
        tensor::DType,
        tensor::Scope,
    )>();
}
