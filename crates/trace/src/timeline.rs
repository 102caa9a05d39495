//! The two JSON files of `export_memory_timeline`, which sort PyTorch's memory into categories.

use hashbrown::HashMap;

use crate::input::{Input, read_whole};
use crate::{Error, Format, Trace, TraceBuilder};

const MAX_BYTES: u64 = 256 << 20;
/// In the order of the profiler's `_CATEGORY_TO_INDEX`.
const CATEGORIES: [&str; 8] = [
    "parameters",
    "optimizer state",
    "inputs",
    "temporaries",
    "activations",
    "gradients",
    "autograd's own",
    "(no category)",
];
const PREEXISTING: u8 = 1;
const NOTE: &str = "A memory timeline has only what was live, by category: no line of code, no failed request, \
    and nothing of what PyTorch held. `stowage run --explain -- COMMAND` records all three.";

/// A time, an action, a change in bytes and a category.
type RawEvent = (f64, u8, i64, usize);
/// The times, and at each a zero and then the bytes of every category.
type Totals = (Vec<f64>, Vec<[u64; 1 + CATEGORIES.len()]>);

pub(crate) fn read(input: Input) -> Result<Trace, Error> {
    let bytes = read_whole(input, MAX_BYTES, "the memory timeline")?;
    let mut builder = TraceBuilder::new();
    let live_before = match (
        serde_json::from_slice::<Totals>(&bytes),
        serde_json::from_slice(&bytes),
    ) {
        (Ok((_, totals)), _) => from_totals(&mut builder, &totals).map(|()| 0)?,
        (_, Ok(events)) => from_events(&mut builder, events)?,
        (Err(one), Err(other)) => {
            let further = [one, other]
                .into_iter()
                .max_by_key(|error| (error.line(), error.column()));
            let cause = further.map(|error| error.to_string()).unwrap_or_default();
            return Err(Error::new(format!(
                "the file is JSON of another kind, or a damaged memory timeline: {cause}"
            )));
        }
    };
    let mut trace = builder.finish();
    if trace.event_count() == 0 {
        return Err(Error::new(
            "the memory timeline is empty; export it for the device that the job used, as with device=\"cuda:0\"",
        ));
    }
    (trace.origin.format, trace.origin.live_before) = (Format::Timeline, live_before);
    trace.origin.notes.push(NOTE.into());
    Ok(trace)
}

/// Each category is one buffer, which is replaced when its size changes.
fn from_totals(builder: &mut TraceBuilder, totals: &[[u64; 9]]) -> Result<(), Error> {
    let mut before = [0; CATEGORIES.len()];
    for &[_, ref now @ ..] in totals {
        let changed = || (0..now.len()).filter(|&at| now[at] != before[at]);
        for category in changed().filter(|&at| before[at] > 0) {
            builder.free(category as u64)?;
        }
        for category in changed().filter(|&at| now[at] > 0) {
            builder.alloc_on(
                category as u64,
                now[category],
                0,
                Some(CATEGORIES[category]),
            )?;
        }
        before = *now;
    }
    Ok(())
}

/// A free ends the latest buffer of its size and category. Returns how many were live at first.
fn from_events(builder: &mut TraceBuilder, events: Vec<RawEvent>) -> Result<usize, Error> {
    let live_before = events.iter().take_while(|event| event.1 == PREEXISTING);
    let live_before = live_before.filter(|event| event.2 > 0).count();
    let mut live = HashMap::<_, Vec<u64>>::new();
    for (id, (_, _, change, category)) in (0..).zip(events) {
        let unknown = || {
            Error::new(format!(
                "the memory timeline has the unknown category {category}"
            ))
        };
        let (name, size) = (
            CATEGORIES.get(category).ok_or_else(unknown)?,
            change.unsigned_abs(),
        );
        if change > 0 {
            builder.alloc_on(id, size, 0, Some(name))?;
            live.entry((size, category)).or_default().push(id);
            continue;
        }
        // A tensor may change its category while it lives.
        let mut categories = [category].into_iter().chain(0..CATEGORIES.len());
        if let Some(id) = categories.find_map(|category| live.get_mut(&(size, category))?.pop()) {
            builder.free(id)?;
        }
    }
    Ok(live_before)
}
