//! A model whose weights stay in their file, and come to the device as far as it has room.

use crate::gpt2::{Gpt2, Units, unit_of};
use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, tensor::Metadata};
use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use stowage::{Pool, Stream, WeightFile, Weights};

pub struct Model {
    weights: Weights,
    /// By the name of each unit, its number and the names of its parts.
    units: HashMap<String, (usize, Vec<String>)>,
    stream: Stream,
}

/// A safetensors file starts with the length of its header, and its tensors follow that.
fn read_header(path: &str) -> Result<(Metadata, u64)> {
    let (mut file, mut length) = (std::fs::File::open(path)?, [0; 8]);
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    Ok((
        serde_json::from_reader(std::io::BufReader::new(file.take(length)))?,
        length.saturating_add(8),
    ))
}

impl Model {
    pub fn open(pool: &Pool, path: &str) -> Result<Self> {
        let file = WeightFile::open(path)?;
        let (header, start) = read_header(path).with_context(|| format!("cannot read {path}"))?;
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (name, tensor) in header.tensors() {
            ensure!(
                tensor.dtype == Dtype::F32,
                "{name} does not hold 32-bit floats"
            );
            let (from, to) = tensor.data_offsets;
            let source = file.part(start.saturating_add(from as u64), (to - from) as u64)?;
            parts
                .entry(unit_of(&name).to_owned())
                .or_default()
                .push((name, source));
        }
        let (mut builder, mut units) = (Weights::builder(pool, "weights"), HashMap::new());
        for (number, (unit, parts)) in parts.into_iter().enumerate() {
            let (names, sources): (_, Vec<_>) = parts.into_iter().unzip();
            builder = builder.unit(sources);
            units.insert(unit, (number, names));
        }
        Ok(Self {
            weights: builder.build()?,
            units,
            stream: pool.device().default_stream()?,
        })
    }
}

impl Units for Model {
    fn with<T>(&self, unit: &str, work: impl FnOnce(&Gpt2<'_>) -> Result<T>) -> Result<T> {
        let missing = || format!("the file has no {unit}; is it distilgpt2?");
        let (number, names) = self.units.get(unit).with_context(missing)?;
        let (parts, mut model) = (
            self.weights.acquire(*number, &self.stream)?,
            Gpt2(HashMap::new()),
        );
        for (name, part) in names.iter().zip(parts.iter()) {
            model.0.insert(name, bytemuck::cast_slice(part.as_slice()?));
        }
        work(&model)
    }
}
