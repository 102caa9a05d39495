//! Workloads that are each made to break some pooling policy.

use super::script::Script;
use crate::random::Random;
use crate::{KIB, MIB};

pub fn spike_pin(script: &mut Script, random: &mut Random) {
    script.weights(4, 1024);
    for round in 0..40 {
        script.step();
        let spike = script.alloc(((1024 + 8 * round) * MIB) as f64 * random.uniform(0.9, 1.0));
        script.free([spike]);
        for _ in 0..6 {
            script.alloc(random.log_uniform(64 * KIB, 8 * MIB));
        }
    }
}

pub fn ladder(script: &mut Script, random: &mut Random) {
    const RUNG: f64 = (64 * KIB) as f64;
    script.weights(4, 1024);
    let mut caches = [RUNG; 24].map(|size| script.alloc(size));
    for rungs in 2..600 {
        script.step();
        for cache in &mut caches {
            let old = std::mem::replace(cache, script.alloc(f64::from(rungs) * RUNG));
            script.free([old]);
        }
        script.layer(random.log_uniform(16 * KIB, MIB));
    }
}

pub fn sawtooth(script: &mut Script, random: &mut Random) {
    script.weights(4, 1024);
    for mib in [0.7, 5.0, 37.0, 250.0].repeat(20) {
        script.step();
        let tooth: Vec<_> = (0..(1024.0 / mib) as u64)
            .map(|_| script.alloc(mib * MIB as f64 * random.uniform(0.9, 1.1)))
            .collect();
        script.free(tooth);
    }
}

pub fn model_swap(script: &mut Script, random: &mut Random) {
    let (mut model, mut kept) = (script.weights(24, 1536), Vec::new());
    for _ in 0..24 {
        for _ in 0..40 {
            script.step();
            script.layer(random.log_uniform(MIB, 24 * MIB));
            kept.push(script.alloc(random.log_uniform(4 * KIB, 4 * MIB)));
            if kept.len() > 100 {
                script.free([kept.remove(random.below(kept.len()))]);
            }
        }
        script.free(model);
        let width = random.choice(&[768, 1024, 1536, 2048, 2560, 4096]);
        let layers = 24.0 * (1536.0 / width as f64).powi(2);
        model = script.weights(layers.round() as usize, width);
    }
}

pub fn long_serve(script: &mut Script, random: &mut Random) {
    script.weights(12, 1024);
    let mut running = Vec::new();
    for now in (0..6000).map(f64::from) {
        script.step();
        if running.len() < 16 {
            let size = random.log_uniform(16, 4096).floor() * 4096.0;
            let caches = [(); 4].map(|()| {
                let (hidden, cache) = (script.alloc(size), script.alloc(2.0 * size));
                script.layer(size);
                script.free([hidden]);
                cache
            });
            running.push((now + random.log_uniform(4, 200), caches));
        }
        script.layer(running.len() as f64 * 4096.0);
        script.free(
            running
                .extract_if(.., |(end, _)| *end <= now)
                .flat_map(|(_, caches)| caches),
        );
    }
}

pub fn many_small(script: &mut Script, random: &mut Random) {
    let small = |count, script: &mut Script, random: &mut Random| -> Vec<u64> {
        (0..count)
            .map(|_| script.alloc(random.log_uniform(64, 64 * KIB)))
            .collect()
    };
    let mut live = small(100_000, script, random);
    random.shuffle(&mut live);
    for _ in 0..60 {
        script.step();
        script.free(live.drain(live.len() - 1000..).rev());
        script.alloc(random.log_uniform(4 * MIB, 16 * MIB));
        small(100, script, random);
    }
}

pub fn just_over(script: &mut Script, random: &mut Random) {
    let (mut live, mut total) = (Vec::new(), 0);
    for base in [1, 2, 4, 8, 16, 20, 32, 40, 64]
        .map(|halves| halves * MIB / 2)
        .repeat(4)
    {
        script.step();
        for _ in 0..1024 * MIB / base {
            let size = base + random.choice(&[1, 512, 4096]);
            while total + size > 512 * MIB {
                let (id, freed) = live.remove(random.below(live.len()));
                script.free([id]);
                total -= freed;
            }
            live.push((script.alloc(size as f64), size));
            total += size;
        }
    }
}
