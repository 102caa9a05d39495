//! Choosing a built-in pool at run time.

use crate::bfc::Bfc;
use crate::direct::Direct;
use crate::free_list::FreeList;
use crate::hybrid::Hybrid;
use crate::paged::Paged;
use std::fmt;
use std::str::FromStr;
use stowage_core::{
    Allocator, Budget, Capture, Device, Error, ErrorKind, Pool, PoolBuilder, Result, Stream, Supply,
};

/// A built-in pooling policy, with its options.
///
/// It parses from its name: `auto`, `paged`, `bfc`, `free-list` or `direct`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Policy(Kind);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Direct,
    Bfc { preallocate: u64 },
    FreeList { max_cached: u64 },
    Paged,
    Auto,
}

impl Policy {
    /// The policy that holds the least: [`PAGED`](Self::PAGED) where the memory can be mapped by
    /// page, and otherwise [`BFC`](Self::BFC). The pool's name says which was chosen.
    pub const AUTO: Self = Self(Kind::Auto);
    /// One driver call for each allocation and each free.
    pub const DIRECT: Self = Self(Kind::Direct);
    /// Best fit with splitting and coalescing, in regions taken on demand.
    pub const BFC: Self = Self::bfc_preallocating(0);
    /// Whole buffers, reused smallest first, with at most 1 GiB cached.
    pub const FREE_LIST: Self = Self::free_list_caching(1 << 30);
    /// Best fit in reserved addresses, whose idle pages move to where they are needed. It needs a
    /// device with virtual memory.
    pub const PAGED: Self = Self(Kind::Paged);

    /// [`BFC`](Self::BFC), starting with `bytes` taken at once. It still grows if the limit allows.
    pub const fn bfc_preallocating(bytes: u64) -> Self {
        Self(Kind::Bfc { preallocate: bytes })
    }

    /// [`FREE_LIST`](Self::FREE_LIST), with another bound on its cache.
    pub const fn free_list_caching(bytes: u64) -> Self {
        Self(Kind::FreeList { max_cached: bytes })
    }

    /// The policy of a device for which none is chosen: `paged` on the host, and `bfc` elsewhere.
    pub fn default_for(device: &Device) -> Self {
        let info = device.info();
        if info.platform == "host" && info.paging.is_some() {
            Self::PAGED
        } else {
            Self::BFC
        }
    }

    /// The policies that a device's own memory supports, with their default options.
    pub fn supported_by(device: &Device) -> Vec<Self> {
        let supported = |policy: &Self| *policy != Self::PAGED || device.info().paging.is_some();
        Self::ALL.into_iter().filter(supported).collect()
    }

    const ALL: [Self; 4] = [Self::DIRECT, Self::FREE_LIST, Self::BFC, Self::PAGED];

    /// The name that it parses from.
    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Direct => "direct",
            Kind::Bfc { .. } => "bfc",
            Kind::FreeList { .. } => "free-list",
            Kind::Paged => "paged",
            Kind::Auto => "auto",
        }
    }

    /// Makes the allocator, for [`PoolBuilder::build`](stowage_core::PoolBuilder::build) or to wrap.
    pub fn allocator(self, supply: Supply) -> Result<Box<dyn Allocator>> {
        Ok(match self.0 {
            Kind::Direct => Box::new(Direct::new(supply, 0)),
            Kind::FreeList { max_cached } => Box::new(FreeList::new(supply, max_cached)),
            Kind::Bfc { preallocate: 0 } if supply.device().info().free_may_wait => {
                Box::new(Hybrid::with_small_requests_apart(supply)?)
            }
            Kind::Bfc { preallocate } => Box::new(Bfc::allocator(supply, preallocate)?),
            Kind::Auto if supply.paging().is_none() => Self::BFC.allocator(supply)?,
            Kind::Paged | Kind::Auto if needs_hybrid(supply.device()) => {
                Box::new(Hybrid::with_textures_apart(supply)?)
            }
            Kind::Paged | Kind::Auto => Box::new(Paged::allocator(supply)?),
        })
    }

    /// Makes a pool with a builder's options. It is a little faster than one that is built on
    /// [`allocator`](Self::allocator), whose box costs each request a call.
    pub fn build(self, builder: PoolBuilder) -> Result<Pool> {
        match self.0 {
            Kind::Bfc { preallocate: 0 } if builder.device().info().free_may_wait => {
                builder.build(Hybrid::with_small_requests_apart)
            }
            Kind::Bfc { preallocate } => {
                builder.build(|supply| Bfc::allocator(supply, preallocate))
            }
            Kind::Paged if needs_hybrid(builder.device()) => {
                builder.build(Hybrid::with_textures_apart)
            }
            Kind::Paged => builder.build(Paged::allocator),
            Kind::Auto => match Self::PAGED.build(builder.clone()) {
                Err(error) if error.kind() == ErrorKind::Unsupported => Self::BFC.build(builder),
                built => built,
            },
            Kind::Direct | Kind::FreeList { .. } => builder.build(|supply| self.allocator(supply)),
        }
    }

    /// Makes a pool of a device's own memory, with no other option.
    pub fn pool(self, device: &Device) -> Result<Pool> {
        self.build(Pool::builder(device))
    }

    /// Makes a pool within a budget, with no other option.
    pub fn pool_in(self, budget: &Budget) -> Result<Pool> {
        self.build(Pool::builder_in(budget))
    }

    /// Opens a capture of `stream`, whose memory is pooled by this policy.
    pub fn capture(self, stream: &Stream) -> Result<Capture> {
        Pool::builder(stream.device()).capture(stream, |supply| self.allocator(supply))
    }
}

fn needs_hybrid(device: &Device) -> bool {
    device.info().paging.is_some_and(|paging| !paging.textures)
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        (Self::ALL.into_iter().chain([Self::AUTO]))
            .find(|policy| policy.name() == name)
            .ok_or_else(|| {
                let names = Self::ALL.map(Self::name).join(", ");
                Error::new(
                    ErrorKind::InvalidInput,
                    format!("there is no pool {text:?}; the pools are {names}, and auto picks one"),
                )
            })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
