//! A snapshot that was saved by `json.dump`, read into the objects that its pickle would have.

use std::borrow::Cow;
use std::fmt;

use hashbrown::HashMap;
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::pickle::{MAX_DEPTH, MAX_OBJECTS, Object, Pickle};
use crate::Error;

pub(super) fn parse(bytes: &[u8]) -> Result<Pickle<'_>, Error> {
    let (mut objects, mut json) = (
        Objects::default(),
        serde_json::Deserializer::from_slice(bytes),
    );
    let result = (&mut objects)
        .deserialize(&mut json)
        .and_then(|_| json.end());
    result.map_err(|error| Error::new(format!("cannot read the snapshot's JSON: {error}")))?;
    Ok(Pickle::from_objects(objects.all))
}

#[derive(Default)]
struct Objects<'a> {
    all: Vec<Object<'a>>,
    /// JSON spells out every key and frame that a pickle shares. This shares the texts again.
    texts: HashMap<&'a str, u32>,
    depth: u8,
}

impl<'a> Objects<'a> {
    fn push<E: de::Error>(&mut self, object: Object<'a>) -> Result<u32, E> {
        if self.all.len() == MAX_OBJECTS {
            return Err(E::custom(format!(
                "it has more than the limit of {MAX_OBJECTS} objects"
            )));
        }
        self.all.push(object);
        Ok(self.all.len() as u32 - 1)
    }

    /// The items that `next` gives, one level down.
    fn items<E: de::Error>(
        &mut self,
        mut next: impl FnMut(&mut Self, usize) -> Result<Option<u32>, E>,
    ) -> Result<Vec<u32>, E> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(E::custom(format!(
                "it is nested deeper than the limit of {MAX_DEPTH}"
            )));
        }
        let mut items = Vec::new();
        while let Some(item) = next(self, items.len())? {
            items.push(item);
        }
        self.depth -= 1;
        Ok(items)
    }
}

impl<'a> DeserializeSeed<'a> for &mut Objects<'a> {
    type Value = u32;

    fn deserialize<D: Deserializer<'a>>(self, input: D) -> Result<u32, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for &mut Objects<'a> {
    type Value = u32;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("plain data")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<u32, E> {
        self.push(Object::Number(number))
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<u32, E> {
        self.push(Object::Other)
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<u32, E> {
        self.push(Object::Other)
    }

    fn visit_unit<E: de::Error>(self) -> Result<u32, E> {
        self.push(Object::Other)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<u32, E> {
        self.push(if value { Object::True } else { Object::Other })
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'a str) -> Result<u32, E> {
        if let Some(&index) = self.texts.get(text) {
            return Ok(index);
        }
        let index = self.push(Object::Text(Cow::Borrowed(text)))?;
        self.texts.insert(text, index);
        Ok(index)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u32, E> {
        self.push(Object::Text(Cow::Owned(text.into())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<u32, A::Error> {
        let items = self.items(|objects, _| list.next_element_seed(objects))?;
        self.push(Object::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<u32, A::Error> {
        let items = self.items(|objects, count| match count % 2 {
            0 => map.next_key_seed(objects),
            _ => map.next_value_seed(objects).map(Some),
        })?;
        self.push(Object::Dict(items))
    }
}
