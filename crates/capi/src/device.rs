//! Opening and closing devices.

use crate::captures::Captures;
use crate::registry::Registry;
use crate::source::{Family, Source};
use crate::status::{Outcome, StowageStatus, call, fail, given, invalid, text};
use crate::streams::Streams;
use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;
use stowage::{AddressTable, Backend, Platform, Pool, SleepableBudget, Space};

/// An open device, or a budget of one, with its own limit and pool.
#[derive(Debug)]
pub struct StowageDevice {
    pub(crate) table: AddressTable,
    pub(crate) pool: Pool,
    /// These two are shared with the device's budgets.
    pub(crate) streams: Arc<Streams>,
    pub(crate) family: Arc<Family>,
    pub(crate) source: Arc<Source>,
    pub(crate) platform: Platform,
    pub(crate) captures: Captures,
    pub(crate) sleepable: Option<SleepableBudget>,
    pub(crate) refused_frees: AtomicU64,
}

impl StowageDevice {
    /// # Safety
    /// The name is null, or a C string that lasts for `'a`.
    pub(crate) unsafe fn check_new_budget<'a>(
        &self,
        name: *const c_char,
        limit: u64,
    ) -> Outcome<&'a str> {
        if limit == 0 || self.pool.budget().is_some() {
            return Err(invalid(
                "a budget needs a limit above 0, and is of a device, not of a budget",
            ));
        }
        // SAFETY: the caller's promise.
        given(unsafe { text(name, "name") }?, "name")
    }

    /// The handle of one of its budgets.
    pub(crate) fn share(&self, pool: Pool, sleepable: Option<SleepableBudget>) -> Self {
        Self {
            table: AddressTable::new(),
            source: self.family.add(&pool, sleepable.is_some()),
            family: self.family.clone(),
            pool,
            streams: self.streams.clone(),
            platform: self.platform.clone(),
            captures: Captures::default(),
            sleepable,
            refused_frees: AtomicU64::new(0),
        }
    }
}

/// The adaptors take the place of `malloc`, which gives large buffers back, so on the host they do too.
const SHARED_HOST_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

static SHARED: Registry<StowageDevice> = Registry::new();

/// The shared devices that have been opened.
pub(crate) fn shared() -> Vec<&'static StowageDevice> {
    SHARED.devices()
}

fn open(backend: Backend, ordinal: c_int, settings: &str) -> Outcome<Box<StowageDevice>> {
    let count = backend.count()?;
    let Some(ordinal) = u32::try_from(ordinal).ok().filter(|&known| known < count) else {
        let valid: Vec<_> = (0..count).map(|valid| valid.to_string()).collect();
        return Err(invalid(format_args!(
            "{backend} has no device {ordinal}; the valid ordinals are {}",
            valid.join(", ")
        )));
    };
    let platform = Platform::builder()
        .backend_device(backend, ordinal)
        .settings(settings)
        .build()?;
    let pool = platform.pool(ordinal)?.clone();
    let family = Arc::new(Family::default());
    Ok(Box::new(StowageDevice {
        source: family.add(&pool, false),
        family,
        table: AddressTable::new(),
        streams: Arc::new(Streams::new(pool.device())),
        platform,
        captures: Captures::default(),
        sleepable: None,
        pool,
        refused_frees: AtomicU64::new(0),
    }))
}

/// # Safety
/// The pointer is null or to a C string.
unsafe fn named_backend(name: *const c_char) -> Outcome<Backend> {
    // SAFETY: the caller's promise.
    let name = given(unsafe { text(name, "backend") }?, "backend")?;
    match name.parse() {
        Ok(backend @ (Backend::Host | Backend::Cuda)) => Ok(backend),
        Ok(other) => Err(fail(
            StowageStatus::Unsupported,
            format_args!("{other} memory has no plain addresses; the backends are cuda, host"),
        )),
        Err(_) => Err(invalid(format_args!(
            "there is no backend {name:?}; the backends are cuda, host"
        ))),
    }
}

/// Counts the devices of a backend: "cuda" or "host".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_device_count(
    backend: *const c_char,
    count: Option<&mut MaybeUninit<c_int>>,
) -> StowageStatus {
    call(|| {
        let count = given(count, "count")?.write(0);
        // SAFETY: the caller's promise.
        *count = unsafe { named_backend(backend) }?.count()? as c_int;
        Ok(())
    })
}

/// Opens a device of "cuda" or "host". `settings` is NULL or a string such as
/// "limit=6GiB,pool=bfc", and wins over the variable STOWAGE_CONF. On failure `*device` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_open(
    backend: *const c_char,
    ordinal: c_int,
    settings: *const c_char,
    device: Option<&mut MaybeUninit<*mut StowageDevice>>,
) -> StowageStatus {
    call(|| {
        let device = given(device, "device")?.write(std::ptr::null_mut());
        // SAFETY: the caller's promise.
        let (backend, settings) = unsafe { (named_backend(backend)?, text(settings, "settings")?) };
        *device = Box::into_raw(open(backend, ordinal, settings.unwrap_or_default())?);
        Ok(())
    })
}

/// Gives the process's one shared device of this backend and ordinal, so that several engines can
/// work within one limit. The first call opens it, and it is never closed. Later calls must give
/// the same settings, or none. On the host its default idle_timeout is one second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_open_shared(
    backend: *const c_char,
    ordinal: c_int,
    settings: *const c_char,
    device: Option<&mut MaybeUninit<*mut StowageDevice>>,
) -> StowageStatus {
    call(|| {
        let device = given(device, "device")?.write(std::ptr::null_mut());
        // SAFETY: the caller's promise.
        let (backend, settings) = unsafe { (named_backend(backend)?, text(settings, "settings")?) };
        let settings = settings.unwrap_or_default();
        let (first, found) = SHARED.get_or_open((backend.name(), ordinal), || {
            let opened = open(backend, ordinal, settings)?;
            if backend == Backend::Host {
                opened
                    .family
                    .set_default_idle_timeout(SHARED_HOST_IDLE_TIMEOUT);
            }
            Ok((settings.into(), opened))
        })?;
        if !settings.is_empty() && settings != first {
            return Err(invalid(format_args!(
                "{backend} device {ordinal} is already shared, with the settings {first:?}"
            )));
        }
        *device = std::ptr::from_ref(&**found).cast_mut();
        Ok(())
    })
}

/// Opens a budget: a share of `device` that holds at most `limit` bytes, and has its settings. Every
/// call takes it as it does a device, and stowage_close ends it. The two know the same streams.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_open_budget(
    device: Option<&StowageDevice>,
    name: *const c_char,
    limit: u64,
    budget: Option<&mut MaybeUninit<*mut StowageDevice>>,
) -> StowageStatus {
    call(|| {
        let budget = given(budget, "budget")?.write(std::ptr::null_mut());
        let device = given(device, "device")?;
        // SAFETY: the caller's promise.
        let name = unsafe { device.check_new_budget(name, limit) }?;
        let pool = (device.platform).budget(device.pool.device().info().ordinal, name, limit)?;
        *budget = Box::into_raw(Box::new(device.share(pool, None)));
        Ok(())
    })
}

/// Changes the limit of a device or budget. UINT64_MAX lifts it. Lowering it trims; if that is not
/// enough, the call fails as out of memory and the old limit stays.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_set_limit(device: Option<&StowageDevice>, limit: u64) -> StowageStatus {
    call(|| {
        let pool = &given(device, "device")?.pool;
        let bytes = (limit != u64::MAX).then_some(limit);
        Ok(match pool.budget() {
            _ if limit == 0 => return Err(invalid("a limit of 0 would refuse everything")),
            Some(budget) => budget.set_limit(limit),
            None => (pool.device()).set_limit_from(Space::Device, bytes, "stowage_set_limit"),
        }?)
    })
}

/// Gives a device and all its budgets an idle_timeout, unless their settings or an earlier call have
/// given one, or said "none". It is for an adaptor that is handed a device.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_set_default_idle_timeout(
    device: Option<&StowageDevice>,
    milliseconds: u64,
) -> StowageStatus {
    let period = Duration::from_millis(milliseconds);
    call(|| given(device, "device").map(|device| device.family.set_default_idle_timeout(period)))
}

/// The name of the device's backend, or NULL if `device` is.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_backend(device: Option<&StowageDevice>) -> *const c_char {
    match device.map(|device| device.streams.exist()) {
        Some(true) => c"cuda".as_ptr(),
        Some(false) => c"host".as_ptr(),
        None => std::ptr::null(),
    }
}

/// Waits for the device's streams and gives all its memory back. No other thread may be using it.
/// While a buffer is live this fails and the device stays open, so a late free is safe. NULL is
/// ignored. A process may exit without closing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_close(device: *mut StowageDevice) -> StowageStatus {
    call(|| {
        if shared()
            .into_iter()
            .any(|shared| std::ptr::eq(shared, device))
        {
            return Err(invalid("a shared device is never closed"));
        }
        // SAFETY: the caller's promise.
        match unsafe { device.as_ref() }.map(|device| device.table.len()) {
            None => {}
            // SAFETY: it is the box from `stowage_open`, and is not used again.
            Some(0) => drop(unsafe { Box::from_raw(device) }),
            Some(live) => {
                return Err(invalid(format_args!(
                    "the device stays open: {live} of its buffers have not been freed"
                )));
            }
        }
        Ok(())
    })
}

/// Lets the CUDA device `peer` use this one's mapped memory, now and later. cuCtxEnablePeerAccess
/// covers only the driver's ordinary allocations, so call both.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_open_to_peer(device: Option<&StowageDevice>, peer: u32) -> StowageStatus {
    call(|| {
        let device = given(device, "device")?;
        match (device.streams.cuda()?, device.pool.device().info().paging) {
            (cuda, Some(_)) => Ok(cuda.open_to_peer(peer)?),
            (_, None) => Ok(()),
        }
    })
}
