//! Settings from strings and the environment, and which of them counts for a device.

mod parse;

use crate::{Backend, DeviceInfo, Policy, Result, Space, invalid, unknown_ordinal};
use once_cell::race::OnceBox;
use parse::{Amount, Scope, Value};
use std::collections::BTreeSet;
use std::mem::discriminant;
use std::path::{Path, PathBuf};
use std::time::Duration;
use stowage_core::Lock;
use stowage_group::Terms;

const CONF: &str = "STOWAGE_CONF";
/// What `stowage run` sets: its folder, and the settings that come from its options.
const RUN: &str = "STOWAGE_RUN";
const RUN_GROUP: &str = "STOWAGE_RUN_GROUP";
const RUN_CONF: &str = "STOWAGE_RUN_CONF";
const TF_LIMIT: &str = "TF_PER_DEVICE_MEMORY_LIMIT_MB";

struct Entry {
    /// As it was written, and where.
    origin: String,
    /// The same for the entries of one string.
    source: usize,
    scope: Scope,
    value: Value,
}

/// Entries in rising order of precedence.
#[derive(Default)]
pub struct Settings(Vec<Entry>);

/// The entries that apply to one device, the strongest first.
pub struct DeviceSettings<'a> {
    info: &'a DeviceInfo,
    entries: Vec<&'a Entry>,
}

fn variable(name: &str) -> String {
    std::env::var_os(name)
        .unwrap_or_default()
        .to_string_lossy()
        .trim()
        .to_owned()
}

impl Settings {
    pub fn add_environment(&mut self) -> Result<()> {
        let mebibytes = variable(TF_LIMIT);
        if !mebibytes.is_empty() {
            let bytes = mebibytes
                .parse::<u64>()
                .ok()
                .and_then(|mebibytes| mebibytes.checked_mul(1 << 20));
            let bytes = bytes.ok_or_else(|| {
                invalid(format!(
                    "{TF_LIMIT}={mebibytes:?} is not a whole number of MiB; 0 is no limit"
                ))
            })?;
            let value = Value::Limit((bytes != 0).then_some(Amount::Bytes(bytes)));
            self.0.push(Entry {
                origin: TF_LIMIT.into(),
                source: 0,
                scope: Scope::default(),
                value,
            });
        }
        self.add(&variable(CONF), CONF)?;
        self.add(&variable(RUN_GROUP), "`stowage run`")?;
        self.add(&variable(RUN_CONF), "`stowage run --settings`")
    }

    /// Adds a string that wins over all earlier ones.
    pub fn add(&mut self, text: &str, source: &str) -> Result<()> {
        let mut entries = Vec::<Entry>::new();
        for text in text
            .split([',', ';'])
            .map(str::trim)
            .filter(|text| !text.is_empty())
        {
            let origin = format!("`{text}` in {source}");
            let (scope, value) =
                parse::entry(text).map_err(|error| invalid(format!("{origin}: {error}")))?;
            if entries.iter().any(|other| {
                other.scope == scope && discriminant(&other.value) == discriminant(&value)
            }) {
                return Err(invalid(format!("{origin}: that key is given twice")));
            }
            entries.push(Entry {
                origin,
                source: self.0.len(),
                scope,
                value,
            });
        }
        entries.sort_by_key(|entry| {
            (
                entry.scope.ordinal.is_some(),
                entry.scope.platform.is_some(),
            )
        });
        self.0.extend(entries);
        Ok(())
    }

    /// Refuses an entry for a backend that is not built in.
    pub fn check_backends(&self) -> Result<()> {
        self.0.iter().try_for_each(|Entry { origin, scope, .. }| {
            let error = (scope.platform.as_ref()).and_then(|name| name.parse::<Backend>().err());
            error.map_or(Ok(()), |error| Err(invalid(format!("{origin}: {error}"))))
        })
    }

    /// Refuses an entry for a device or platform that does not exist, which would do nothing.
    pub fn check_devices(&self, platform: &str, ordinals: &BTreeSet<u32>) -> Result<()> {
        for Entry { origin, scope, .. } in &self.0 {
            let error = match (&scope.platform, scope.ordinal) {
                (Some(other), _) if !other.eq_ignore_ascii_case(platform) => {
                    other.parse::<Backend>().err()
                }
                (_, Some(ordinal))
                    if !u32::try_from(ordinal).is_ok_and(|ordinal| ordinals.contains(&ordinal)) =>
                {
                    Some(unknown_ordinal(platform, ordinal, ordinals.iter().copied()))
                }
                _ => None,
            };
            error.map_or(Ok(()), |error| Err(invalid(format!("{origin}: {error}"))))?;
        }
        Ok(())
    }

    pub fn of<'a>(&'a self, info: &'a DeviceInfo) -> DeviceSettings<'a> {
        let applies = |entry: &&Entry| {
            entry
                .scope
                .platform
                .as_ref()
                .is_none_or(|platform| platform.eq_ignore_ascii_case(&info.platform))
                && entry
                    .scope
                    .ordinal
                    .is_none_or(|ordinal| ordinal == i64::from(info.ordinal))
        };
        DeviceSettings {
            info,
            entries: self.0.iter().rev().filter(applies).collect(),
        }
    }
}

/// The value and origin of the strongest entry of one key.
macro_rules! strongest {
    ($settings:expr, $key:ident) => {
        $settings
            .entries
            .iter()
            .find_map(|entry| match &entry.value {
                Value::$key(value) => Some((value.clone(), &*entry.origin)),
                _ => None,
            })
    };
}

impl DeviceSettings<'_> {
    pub fn limit(&self, space: Space) -> Option<(u64, &str)> {
        let (amount, origin) = if space == Space::Pinned {
            strongest!(self, PinnedLimit)
        } else {
            strongest!(self, Limit)
        }?;
        Some((self.bytes(amount?), origin))
    }

    /// The group to join, and on what terms.
    pub fn group(&self) -> Result<Option<Terms>> {
        let bytes = |(amount, origin): (Option<_>, _)| Some((self.bytes(amount?), origin));
        let limit = strongest!(self, GroupLimit).and_then(bytes);
        let share = strongest!(self, GroupShare).and_then(bytes);
        match (strongest!(self, Group), limit.or(share)) {
            (None, Some((_, origin))) => Err(invalid(format!("{origin}: give group=NAME too"))),
            (name, _) => Ok(name.and_then(|(name, _)| name).map(|name| Terms {
                name,
                limit: limit.map(|(bytes, _)| bytes),
                share: share.map_or(0, |(bytes, _)| bytes),
                run: (Path::new(&variable(RUN)).file_name()).map(|name| name.display().to_string()),
            })),
        }
    }

    pub fn max_idle(&self) -> Option<u64> {
        strongest!(self, MaxIdle)?
            .0
            .map(|amount| self.bytes(amount))
    }

    /// "Never" differs from no setting, in whose place an adaptor puts its own.
    pub fn idle_timeout(&self) -> Option<Duration> {
        match strongest!(self, IdleTimeout) {
            Some((period, _)) => Some(period.unwrap_or(Duration::MAX)),
            None => strongest!(self, Preallocate)?.0.map(|_| Duration::MAX),
        }
    }

    pub fn retry_timeout(&self) -> Option<Duration> {
        strongest!(self, RetryTimeout).map(|(timeout, _)| timeout)
    }

    pub fn debug(&self) -> bool {
        strongest!(self, Debug).is_some_and(|(debug, _)| debug)
    }

    /// The chosen policy. An option of one policy chooses that, as `pool` does.
    pub fn policy(&self) -> Result<Policy> {
        let wish = |entry: &Entry| match entry.value {
            Value::Pool(policy) => Some(policy),
            Value::Preallocate(Some(_)) => Some(Policy::BFC),
            Value::MaxCached(_) => Some(Policy::FREE_LIST),
            _ => None,
        };
        let mut wishes = self
            .entries
            .iter()
            .filter_map(|entry| Some((wish(entry)?, entry)));
        let Some((policy, first)) = wishes.next() else {
            return Ok(Policy::AUTO);
        };
        let contradicts = |(other, entry): &(Policy, &&Entry)| {
            *other != policy && entry.source == first.source && entry.scope == first.scope
        };
        if let Some((other, entry)) = wishes.find(contradicts) {
            return Err(invalid(format!(
                "{} is for the {other} pool, but {} is for {policy}",
                entry.origin, first.origin
            )));
        }
        Ok(
            match (
                policy,
                strongest!(self, Preallocate),
                strongest!(self, MaxCached),
            ) {
                (Policy::BFC, Some((Some(amount), _)), _) => {
                    Policy::bfc_preallocating(self.bytes(amount))
                }
                (Policy::FREE_LIST, _, Some((amount, _))) => {
                    Policy::free_list_caching(amount.map_or(u64::MAX, |amount| self.bytes(amount)))
                }
                _ => policy,
            },
        )
    }

    /// The file to record to, which no other device of this process has, and the size of the ring.
    pub fn recording(&self, several_devices: bool) -> Result<Option<(PathBuf, Option<usize>)>> {
        static TAKEN: OnceBox<Lock<BTreeSet<PathBuf>>> = OnceBox::new();
        let last = strongest!(self, RecordLast);
        let Some((path, _)) = strongest!(self, Record) else {
            return last.map_or(Ok(None), |(_, origin)| {
                Err(invalid(format!("{origin}: give record=FILE too")))
            });
        };
        let path = PathBuf::from(
            path.to_string_lossy()
                .replace("{pid}", &std::process::id().to_string()),
        );
        let extension = path.extension().unwrap_or("csv".as_ref()).display();
        let (platform, ordinal) = (&self.info.platform, self.info.ordinal);
        let labelled = |copy: u32| match copy {
            0 => path.clone(),
            1 => path.with_extension(format!("{platform}-{ordinal}.{extension}")),
            _ => path.with_extension(format!("{platform}-{ordinal}.{copy}.{extension}")),
        };
        let mut taken = TAKEN.get_or_init(Box::default).lock();
        let path = (u32::from(several_devices)..)
            .map(labelled)
            .find(|path| taken.insert(path.clone()));
        Ok(path.map(|path| (path, last.map(|(events, _)| events))))
    }

    fn bytes(&self, amount: Amount) -> u64 {
        match amount {
            Amount::Bytes(bytes) => bytes,
            Amount::Percent(percent) => (self.info.total_memory as f64 * percent / 100.0) as u64,
        }
    }
}
