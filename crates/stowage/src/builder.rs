//! Turns devices and settings into a platform.

use crate::platform::Member;
use crate::settings::{DeviceSettings, Settings};
use crate::{
    Backend, Device, Error, ErrorKind, Platform, Policy, Pool, PoolBuilder, Result, Space, Supply,
};
use crate::{allocator::Allocator, executor::Executor};
use crate::{invalid, list, unknown_ordinal};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// What the caller has chosen to serve a device's memory.
enum Choice {
    Policy(Policy),
    Own(Box<dyn FnOnce(PoolBuilder) -> Result<Pool>>),
}

impl Platform {
    /// Starts a platform with no device.
    pub fn builder() -> PlatformBuilder {
        PlatformBuilder::default()
    }
}

/// Makes a [`Platform`]. Any mistake is reported by [`build`](Self::build).
///
/// For each setting of each device, the first of these that gives it counts: a method here or a
/// limit that the [`Device`] came with, the string given to [`settings`](Self::settings),
/// the options of `stowage run`, `STOWAGE_CONF`, `TF_PER_DEVICE_MEMORY_LIMIT_MB`.
#[derive(Default)]
#[must_use]
pub struct PlatformBuilder {
    devices: Vec<Device>,
    /// Devices of the backend that were not opened, which settings may name all the same.
    unopened: u32,
    settings: Vec<String>,
    ignores_environment: bool,
    limits: BTreeMap<u32, u64>,
    allocators: BTreeMap<u32, Choice>,
    error: Option<Error>,
}

impl PlatformBuilder {
    /// Adds every device of a built-in backend.
    pub fn backend(mut self, backend: Backend) -> Self {
        let none = || {
            Error::new(
                ErrorKind::Unavailable,
                format!("{backend} has no device here"),
            )
        };
        let count = self.note(
            backend
                .count()
                .and_then(|count| if count == 0 { Err(none()) } else { Ok(count) }),
        );
        (0..count.unwrap_or(0)).fold(self, |builder, ordinal| {
            builder.backend_device(backend, ordinal)
        })
    }

    /// Adds one device of a built-in backend. Settings for its other devices are then no error.
    pub fn backend_device(mut self, backend: Backend, ordinal: u32) -> Self {
        self.unopened = backend.count().unwrap_or(0);
        self.add(backend.open(ordinal))
    }

    /// Adds the device of an executor.
    pub fn executor(self, executor: impl Executor) -> Self {
        self.add(Device::new(executor))
    }

    /// Adds a device.
    pub fn device(self, device: Device) -> Self {
        self.add(Ok(device))
    }

    /// Applies a string in the form of `STOWAGE_CONF`, such as `limit=80%,pool=bfc,limit.1=6GiB`.
    /// A later string wins over an earlier one.
    pub fn settings(mut self, settings: &str) -> Self {
        self.settings.push(settings.into());
        self
    }

    /// Reads no environment variable.
    pub fn ignore_environment(self) -> Self {
        Self {
            ignores_environment: true,
            ..self
        }
    }

    /// Limits one device's memory.
    pub fn limit(mut self, ordinal: u32, bytes: u64) -> Self {
        self.limits.insert(ordinal, bytes);
        self
    }

    /// Chooses one device's pool.
    pub fn policy(mut self, ordinal: u32, policy: Policy) -> Self {
        self.allocators.insert(ordinal, Choice::Policy(policy));
        self
    }

    /// Serves one device's memory with an allocator of the caller's.
    pub fn allocator<A: Allocator>(
        mut self,
        ordinal: u32,
        make: impl FnOnce(Supply) -> Result<A> + 'static,
    ) -> Self {
        let build = |options: PoolBuilder| options.build_with(make);
        self.allocators
            .insert(ordinal, Choice::Own(Box::new(build)));
        self
    }

    /// Finds the mistakes in the settings that show without a device. It opens none.
    pub fn check_settings(&self) -> Result<()> {
        self.all_settings()?.check_backends()
    }

    /// The policy that the settings choose for a device, which need not be open.
    #[doc(hidden)]
    pub fn policy_for(&self, info: &crate::DeviceInfo) -> Result<Policy> {
        self.all_settings()?.of(info).policy()
    }

    fn all_settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        if !self.ignores_environment {
            settings.add_environment()?;
        }
        (self.settings.iter()).try_for_each(|text| settings.add(text, "the settings string"))?;
        Ok(settings)
    }

    /// Makes the platform.
    pub fn build(mut self) -> Result<Platform> {
        let (name, ordinals) = self.check_devices()?;
        let settings = self.all_settings()?;
        settings.check_devices(
            &name,
            &ordinals.iter().copied().chain(0..self.unopened).collect(),
        )?;
        let mut members = Vec::new();
        for device in &self.devices {
            let (ordinal, chosen) = (device.info().ordinal, settings.of(device.info()));
            match (self.limits.get(&ordinal), chosen.limit(Space::Device)) {
                (Some(&bytes), _) => {
                    device.set_limit_from(Space::Device, Some(bytes), "PlatformBuilder::limit")?
                }
                (None, limit) => set_unless_set(device, Space::Device, limit)?,
            }
            set_unless_set(device, Space::Pinned, chosen.limit(Space::Pinned))?;
            if let Some(timeout) = chosen.retry_timeout() {
                device.set_retry_timeout(timeout);
            }
            if let Some(terms) = chosen.group()? {
                stowage_group::join(device, &terms)?;
            }
            let options = Pool::builder(device).debug(chosen.debug());
            let options = chosen
                .idle_timeout()
                .into_iter()
                .fold(options, PoolBuilder::idle_timeout);
            let pinned = options.clone().space(Space::Pinned).build(Policy::BFC)?;
            let options = chosen
                .max_idle()
                .into_iter()
                .fold(options, PoolBuilder::max_idle);
            let choice = self.allocators.remove(&ordinal);
            let policy = match choice {
                Some(Choice::Policy(policy)) => policy,
                Some(Choice::Own(_)) => chosen.policy().unwrap_or(Policy::AUTO),
                None => chosen.policy()?,
            };
            let options = recorded(options, &chosen, ordinals.len() > 1)?;
            let pool = match choice {
                Some(Choice::Own(build)) => build(options.clone()),
                _ => options.clone().build(policy),
            };
            members.push(Member {
                ordinal,
                pool: pool?,
                pinned,
                options,
                policy: if policy.name() == Policy::BFC.name() {
                    Policy::BFC
                } else {
                    policy
                },
                stream: Default::default(),
            });
        }
        Ok(Platform::new(members))
    }

    fn check_devices(&mut self) -> Result<(String, BTreeSet<u32>)> {
        self.error.take().map_or(Ok(()), Err)?;
        self.devices.sort_by_key(|device| device.info().ordinal);
        let name = self
            .devices
            .first()
            .ok_or_else(|| invalid("a platform needs at least one device"))?
            .info()
            .platform
            .clone();
        let ordinals: BTreeSet<u32> = self
            .devices
            .iter()
            .map(|device| device.info().ordinal)
            .collect();
        if let Some(other) = self
            .devices
            .iter()
            .find(|device| device.info().platform != name)
        {
            return Err(invalid(format!(
                "{} is not a {name} device; make one platform for each backend",
                other.info()
            )));
        }
        if let Some(pair) = self
            .devices
            .windows(2)
            .find(|pair| pair[0].info().ordinal == pair[1].info().ordinal)
        {
            return Err(invalid(format!(
                "{} was given twice; each of the ordinals {} may be given once",
                pair[0].info(),
                list(&ordinals)
            )));
        }
        match self
            .limits
            .keys()
            .chain(self.allocators.keys())
            .find(|ordinal| !ordinals.contains(ordinal))
        {
            Some(ordinal) => Err(unknown_ordinal(&name, ordinal, ordinals)),
            None => Ok((name, ordinals)),
        }
    }

    fn add(mut self, device: Result<Device>) -> Self {
        let device = self.note(device);
        self.devices.extend(device);
        self
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.error.get_or_insert(error)).ok()
    }
}

fn set_unless_set(device: &Device, space: Space, limit: Option<(u64, &str)>) -> Result<()> {
    match limit {
        Some((bytes, origin)) if device.usage(space).limit.is_none() => {
            device.set_limit_from(space, Some(bytes), origin)
        }
        _ => Ok(()),
    }
}

#[cfg(feature = "trace")]
fn recorded(
    options: PoolBuilder,
    chosen: &DeviceSettings<'_>,
    several_devices: bool,
) -> Result<PoolBuilder> {
    use stowage_trace::Recorder;
    let Some((path, last)) = chosen.recording(several_devices)? else {
        return Ok(options);
    };
    let recorder = match last {
        Some(events) => Recorder::ring(&path, events),
        None => Recorder::create(&path),
    };
    let recorder = recorder
        .map_err(|error| invalid(format!("cannot record to {}: {error}", path.display())))?;
    Ok(options.observer(std::sync::Arc::new(recorder)))
}

#[cfg(not(feature = "trace"))]
fn recorded(
    options: PoolBuilder,
    chosen: &DeviceSettings<'_>,
    several_devices: bool,
) -> Result<PoolBuilder> {
    match chosen.recording(several_devices)? {
        Some(_) => Err(Error::new(
            ErrorKind::Unsupported,
            "`record` needs the `trace` feature of stowage",
        )),
        None => Ok(options),
    }
}

impl fmt::Debug for PlatformBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlatformBuilder")
            .field("devices", &self.devices)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
