//! The CSV log of RMM's logging resource.

use hashbrown::HashSet;

use crate::error::excerpt;
use crate::table::{Layout, Table};
use crate::{Error, Failure, Format, Trace, TraceBuilder};

pub(crate) static LAYOUT: Layout = Layout {
    columns: &["action", "pointer", "size", "stream"],
    required: 3,
};
const ACTION: usize = 0;
const POINTER: usize = 1;
const SIZE: usize = 2;
const STREAM: usize = 3;

pub(crate) fn read(table: Table) -> Result<Trace, Error> {
    let (mut builder, mut live) = (TraceBuilder::new(), HashSet::new());
    let (mut failure, mut unseen) = (None::<Failure>, 0u64);
    table.for_each_row(|row| {
        let (action, size) = (row.required_text(ACTION)?, row.number(SIZE)?);
        let is = |name: &str| action.eq_ignore_ascii_case(name);
        if is("allocate failure") {
            let found = Failure {
                earlier_failures: failure.as_ref().map_or(0, |last| last.earlier_failures + 1),
                ..Failure::default()
            };
            failure = Some(builder.failed_now(size, found));
            return Ok(());
        } else if !is("allocate") && !is("free") {
            return Err(Error::new(format!(
                "unknown action {}: expected allocate, free or allocate failure",
                excerpt(action)
            )));
        } else if size == 0 {
            // Every empty buffer has the null pointer.
            return Ok(());
        }
        let pointer = row.required_text(POINTER)?.to_ascii_lowercase();
        let (id, stream) = (builder.text_id(&pointer), row.text(STREAM)?);
        if is("free") && !live.remove(&pointer) {
            unseen = unseen.saturating_add(size);
            return Ok(());
        }
        builder.at_line(row.line());
        if is("free") {
            return builder.push_free(id, stream);
        }
        live.insert(pointer);
        builder.push_alloc(id, size, stream.unwrap_or("0"), None)
    })?;
    let mut trace = builder.finish();
    if trace.event_count() == 0 && failure.is_none() {
        return Err(Error::new(
            "the RMM log is empty: it has a header but no allocation",
        ));
    }
    (trace.origin.format, trace.origin.failure) = (Format::RmmLog, failure);
    trace.origin.notes.extend((unseen > 0).then(|| {
        let unseen = stowage_core::Size(unseen);
        format!("The log frees {unseen} that was allocated before it began, which is not counted.")
    }));
    Ok(trace)
}
