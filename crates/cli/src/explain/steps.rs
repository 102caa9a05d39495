//! Where a job's steps begin: at the trace's marks, or else wherever the outermost loop comes round.

use std::collections::HashMap;
use stowage::Size;
use stowage_trace::{Event, Format, Trace};

/// Fewer whole steps cannot tell a leak from warming up.
pub const FEWEST_STEPS: usize = 3;

pub struct Steps {
    /// Step `n` runs from event `bounds[n]` up to `bounds[n + 1]`.
    pub bounds: Vec<usize>,
    /// The allocation whose repeats stand in for marks.
    pub told_by: Option<String>,
    /// False if the repeats may as well be a model's layers, or anything else of one size.
    pub are_sure: bool,
}

/// A name, or in a trace without any, a size.
type Site<'a> = Result<&'a str, u64>;

impl Steps {
    /// The whole steps among the first `end` events, if there are enough.
    pub fn of(trace: &Trace, end: usize) -> Option<Self> {
        let marks = Vec::from_iter((0..end).filter(|&at| trace.events()[at] == Event::Step));
        // Operators repeat in every layer, so they cannot stand in for a profile's marks.
        let steps = match marks.len() > 1 || trace.origin().format == Format::Profile {
            true => Self {
                bounds: marks,
                told_by: None,
                are_sure: true,
            },
            false => Self::from_repeats(trace, marks.first().map_or(0, |&at| at), end)?,
        };
        (steps.bounds.len() > FEWEST_STEPS).then_some(steps)
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Of the sites that recur over most of the recording, the rarest belongs to the outermost loop.
    fn from_repeats(trace: &Trace, start: usize, end: usize) -> Option<Self> {
        let has_names = (start..end).any(|index| trace.name(index).is_some());
        let visits = || visits(trace, start..end, has_names);
        let mut sites = HashMap::<Site, (usize, usize, usize)>::new();
        for (index, site) in visits() {
            let (count, _, last) = sites.entry(site).or_insert((0, index, index));
            (*count, *last) = (*count + 1, index);
        }
        // One pass through a model repeats its layers too, but runs some of its lines only once.
        let in_model =
            |site: &Site| site.is_ok_and(|name| trace.origin().sites_in_model.contains(name));
        let model_repeats = sites
            .iter()
            .all(|(site, &(count, ..))| !in_model(site) || count > FEWEST_STEPS);
        let in_setup =
            |site: &Site| site.is_ok_and(|name| trace.origin().sites_in_setup.contains(name));
        // So do two or three passes, and a line outside the model then shows how few they were.
        let has_few_passes = sites.iter().any(|(site, &(count, first, last))| {
            let is_outside = site.is_ok() && !in_model(site) && !in_setup(site);
            is_outside && count <= FEWEST_STEPS && last - first >= (end - start) / 4
        });
        let (&rarest, _) = (sites.iter())
            .filter(|(site, _)| !in_setup(site))
            .filter(|(site, _)| (model_repeats && !has_few_passes) || !in_model(site))
            .filter(|&(_, &(count, first, last))| {
                count > FEWEST_STEPS && last - first >= (end - start) / 2
            })
            .min_by_key(|&(_, &(count, first, _))| (count, first))?;
        // One line outside the model that repeats shows that the loop is outside it too.
        // A line that is alone in repeating may run any number of times in a step.
        let repeating = sites.values().filter(|site| site.0 > FEWEST_STEPS);
        let are_sure = repeating.count() > 1
            && (sites.iter()).any(|(site, &(count, ..))| {
                site.is_ok() && !in_model(site) && !in_setup(site) && count > FEWEST_STEPS
            });
        let bounds = visits()
            .filter(|&(_, site)| site == rarest)
            .map(|(index, _)| index);
        Some(Self {
            bounds: bounds.collect(),
            are_sure,
            told_by: Some(
                rarest.map_or_else(|size| format!("a request for {}", Size(size)), Into::into),
            ),
        })
    }
}

/// Each allocation's event and site. Several in a row at one site count as one.
fn visits(
    trace: &Trace,
    events: std::ops::Range<usize>,
    by_name: bool,
) -> impl Iterator<Item = (usize, Site<'_>)> {
    let mut previous = None;
    events.filter_map(move |index| {
        let site = match trace.events()[index] {
            Event::Alloc { .. } if by_name => trace.name(index).map(Ok),
            Event::Alloc { size, .. } => Some(Err(size)),
            _ => None,
        };
        let is_new = std::mem::replace(&mut previous, site) != site;
        Some((index, site.filter(|_| is_new)?))
    })
}
