//! The JSON of a Chrome trace, one event at a time.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};

use hashbrown::HashMap;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::error::Category;

use super::finite::FiniteNumbers;
use crate::Error;
use crate::input::Input;

/// The parser holds a whole string at once, so this bounds its memory.
const MAX_VALUE_BYTES: usize = 64 << 20;
const MAX_DEVICE_PROPERTIES: usize = 1024;

#[derive(Deserialize)]
#[serde(expecting = "an event")]
pub(super) struct Event {
    #[serde(default)]
    pub(super) name: Text,
    #[serde(default, rename = "ph")]
    pub(super) phase: Scalar,
    #[serde(default, rename = "cat")]
    pub(super) category: Scalar,
    #[serde(default)]
    pub(super) pid: Scalar,
    #[serde(default)]
    pub(super) tid: Scalar,
    #[serde(default, rename = "ts")]
    pub(super) time: Scalar,
    #[serde(default, rename = "dur")]
    pub(super) duration: Scalar,
    pub(super) args: Option<Args>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an event's `args`")]
pub(super) struct Args {
    #[serde(rename = "Device Type")]
    pub(super) device_type: Scalar,
    #[serde(rename = "Device Id")]
    pub(super) device_id: Scalar,
    #[serde(rename = "Addr")]
    pub(super) address: Scalar,
    #[serde(rename = "Bytes")]
    pub(super) bytes: Scalar,
    #[serde(rename = "Total Allocated")]
    pub(super) total_allocated: Scalar,
    #[serde(rename = "Total Reserved")]
    pub(super) total_reserved: Scalar,
}

#[derive(Deserialize)]
struct DeviceProperties {
    #[serde(default)]
    id: Scalar,
    #[serde(default, rename = "totalGlobalMem")]
    memory: Scalar,
}

/// A field that versions of the profiler write now as a number and now as text.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Scalar(Value);

impl Scalar {
    pub(super) fn is_missing(&self) -> bool {
        self.0.is_null()
    }

    pub(super) fn text(&self) -> Option<&str> {
        self.0.as_str()
    }

    pub(super) fn float(&self) -> Option<f64> {
        let number = self.0.as_f64().or_else(|| self.text()?.parse().ok());
        number.filter(|number| number.is_finite())
    }

    pub(super) fn whole<T: TryFrom<i128>>(&self) -> Option<T> {
        /// Past this, a float may have lost digits.
        const EXACT: f64 = (1u64 << 53) as f64;
        let exact = |number: &f64| number.fract() == 0.0 && number.abs() <= EXACT;
        let number = match &self.0 {
            Value::Number(number) => {
                (number.as_i128()).or_else(|| Some(number.as_f64().filter(exact)? as i128))
            }
            _ => self.text()?.parse().ok(),
        };
        number?.try_into().ok()
    }
}

/// A name. The profiler writes those of kernels and files as they come, in UTF-8 or not.
#[derive(Default)]
pub(super) struct Text(pub(super) String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a name")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(String::from_utf8_lossy(bytes).into_owned()))
            }
        }
        input.deserialize_bytes(Bytes)
    }
}

/// Calls `add` on each event, and returns the memory of each device by its ordinal.
pub(super) fn read(
    input: Input,
    mut add: impl FnMut(Event) -> Result<(), String>,
) -> Result<HashMap<i32, u64>, Error> {
    let value_bytes = Cell::new(0);
    let mut document = Document {
        add: &mut add,
        value_bytes: &value_bytes,
        is_profile: false,
        memory_sizes: HashMap::new(),
    };
    let reader = BufReader::new(Bounded {
        input: FiniteNumbers::new(input),
        value_bytes: &value_bytes,
    });
    let mut parser = serde_json::Deserializer::from_reader(reader);
    let result = parser
        .deserialize_any(&mut document)
        .and_then(|()| parser.end());
    let another_kind = "the file is JSON of another kind: neither a profiler trace, which has \
                        `traceEvents`, nor a snapshot of PyTorch's or of a pool, nor a memory timeline";
    let Err(error) = result else {
        return match document.is_profile {
            true => Ok(document.memory_sizes),
            false => Err(Error::new(another_kind)),
        };
    };
    Err(match (error.classify(), document.is_profile) {
        (Category::Io, _) => io::Error::from(error).into(),
        (Category::Eof, _) => Error::new(format!("the JSON is truncated: {error}")),
        (Category::Data, true) => Error::new(format!("cannot read the profile: {error}")),
        (Category::Data, false) => Error::new(another_kind),
        (Category::Syntax, true) => Error::new(format!("the profile's JSON is damaged: {error}")),
        (Category::Syntax, false) => {
            Error::new(format!("{another_kind}, or it is damaged: {error}"))
        }
    })
}

struct Bounded<'a> {
    input: FiniteNumbers<Input<'a>>,
    /// The bytes read since the last event or key.
    value_bytes: &'a Cell<usize>,
}

impl Read for Bounded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.value_bytes.get() > MAX_VALUE_BYTES {
            let cause = format!(
                "the JSON has an event or another value longer than the limit of {} MiB; it may not be a profiler trace",
                MAX_VALUE_BYTES >> 20
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let count = self.input.read(buffer)?;
        self.value_bytes.update(|bytes| bytes + count);
        Ok(count)
    }
}

/// A Chrome trace is an object with `traceEvents`, or that list alone.
struct Document<'a> {
    add: &'a mut dyn FnMut(Event) -> Result<(), String>,
    value_bytes: &'a Cell<usize>,
    is_profile: bool,
    memory_sizes: HashMap<i32, u64>,
}

impl<'de> Visitor<'de> for &mut Document<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            self.value_bytes.set(0);
            match &*key {
                "traceEvents" => {
                    self.is_profile = true;
                    map.next_value_seed(&mut *self)?;
                }
                "deviceProperties" => {
                    let devices: Option<Vec<DeviceProperties>> = map.next_value()?;
                    let devices = devices.iter().flatten().take(MAX_DEVICE_PROPERTIES);
                    let sizes =
                        devices.filter_map(|device| device.id.whole().zip(device.memory.whole()));
                    self.memory_sizes = sizes.collect();
                }
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element::<Event>()? {
            self.value_bytes.set(0);
            self.is_profile |= !event.phase.is_missing();
            (self.add)(event).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Document<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_seq(self)
    }
}
