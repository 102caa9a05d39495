//! Which pages of the growing tensors a graph touches.

use super::growing::{self, Growing};
use super::library::{self as real, text};
use super::tensor::{Handle, TYPE_I64, Tensor, runs};
use std::collections::BTreeMap;
use std::ops::Range;

/// By the address of each growing tensor in the graph.
pub type Plan = BTreeMap<usize, Uses>;

pub struct Uses {
    /// The pages that are touched whatever the inputs are.
    pages: Vec<bool>,
    rows: Vec<Rows>,
    /// The streams that are read.
    pub streams: Vec<bool>,
    /// It is rotated in place, as in a context shift. That touches every row, each by itself.
    pub is_rotated: bool,
    /// Rows are stored in it, as in every step of the model.
    pub is_stored_to: bool,
    /// Something other than attention and the storing of rows touches it.
    has_other_use: bool,
}

/// Rows that are stored at the places which an input of the graph gives.
struct Rows {
    indices: *const Tensor,
    start: u64,
    stride: u64,
}

// SAFETY: ggml's objects belong to no thread.
unsafe impl Send for Rows {}
// SAFETY: as above, and the pointer is only read through.
unsafe impl Sync for Rows {}

/// Whether the scheduler may have put its own copies, which are filled later, in place of the inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Inputs {
    Original,
    MaybeCopies,
}

/// # Safety
/// The graph is valid, and of a checked version.
pub unsafe fn of(graph: Handle, inputs: Inputs) -> Plan {
    let mut plan = Plan::new();
    // SAFETY: the caller's promise, which covers the nodes and their sources.
    unsafe {
        let nodes = real::ggml_graph_nodes(graph);
        for node in (0..real::ggml_graph_n_nodes(graph) as usize).map(|at| *nodes.add(at)) {
            let sources = (*node).sources.into_iter().enumerate();
            let operands = sources.map(|(at, source)| (Some(at), source));
            for (source, tensor) in operands.chain([(None, node)]) {
                if let Some((growing, _)) = growing::under(tensor) {
                    let growing = growing.lock();
                    let uses = plan.entry(Tensor::root(tensor).0.addr());
                    let uses = uses.or_insert_with(|| Uses::none(&growing));
                    uses.add(&growing, &*node, source, inputs);
                }
            }
        }
    }
    plan
}

impl Uses {
    fn none(growing: &Growing) -> Self {
        Self {
            pages: vec![false; growing.buffer.page_count()],
            rows: Vec::new(),
            streams: vec![false; growing.streams.len()],
            is_rotated: false,
            is_stored_to: false,
            has_other_use: false,
        }
    }

    /// Adds what a node does to one of its sources, or with `None` to its result.
    ///
    /// # Safety
    /// The node and its sources are valid, and that operand lies in `growing`.
    unsafe fn add(
        &mut self,
        growing: &Growing,
        node: &Tensor,
        source: Option<usize>,
        inputs: Inputs,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let operand = source.map_or(node, |at| &*node.sources[at]);
            let is_result = |at: usize| {
                !node.view_of.is_null() && Tensor::root(node.sources[at]) == Tensor::root(node)
            };
            let op = text(real::ggml_op_name(node.op));
            self.is_stored_to |= op == "SET_ROWS";
            match (op, source) {
                ("NONE" | "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE", _) => {}
                // These are listed again as the result.
                ("SET_ROWS", Some(at @ 2)) | ("ROPE", Some(at @ 0)) if is_result(at) => {}
                ("SET_ROWS", None) if inputs == Inputs::Original && node.shape[2..] == [1, 1] => {
                    self.rows.push(Rows {
                        indices: node.sources[1],
                        start: node.view_offset as u64,
                        stride: node.strides[1] as u64,
                    });
                }
                ("ROPE", None) if is_result(0) => self.is_rotated = true,
                ("FLASH_ATTN_EXT" | "MUL_MAT", Some(_)) => self.add_elements(growing, operand),
                ("CPY" | "CONT" | "DUP", _) => {
                    self.has_other_use = true;
                    self.add_elements(growing, operand);
                }
                _ => {
                    self.has_other_use = true;
                    self.add_bytes(growing, &(0..growing.size));
                }
            }
        }
    }

    /// # Safety
    /// The view is valid, and lies in `growing`.
    unsafe fn add_elements(&mut self, growing: &Growing, view: &Tensor) {
        // SAFETY: the caller's promise.
        let (start, block, size) = unsafe {
            let (block, size) = (
                real::ggml_blck_size(view.kind),
                real::ggml_type_size(view.kind),
            );
            (Tensor::root(view).1, block.max(1) as u64, size as u64)
        };
        let mut dimensions =
            [0, 1, 2, 3].map(|at| (view.shape[at] as u64, view.strides[at] as u64));
        dimensions[0].0 = dimensions[0].0.div_ceil(block);
        for run in runs(start, size, dimensions, growing.buffer.page_size()) {
            self.add_bytes(growing, &run);
        }
    }

    fn add_bytes(&mut self, growing: &Growing, bytes: &Range<u64>) {
        self.pages[growing.pages_of(bytes)].fill(true);
        self.streams[growing.streams_of(bytes)].fill(true);
    }

    /// Whether the graph is a plain step of the model. Its attention then covers every cell in use, in
    /// each stream that it reads, so the other pages of those streams hold nothing.
    pub fn is_a_plain_step(&self) -> bool {
        !self.rows.is_empty() && !self.has_other_use && !self.is_rotated
    }

    /// Says of each page whether this run of the graph touches it, rotation aside.
    ///
    /// # Safety
    /// The graph is still valid, and its inputs have been set.
    pub unsafe fn pages_now(&self, growing: &Growing) -> Vec<bool> {
        let mut pages = self.pages.clone();
        for rows in self.rows.iter().filter(|_| self.pages.contains(&false)) {
            // SAFETY: the caller's promise.
            let Some(indices) = (unsafe { rows.indices() }) else {
                return vec![true; pages.len()];
            };
            for &index in indices {
                let start = (rows.stride.saturating_mul(index)).saturating_add(rows.start);
                pages[growing.pages_of(&(start..start.saturating_add(rows.stride)))].fill(true);
            }
        }
        pages
    }
}

impl Rows {
    /// `None` unless they are a plain list on the host.
    ///
    /// # Safety
    /// As for [`Uses::pages_now`].
    unsafe fn indices(&self) -> Option<&[u64]> {
        // SAFETY: the caller's promise, and the checks on the list.
        unsafe {
            let list = self.indices.as_ref()?;
            let is_plain = list.kind == TYPE_I64
                && (list.strides[0], &list.shape[1..]) == (size_of::<u64>(), &[1; 3][..])
                && text(real::ggml_op_name(list.op)) == "NONE"
                && list.view_of.is_null()
                && !list.buffer.is_null()
                && real::ggml_backend_buffer_is_host(list.buffer);
            let data = list.data.cast::<u64>();
            (is_plain && !data.is_null() && data.is_aligned())
                .then(|| std::slice::from_raw_parts(data, list.shape[0] as usize))
        }
    }
}
