//! Memory scopes.

use crate::invalid;
use std::fmt;
use std::str::FromStr;
use stowage_core::{Error, Result};

/// Where a tensor lives. It parses from TVM's names, and the empty name is `global`.
///
/// A texture's last axis is the 4 channels of a texel. The scopes differ in how many of the other
/// axes make up the height; the rest make up the width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Scope {
    /// `global`: a buffer.
    #[default]
    Global,
    /// `global.texture`: the height is all but the last two axes.
    Texture,
    /// `global.texture-weight`: the height is the first axis.
    TextureWeight,
    /// `global.texture-nhwc`: the height is the first two axes, or the first at rank 3.
    TextureNhwc,
}

impl Scope {
    const ALL: [Self; 4] = [
        Self::Global,
        Self::Texture,
        Self::TextureWeight,
        Self::TextureNhwc,
    ];

    /// The name that it parses from.
    pub fn name(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Texture => "global.texture",
            Self::TextureWeight => "global.texture-weight",
            Self::TextureNhwc => "global.texture-nhwc",
        }
    }

    /// How many axes make up a texture's height. A buffer has none.
    pub(crate) fn separator(self, rank: usize) -> Option<usize> {
        match self {
            Self::Global => None,
            Self::Texture => Some(rank.saturating_sub(2)),
            Self::TextureWeight => Some(1),
            Self::TextureNhwc => Some(if rank == 3 { 1 } else { 2 }),
        }
    }
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |scope: &Self| scope.name().eq_ignore_ascii_case(text.trim());
        let found = Self::ALL.into_iter().find(named);
        found
            .or(text.trim().is_empty().then_some(Self::Global))
            .ok_or_else(|| {
                let names = Self::ALL.map(Self::name).join(", ");
                invalid(format!(
                    "there is no memory scope {text:?}; the scopes are {names}"
                ))
            })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
