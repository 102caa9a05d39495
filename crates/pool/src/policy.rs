//! Choosing a built-in pool at run time.

use crate::arenas::Arenas;
use crate::direct::Direct;
use crate::free_list::FreeList;
use crate::front::{Capture, Pool, PoolBuilder, Source};
use std::fmt;
use std::str::FromStr;
use stowage_core::{Allocator, Budget, Device, Error, ErrorKind, Result, Stream, Supply};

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
    /// The default: [`PAGED`](Self::PAGED) where pages are quick to map, as on the host and CUDA,
    /// and otherwise [`BFC`](Self::BFC). CUDA on Windows, WSL and Jetson gets `BFC` too. The pool's
    /// name says which was chosen.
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

    /// Makes the allocator, for one of the caller's to wrap.
    pub fn allocator(self, supply: Supply) -> Result<Box<dyn Allocator>> {
        Ok(match self.source(supply)? {
            Source::Arenas(arenas) => Box::new(*arenas),
            Source::Other(allocator, _) => allocator,
        })
    }

    fn source(self, supply: Supply) -> Result<Source> {
        let arenas = match self.0 {
            Kind::Direct => return Ok(Source::other(Box::new(Direct::new(supply, 0)))),
            Kind::FreeList { max_cached } => {
                return Ok(Source::other(Box::new(FreeList::new(supply, max_cached))));
            }
            Kind::Bfc { preallocate } => Arenas::bfc(supply, preallocate),
            Kind::Auto if supply.paging().is_none_or(|paging| paging.is_slow) => {
                Arenas::bfc(supply, 0)
            }
            Kind::Paged | Kind::Auto => Arenas::paged(supply),
        };
        Ok(Source::Arenas(Box::new(arenas?)))
    }

    /// Makes a pool of a device's own memory. [`Pool::builder`] has more options.
    pub fn pool(self, device: &Device) -> Result<Pool> {
        Pool::builder(device).build(self)
    }

    /// The same, within a budget.
    pub fn pool_in(self, budget: &Budget) -> Result<Pool> {
        Pool::builder(budget.device()).within(budget).build(self)
    }

    /// Opens a capture of `stream`, whose memory is pooled by this policy.
    pub fn capture(self, stream: &Stream) -> Result<Capture> {
        Pool::builder(stream.device()).capture(self, stream)
    }
}

impl PoolBuilder {
    /// Makes the pool, with a built-in policy.
    pub fn build(self, policy: Policy) -> Result<Pool> {
        self.build_from(|supply| policy.source(supply))
    }

    /// Opens a capture of `stream` on a new pool. It first trims the device's pools, since their
    /// idle memory could not reach the capture later.
    pub fn capture(self, policy: Policy, stream: &Stream) -> Result<Capture> {
        Capture::on_new_pool(self, stream, |supply| policy.source(supply))
    }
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
