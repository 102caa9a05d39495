//! The grammar of a settings string: `key[.device]=value`, separated by commas or semicolons.

use crate::{Policy, Result, Size, invalid, list};
use std::path::PathBuf;
use std::time::Duration;

const KEYS: [&str; 14] = [
    "limit",
    "pinned_limit",
    "group",
    "group_limit",
    "group_share",
    "pool",
    "preallocate",
    "max_cached",
    "max_idle",
    "idle_timeout",
    "retry_timeout",
    "debug",
    "record",
    "record_last",
];

#[derive(Debug, Clone, Copy)]
pub enum Amount {
    Bytes(u64),
    /// Of the device's total memory.
    Percent(f64),
}

/// An amount of `None` was written as `none`.
#[derive(Debug, Clone)]
pub enum Value {
    Limit(Option<Amount>),
    PinnedLimit(Option<Amount>),
    Group(Option<String>),
    GroupLimit(Option<Amount>),
    GroupShare(Option<Amount>),
    Pool(Policy),
    Preallocate(Option<Amount>),
    MaxCached(Option<Amount>),
    MaxIdle(Option<Amount>),
    IdleTimeout(Option<Duration>),
    RetryTimeout(Duration),
    Debug(bool),
    Record(PathBuf),
    RecordLast(usize),
}

/// The devices that an entry is for. An ordinal is kept signed, to be refused with the valid ones.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scope {
    pub platform: Option<String>,
    pub ordinal: Option<i64>,
}

pub fn entry(text: &str) -> Result<(Scope, Value)> {
    let (key, value) = text
        .split_once('=')
        .ok_or_else(|| invalid("write key=value, such as limit=6GiB"))?;
    let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
    let (key, scope) = match key.split_once('.') {
        Some((key, device)) => (key, scope(device)?),
        None => (&*key, Scope::default()),
    };
    let value = match &*key.replace('-', "_") {
        "limit" => Value::Limit(limit(value)?),
        "pinned_limit" => Value::PinnedLimit(limit(value)?),
        "group" if value.eq_ignore_ascii_case("none") => Value::Group(None),
        "group" => Value::Group(Some(
            stowage_group::check_name(value).map(|()| value.into())?,
        )),
        "group_limit" => Value::GroupLimit(limit(value)?),
        "group_share" => Value::GroupShare(amount(value)?),
        "pool" => Value::Pool(value.parse()?),
        "preallocate" => Value::Preallocate(amount(value)?),
        "max_cached" => Value::MaxCached(amount(value)?),
        "max_idle" => Value::MaxIdle(amount(value)?),
        "idle_timeout" if value.eq_ignore_ascii_case("none") => Value::IdleTimeout(None),
        "idle_timeout" => Value::IdleTimeout(Some(time(value)?)),
        "retry_timeout" => Value::RetryTimeout(time(value)?),
        "debug" => Value::Debug(match &*value.to_ascii_lowercase() {
            "1" | "true" | "on" | "yes" => true,
            "0" | "false" | "off" | "no" => false,
            _ => return Err(invalid(format!("{value:?} is neither true nor false"))),
        }),
        "record" if value.is_empty() => return Err(invalid("give the file to record to")),
        "record" => Value::Record(value.into()),
        "record_last" => {
            let events = value
                .parse()
                .ok()
                .filter(|events| (1..=100_000_000).contains(events));
            Value::RecordLast(events.ok_or_else(|| {
                invalid(format!(
                    "{value:?} is not a number of events from 1 to 100000000"
                ))
            })?)
        }
        _ => {
            return Err(invalid(format!(
                "there is no key {key:?}; the keys are {}",
                list(KEYS)
            )));
        }
    };
    Ok((scope, value))
}

fn scope(text: &str) -> Result<Scope> {
    let ordinal = |text: &str| {
        text.parse()
            .map(Some)
            .map_err(|_| invalid(format!("{text:?} is not an ordinal")))
    };
    Ok(match text.split_once(':') {
        Some((platform, number)) => Scope {
            platform: Some(platform.into()),
            ordinal: ordinal(number)?,
        },
        None if text.starts_with(char::is_alphabetic) => Scope {
            platform: Some(text.into()),
            ordinal: None,
        },
        None => Scope {
            platform: None,
            ordinal: ordinal(text)?,
        },
    })
}

fn time(text: &str) -> Result<Duration> {
    humantime::parse_duration(text)
        .map_err(|_| invalid(format!("{text:?} is not a time, such as 0, 250ms or 2s")))
}

fn limit(text: &str) -> Result<Option<Amount>> {
    match amount(text)? {
        // Elsewhere 0 often means no limit, so it is not guessed at.
        Some(Amount::Bytes(0)) => Err(invalid(
            "a limit of 0 would refuse everything; write none for no limit",
        )),
        amount => Ok(amount),
    }
}

fn amount(text: &str) -> Result<Option<Amount>> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let Some(number) = text.strip_suffix('%') else {
        return Ok(Some(Amount::Bytes(text.parse::<Size>()?.0)));
    };
    let percent = number
        .trim()
        .parse()
        .ok()
        .filter(|&percent| 0.0 < percent && percent <= 100.0);
    percent
        .map(|percent| Some(Amount::Percent(percent)))
        .ok_or_else(|| {
            invalid(format!(
                "{text:?} is not a percentage above 0 and up to 100"
            ))
        })
}
