//! Workloads of a GPU's size whose sizes never repeat.

use super::script::Script;
use crate::random::Random;
use crate::{KIB, MIB};

/// Replaces each cache with one of `size`, and calls `after` with its index.
fn regrow(script: &mut Script, caches: &mut [u64], size: u64, after: impl Fn(&mut Script, usize)) {
    for (index, cache) in caches.iter_mut().enumerate() {
        let old = std::mem::replace(cache, script.alloc(size as f64));
        script.free([old]);
        after(script, index);
    }
}

pub fn concat_cache(script: &mut Script, random: &mut Random) {
    script.weights(28, 3072);
    for _ in 0..6 {
        let (token, prompt) = (random.between(4, 16) * 2 * KIB, random.between(300, 2500));
        script.step();
        let mut caches = [(); 56].map(|()| script.alloc((prompt * token) as f64));
        script.layer((prompt * token * 3) as f64);
        for length in prompt + 1..prompt + random.between(200, 400) {
            script.step();
            regrow(script, &mut caches, length * token, |script, index| {
                if index % 8 == 0 {
                    script.layer((token * 3) as f64);
                }
            });
        }
        script.free(caches);
    }
}

pub fn long_generation(script: &mut Script, random: &mut Random) {
    script.weights(16, 2048);
    let (token, prompt) = (random.between(12, 20) * 2 * KIB, random.between(1200, 1800));
    script.step();
    let mut caches = [(); 64].map(|()| script.alloc((prompt * token) as f64));
    for length in prompt + 1..prompt + 1500 {
        script.step();
        regrow(script, &mut caches, length * token, |_, _| ());
    }
}

pub fn encoder_batches(script: &mut Script, random: &mut Random) {
    script.weights(24, 1024);
    for _ in 0..600 {
        script.step();
        let (batch, length) = (random.between(1, 48), random.between(32, 1024));
        let [row, square] = [2 * KIB, length * 32].map(|width| (batch * length * width) as f64);
        let mut hidden = script.alloc(row);
        for _ in 0..24 {
            let projections = [(); 3].map(|()| script.alloc(row));
            let [scores, weights] = [(); 2].map(|()| script.alloc(square));
            script.free([scores]);
            let attended = script.alloc(row);
            script.free([weights].into_iter().chain(projections));
            let wide = script.alloc(4.0 * row);
            script.free([hidden, attended]);
            hidden = script.alloc(row);
            script.free([wide]);
        }
        script.free([hidden]);
    }
}

pub fn overlapping_requests(script: &mut Script, random: &mut Random) {
    script.weights(32, 4096);
    let mut requests = Vec::new();
    for _ in 0..12_000 {
        script.step();
        if requests.len() == 40 {
            script.free(requests.remove(random.below(40)));
        }
        let size = random.log_uniform(MIB, 128 * MIB);
        let sizes = [size, size / 4.0, random.log_uniform(KIB, 64 * KIB)];
        requests.push(sizes.map(|size| script.alloc(size)));
        script.layer(size / 2.0);
    }
}

pub fn tiny_and_huge(script: &mut Script, random: &mut Random) {
    script.weights(8, 2048);
    let (mut tiny, mut huge) = (Vec::new(), Vec::new());
    for _ in 0..1500 {
        script.step();
        for _ in 0..60 {
            if tiny.len() == 10_000 {
                script.free([tiny.remove(random.below(10_000))]);
            }
            tiny.push(script.alloc(random.between(64, 16 * KIB) as f64));
        }
        if huge.len() == 4 {
            script.free([huge.remove(random.below(4))]);
        }
        huge.push(script.alloc((random.between(100, 1800) * MIB) as f64));
    }
}
