//! The arithmetic of distilgpt2, on slices. It knows nothing of Stowage.

use anyhow::{Context, Result};
use ndarray::{Array2, ArrayView2, ArrayViewMut3, ArrayViewMut4, Axis, s};
use std::collections::HashMap;

pub const MAX_TOKENS: usize = 1024;
pub const VOCABULARY: usize = 50257;
/// The layers lie inside the token, so that a cache grows only at its end.
pub const CACHE_BYTES_PER_TOKEN: usize = LAYERS * 2 * WIDTH * size_of::<f32>();
const LAYERS: usize = 6;
const WIDTH: usize = 768;
const HEAD: usize = 64;

/// The weights, by their names in the file.
pub struct Gpt2<'a>(pub HashMap<&'a str, &'a [f32]>);

/// Lends the weights of one unit at a time.
pub trait Units {
    /// `unit` is a result of [`unit_of`].
    fn with<T>(&self, unit: &str, work: impl FnOnce(&Gpt2<'_>) -> Result<T>) -> Result<T>;
}

impl Units for Gpt2<'_> {
    fn with<T>(&self, _: &str, work: impl FnOnce(&Gpt2<'_>) -> Result<T>) -> Result<T> {
        work(self)
    }
}

/// The layer that a weight is part of, such as `h.3` or `wte`.
pub fn unit_of(name: &str) -> &str {
    let name = name.trim_start_matches("transformer.");
    let mut ends = name.match_indices('.').map(|(at, _)| at);
    &name[..ends
        .nth(usize::from(name.starts_with("h.")))
        .unwrap_or(name.len())]
}

/// Runs the last tokens of a sequence, fills in the end of its cache, and picks the next token.
pub fn next_token(units: &impl Units, tokens: &[usize], cache: &mut [f32]) -> Result<usize> {
    let length = size_of_val(cache) / CACHE_BYTES_PER_TOKEN;
    let mut cache = ArrayViewMut4::from_shape((length, LAYERS, 2, WIDTH), cache)?;
    let mut x = units.with("wte", |own| {
        Ok(own.matrix("wte.weight", WIDTH)?.select(Axis(0), tokens))
    })?;
    units.with("wpe", |own| {
        x += &own
            .matrix("wpe.weight", WIDTH)?
            .slice(s![length - tokens.len()..length, ..]);
        Ok(())
    })?;
    for layer in 0..LAYERS {
        let cache = cache.index_axis_mut(Axis(1), layer);
        units.with(&format!("h.{layer}"), |own| own.layer(layer, &mut x, cache))?;
    }
    let x = units.with("ln_f", |own| own.norm("ln_f", &x))?;
    let scores = units.with("wte", |own| {
        Ok(own
            .matrix("wte.weight", WIDTH)?
            .dot(&x.row(tokens.len() - 1)))
    })?;
    let best = scores.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1));
    Ok(best.context("the model has no words")?.0)
}

impl Gpt2<'_> {
    fn layer(
        &self,
        layer: usize,
        x: &mut Array2<f32>,
        mut cache: ArrayViewMut3<'_, f32>,
    ) -> Result<()> {
        let (name, first) = (
            |part| format!("h.{layer}.{part}"),
            cache.len_of(Axis(0)) - x.nrows(),
        );
        let qkv = self.linear(
            &name("attn.c_attn"),
            &self.norm(&name("ln_1"), x)?,
            3 * WIDTH,
        )?;
        for side in 0..2 {
            let new = qkv.slice(s![.., (side + 1) * WIDTH..(side + 2) * WIDTH]);
            cache.slice_mut(s![first.., side, ..]).assign(&new);
        }
        let [keys, values] = [0, 1].map(|side| cache.slice(s![.., side, ..]));
        *x += &self.linear(
            &name("attn.c_proj"),
            &attend(qkv.view(), keys, values),
            WIDTH,
        )?;
        let hidden = self.linear(&name("mlp.c_fc"), &self.norm(&name("ln_2"), x)?, 4 * WIDTH)?;
        *x += &self.linear(&name("mlp.c_proj"), &hidden.mapv(gelu), WIDTH)?;
        Ok(())
    }

    fn matrix(&self, name: &str, columns: usize) -> Result<ArrayView2<'_, f32>> {
        let values = self.0.get(&*format!("transformer.{name}"));
        let values =
            values.with_context(|| format!("the file has no {name}; is it distilgpt2?"))?;
        Ok(ArrayView2::from_shape(
            (values.len() / columns, columns),
            values,
        )?)
    }

    fn linear(&self, name: &str, x: &Array2<f32>, columns: usize) -> Result<Array2<f32>> {
        let weights = self.matrix(&format!("{name}.weight"), columns)?;
        Ok(x.dot(&weights) + self.matrix(&format!("{name}.bias"), columns)?)
    }

    fn norm(&self, name: &str, x: &Array2<f32>) -> Result<Array2<f32>> {
        let mut x = x.clone();
        for mut row in x.rows_mut() {
            let (mean, variance) = (row.sum() / WIDTH as f32, row.var(0.0));
            row.mapv_inplace(|value| (value - mean) / (variance + 1e-5).sqrt());
        }
        let scale = self.matrix(&format!("{name}.weight"), WIDTH)?;
        Ok(x * scale + self.matrix(&format!("{name}.bias"), WIDTH)?)
    }
}

/// Each query sees the tokens up to its own.
fn attend(
    queries: ArrayView2<'_, f32>,
    keys: ArrayView2<'_, f32>,
    values: ArrayView2<'_, f32>,
) -> Array2<f32> {
    let mut mixed = Array2::zeros((queries.nrows(), WIDTH));
    for (row, seen) in (keys.nrows() - queries.nrows() + 1..=keys.nrows()).enumerate() {
        for start in (0..WIDTH).step_by(HEAD) {
            let (own, past) = (
                s![row, start..start + HEAD],
                s![..seen, start..start + HEAD],
            );
            let scores = keys.slice(past).dot(&queries.slice(own)) / (HEAD as f32).sqrt();
            let most = scores.fold(f32::MIN, |most, &score| most.max(score));
            let shares = scores.mapv(|score| (score - most).exp());
            mixed
                .slice_mut(own)
                .assign(&(shares.dot(&values.slice(past)) / shares.sum()));
        }
    }
    mixed
}

fn gelu(x: f32) -> f32 {
    let scale = std::f32::consts::FRAC_2_PI.sqrt();
    0.5 * x * (1.0 + (scale * (x + 0.044_715 * x.powi(3))).tanh())
}
