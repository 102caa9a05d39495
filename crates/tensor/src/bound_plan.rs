//! A plan's arenas as device memory.

use crate::{DType, Tensor, TensorAllocator, TensorDesc, View, invalid, too_large};
use stowage_core::{Buffer, Error, Result, Size};
use stowage_plan::{Plan, Planner};
use stowage_pool::Request;

/// A [`Plan`] with memory behind it. Handing out a tensor makes no call to the pool.
///
/// Tensors whose lifetimes do not overlap may share bytes, as views do. Using one outside its
/// lifetime is safe, but reads or overwrites another's values.
///
/// ```
/// # mod stowage { pub use {stowage_plan as plan, stowage_tensor as tensor}; }
/// use stowage::plan::{Buffer, Planner};
/// use stowage::tensor::{BoundPlan, DType, Scope, TensorAllocator, TensorDesc};
/// # let device = stowage_core::Device::new(stowage_host::Host::new(0))?;
/// # let pool = stowage_pool::Policy::BFC.pool(&device)?;
///
/// let plan = Planner::new().plan(&[
///     Buffer::new(0..2, 4096).named("input").aligned(256),
///     Buffer::new(1..3, 4096).named("hidden").aligned(256),
/// ])?;
/// let bound = BoundPlan::new(&TensorAllocator::new(&pool), plan)?;
/// let hidden = bound.index_of("hidden")?;
/// let batch = |rows| TensorDesc::new(&[rows, 128], DType::F32, Scope::Global);
/// assert!(bound.tensor(hidden, &batch(5)?).is_ok());
/// let error = bound.tensor(hidden, &batch(9)?).unwrap_err();
/// assert!(error.to_string().contains("\"hidden\""));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct BoundPlan {
    plan: Plan,
    arenas: Vec<Tensor>,
}

impl BoundPlan {
    /// Allocates the arenas for the device's default stream.
    ///
    /// If one is above the device's largest allocation, the buffers are planned again over several,
    /// which takes up to a second. [`Planner::max_arena_bytes`] avoids that.
    pub fn new(allocator: &TensorAllocator, plan: Plan) -> Result<Self> {
        Self::with_request(allocator, plan, Request::new(0))
    }

    /// As [`new`](Self::new), with a request's stream, name and other options for every arena.
    pub fn with_request(
        allocator: &TensorAllocator,
        mut plan: Plan,
        request: Request<'_>,
    ) -> Result<Self> {
        let info = allocator.pool().device().info();
        let alignment = plan.alignment().max(request.requested_alignment());
        // A pool takes this much more from a driver whose allocations are less aligned.
        let slack = alignment.saturating_sub(info.region_alignment);
        let largest = info.largest_allocation.saturating_sub(slack);
        let largest = largest - largest % info.alignment;
        if plan.arena_sizes().iter().any(|&size| size > largest) {
            let planner = Planner::new().max_arena_bytes(largest);
            plan = (planner.plan(plan.buffers()))
                .map_err(|error| too_large(format!("the plan can never fit on {info}: {error}")))?;
        }
        let arena = |&size| {
            let desc = TensorDesc::of_bytes(size, DType::U8)?;
            allocator.allocate_with(&desc, request.alignment(alignment))
        };
        let arenas = plan
            .arena_sizes()
            .iter()
            .map(arena)
            .collect::<Result<_>>()?;
        Ok(Self { plan, arenas })
    }

    /// Binds to the caller's buffers, one for each arena, of the allocator's device. Each has at
    /// least its arena's size and [the plan's alignment](Plan::alignment).
    pub fn from_buffers(
        allocator: &TensorAllocator,
        plan: Plan,
        buffers: Vec<Buffer>,
    ) -> Result<Self> {
        let (sizes, alignment) = (plan.arena_sizes(), plan.alignment());
        if buffers.len() != sizes.len() {
            let (wanted, given) = (sizes.len(), buffers.len());
            return Err(invalid(format!(
                "the plan needs {wanted} buffers, not {given}"
            )));
        }
        let arena = |(index, (buffer, &size)): (usize, (Buffer, &u64))| {
            let start = buffer.device_address().unwrap_or(buffer.offset());
            if buffer.size() < size || !start.is_multiple_of(alignment) {
                return Err(invalid(format!(
                    "arena {index} needs {} aligned to {alignment} bytes, which {buffer:?} lacks",
                    Size(size)
                )));
            }
            allocator.adopt(buffer)
        };
        let arenas = buffers.into_iter().zip(sizes).enumerate().map(arena);
        let arenas = arenas.collect::<Result<_>>()?;
        Ok(Self { plan, arenas })
    }

    /// The plan that was bound, after any split.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Where the buffer of this name stands in the plan. A name that several have is an error.
    pub fn index_of(&self, name: &str) -> Result<usize> {
        let buffers = self.plan.buffers().iter().enumerate();
        let mut named = buffers.filter(|(_, buffer)| buffer.name() == Some(name));
        match (named.next(), named.next()) {
            (Some((index, _)), None) => Ok(index),
            (Some((first, _)), Some((second, _))) => Err(invalid(format!(
                "the plan's buffers #{first} and #{second} are both named {name:?}; use an index"
            ))),
            (None, _) => Err(invalid(format!("the plan has no buffer named {name:?}"))),
        }
    }

    /// All the planned bytes of one buffer, as `uint8`.
    pub fn slice(&self, index: usize) -> Result<Tensor> {
        let size = self.planned(index)?.size();
        self.tensor(index, &TensorDesc::of_bytes(size, DType::U8)?)
    }

    /// A tensor in one buffer's place. It may be smaller than planned, and a larger one is refused
    /// by name. It keeps its arena alive.
    pub fn tensor(&self, index: usize, desc: &TensorDesc) -> Result<Tensor> {
        self.tensor_with(index, desc, View::new())
    }

    /// As [`tensor`](Self::tensor), with an offset in that place or a texture's stream. A texture
    /// is planned with the size and alignment of [`TensorDesc::image_layout`].
    pub fn tensor_with(&self, index: usize, desc: &TensorDesc, view: View<'_>) -> Result<Tensor> {
        let planned = self.planned(index)?;
        let place = self.plan.placements()[index];
        let arena = &self.arenas[place.arena()];
        let tensor = || {
            let layout = desc.image_layout(arena.device())?;
            let end =
                (layout.map_or(desc.size(), |layout| layout.size)).saturating_add(view.offset);
            if end > planned.size() {
                return Err(too_large(format!(
                    "{desc} needs {end} bytes, and {} were planned; plan for the larger shape",
                    planned.size()
                )));
            }
            arena.view_with(desc, view.offset(place.offset() + view.offset).padded(true))
        };
        tensor().map_err(|error| {
            let name = (planned.name()).map_or(format!("#{index}"), |name| format!("{name:?}"));
            Error::new(error.kind(), format!("planned buffer {name}: {error}"))
        })
    }

    fn planned(&self, index: usize) -> Result<&stowage_plan::Buffer> {
        let buffers = self.plan.buffers();
        buffers.get(index).ok_or_else(|| {
            invalid(format!(
                "the plan has {} buffers, and no #{index}",
                buffers.len()
            ))
        })
    }
}
