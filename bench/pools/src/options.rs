//! What a request's options, and a pool's, cost beside a plain request.

use crate::contenders::{Contender, host, host_pool};
use crate::output::{at_most, row, table, worst};
use crate::sets::Traces;
use crate::timing::{pass, race};
use stowage::{Buffer, Device, Dry, Policy, Pool, Request, Stream};

/// A pool whose requests have the options that `F` gives them.
struct With<F>(Pool, Stream, F);

impl<F: for<'a> Fn(Request<'a>, &'a Stream, u64) -> Request<'a> + Sync> With<F> {
    fn new(pool: stowage::Result<Pool>, options: F) -> anyhow::Result<Self> {
        let pool = pool?;
        let stream = pool.device().create_stream()?;
        Ok(Self(pool, stream, options))
    }
}

impl<F: for<'a> Fn(Request<'a>, &'a Stream, u64) -> Request<'a> + Sync> Contender for With<F> {
    type Handle = Buffer;

    #[inline(always)]
    fn allocate(&self, size: u64) -> Buffer {
        let request = self.2(Request::new(size), &self.1, size);
        self.0.allocate(request).expect("there is no limit")
    }

    #[inline(always)]
    fn free(&self, buffer: Buffer) {
        drop(buffer);
    }
}

const NAMES: [&str; 4] = [
    "logits",
    "attention scores",
    "kv cache",
    "model.layers.17.mlp.up_proj",
];

pub fn run(traces: &Traces) -> anyhow::Result<()> {
    let cases = [
        "named, on a stream",
        "the same, on dry",
        "long-lived",
        "under max_idle",
        "through a box",
    ];
    for policy in [Policy::BFC, Policy::PAGED] {
        let title = format!("{policy}: time over that of a plain request on the host");
        table(&title, &[&["Trace"][..], &cases].concat());
        let mut all = Vec::new();
        for (name, trace) in traces {
            let named = |device: Device| {
                With::new(policy.pool(&device), |request, stream, size| {
                    request
                        .stream(stream)
                        .name(NAMES[size as usize / 256 % NAMES.len()])
                })
            };
            // So much may be idle that nothing is trimmed, but each free has to check.
            let bounded = Pool::builder(&host()).max_idle(trace.peak_live_bytes() * 3 / 2);
            let [plain, others @ ..] = race(
                [
                    pass(host_pool(policy), trace),
                    pass(named(host())?, trace),
                    pass(named(Device::new(Dry::new(0))?)?, trace),
                    pass(
                        With::new(policy.pool(&host()), |request, _, _| {
                            request.long_lived(true)
                        })?,
                        trace,
                    ),
                    pass(bounded.build(policy)?, trace),
                    pass(
                        Pool::builder(&host()).build_with(|supply| policy.allocator(supply))?,
                        trace,
                    ),
                ],
                21,
            );
            let ratios = others.map(|time| time / plain);
            row(name, ratios.map(|ratio| format!("{ratio:.2}")));
            all.push(ratios);
        }
        println!();
        for (at, case) in cases.iter().enumerate() {
            at_most(
                &format!("{policy}, {case}, worst trace"),
                worst(all.iter().map(|ratios| ratios[at])),
                1.3,
            );
        }
    }
    Ok(())
}
