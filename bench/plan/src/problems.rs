//! Problems to plan: generated ones, and those in a folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use stowage_plan::Buffer;
use stowage_trace::lifetimes;

pub struct Problem {
    pub name: String,
    pub buffers: Vec<Buffer>,
    pub capacity: Option<u64>,
}

/// Every `.csv` and `.csv.gz` in `folder`. A name like `A.1048576.csv` gives a capacity.
pub fn in_folder(folder: &Path) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?
    {
        let entry = entry?;
        let file_name = entry.file_name().to_string_lossy().into_owned();
        let Some(name) = file_name.trim_end_matches(".gz").strip_suffix(".csv") else {
            continue;
        };
        let buffer = |row: lifetimes::Lifetime| {
            Buffer::new(row.lower..row.upper, row.size)
                .aligned(row.alignment)
                .named(row.id)
        };
        problems.push(Problem {
            name: name.to_owned(),
            buffers: lifetimes::read(entry.path())?
                .into_iter()
                .map(buffer)
                .collect(),
            capacity: name
                .rsplit_once('.')
                .and_then(|(_, bytes)| bytes.parse().ok()),
        });
    }
    ensure!(
        !problems.is_empty(),
        "{} holds no .csv or .csv.gz file",
        folder.display()
    );
    problems.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(problems)
}

/// The same problems on every run.
pub fn generated() -> Vec<Problem> {
    let mut rng = Rng::with_seed(0);
    let mut problems = Vec::new();
    let mut add = |name: String, buffers, capacity| {
        problems.push(Problem {
            name,
            buffers,
            capacity,
        })
    };
    for count in [1000, 100_000] {
        add(format!("training-{count}"), training(count, &mut rng), None);
        add(format!("random-{count}"), random(count, &mut rng), None);
    }
    for number in 1..=3 {
        add(
            format!("jigsaw-{number}"),
            jigsaw(1 << 20, &mut rng),
            Some(1 << 20),
        );
    }
    problems
}

/// From 256 bytes to 16 MiB, with every magnitude as likely.
fn size(rng: &mut Rng) -> u64 {
    let magnitude = rng.u32(0..=16);
    256 * rng.u64(1..=1 << magnitude)
}

/// Weights that last throughout, activations kept until the backward pass, and temporaries.
fn training(count: u64, rng: &mut Rng) -> Vec<Buffer> {
    let buffer = |now| {
        let lifetime = match rng.u8(0..50) {
            0 => 0..count,
            1..=10 if now < count / 2 => now..count - now + rng.u64(0..20),
            _ => now..now + rng.u64(1..20),
        };
        Buffer::new(lifetime, size(rng)).aligned(256)
    };
    (0..count).map(buffer).collect()
}

/// No structure, and a twentieth of all buffers live at once.
fn random(count: u64, rng: &mut Rng) -> Vec<Buffer> {
    let buffer = |now| Buffer::new(now..now + rng.u64(1..count / 10), size(rng));
    (0..count).map(buffer).collect()
}

/// A full arena cut into pieces, of which a tenth are lost: it fits, but only just.
fn jigsaw(capacity: u64, rng: &mut Rng) -> Vec<Buffer> {
    let mut skyline = [0; 100];
    let mut buffers = Vec::new();
    while let Some((floor, start)) = skyline.into_iter().zip(0..).min()
        && floor < capacity
    {
        let level = skyline[start..]
            .iter()
            .take_while(|&&other| other == floor)
            .count();
        let end = start + rng.usize(1..=30).min(level);
        let size = (8192 * rng.u64(1..=12)).min(capacity - floor);
        skyline[start..end].fill(floor + size);
        if rng.u8(0..10) > 0 {
            buffers.push(Buffer::new(start as u64..end as u64, size));
        }
    }
    rng.shuffle(&mut buffers);
    buffers
}
