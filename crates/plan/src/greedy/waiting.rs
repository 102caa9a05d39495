//! Finds the first unplaced item within a span of time, in O(√n) at worst.

use std::ops::Range;

const TAKEN: usize = usize::MAX;

/// A k-d tree over (start, end). Each slice's root is its middle node.
pub(super) struct Waiting {
    nodes: Vec<Node>,
    /// Where each rank's node is.
    positions: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Node {
    start: usize,
    end: usize,
    rank: usize,
    /// These three sum up the untaken items of the subtree.
    first_rank: usize,
    latest_start: usize,
    earliest_end: usize,
}

impl Waiting {
    /// An item's rank is its position in `spans`.
    pub fn new(spans: impl Iterator<Item = Range<usize>>) -> Self {
        let node = |(rank, Range { start, end })| Node {
            start,
            end,
            rank,
            ..Node::default()
        };
        let mut nodes: Vec<_> = spans.enumerate().map(node).collect();
        build(&mut nodes, true);
        let mut positions = vec![0; nodes.len()];
        for (position, node) in nodes.iter().enumerate() {
            positions[node.rank] = position;
        }
        Self { nodes, positions }
    }

    /// Removes and returns the lowest rank whose span lies within `span`.
    pub fn take_first_within(&mut self, span: Range<usize>) -> Option<usize> {
        let mut first = TAKEN;
        self.find(&self.nodes, &span, &mut first);
        remove(&mut self.nodes, *self.positions.get(first)?);
        Some(first)
    }

    fn find(&self, nodes: &[Node], span: &Range<usize>, first: &mut usize) {
        let middle = nodes.len() / 2;
        let Some(root) = nodes.get(middle) else {
            return;
        };
        if root.first_rank >= *first
            || root.latest_start < span.start
            || root.earliest_end > span.end
        {
            return;
        }
        let within = |node: &Node| node.start >= span.start && node.end <= span.end;
        if within(&self.nodes[self.positions[root.first_rank]]) {
            *first = root.first_rank;
            return;
        }
        if within(root) {
            *first = root.rank.min(*first);
        }
        self.find(&nodes[..middle], span, first);
        self.find(&nodes[middle + 1..], span, first);
    }
}

fn build(nodes: &mut [Node], by_start: bool) {
    if nodes.is_empty() {
        return;
    }
    let middle = nodes.len() / 2;
    let key = |node: &Node| if by_start { node.start } else { node.end };
    let (left, _, right) = nodes.select_nth_unstable_by_key(middle, key);
    build(left, !by_start);
    build(right, !by_start);
    summarise(nodes);
}

fn remove(nodes: &mut [Node], position: usize) {
    let middle = nodes.len() / 2;
    if position < middle {
        remove(&mut nodes[..middle], position);
    } else if position > middle {
        remove(&mut nodes[middle + 1..], position - middle - 1);
    } else {
        nodes[middle] = Node {
            start: 0,
            end: usize::MAX,
            rank: TAKEN,
            ..Node::default()
        };
    }
    summarise(nodes);
}

fn summarise(nodes: &mut [Node]) {
    let (left, rest) = nodes.split_at_mut(nodes.len() / 2);
    let Some((root, right)) = rest.split_first_mut() else {
        return;
    };
    (root.first_rank, root.latest_start, root.earliest_end) = (root.rank, root.start, root.end);
    for child in [left, right]
        .iter()
        .filter_map(|side| side.get(side.len() / 2))
    {
        root.first_rank = root.first_rank.min(child.first_rank);
        root.latest_start = root.latest_start.max(child.latest_start);
        root.earliest_end = root.earliest_end.min(child.earliest_end);
    }
}
