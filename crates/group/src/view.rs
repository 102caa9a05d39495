//! What a member asks for, and what can be seen of a group from outside.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// The terms on which a device joins a group.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    /// The group's name.
    pub name: String,
    /// The most that all members may hold. With none, the member accepts the others' limit.
    pub limit: Option<u64>,
    /// The bytes that are kept for this member, whether or not it holds them.
    pub share: u64,
    /// The name of the `stowage run` that started the process.
    pub run: Option<String>,
}

/// One group on one device.
#[derive(Debug, Clone, Default, Serialize)]
pub struct GroupView {
    /// The group's name.
    pub name: String,
    /// `host`, or the device's UUID, or else its platform and ordinal.
    pub device: String,
    /// The group's file.
    #[serde(skip)]
    pub file: PathBuf,
    /// The most that the members may hold.
    pub limit: Option<u64>,
    /// The living members.
    pub members: Vec<MemberView>,
    /// What members that have gone last said, until others take their places.
    #[serde(skip)]
    pub departed: Vec<Description>,
    /// Why the file could not be read.
    pub error: Option<String>,
}

impl GroupView {
    /// What the members count for together.
    pub fn charged_bytes(&self) -> u64 {
        self.members.iter().map(|member| member.charged_bytes).sum()
    }
}

/// One living member.
#[derive(Debug, Clone, Default, Serialize)]
pub struct MemberView {
    /// What it counts for against the limit: what it holds, or its share if that is more.
    pub charged_bytes: u64,
    /// Its guaranteed share.
    pub share: u64,
    /// What it last said of itself. That is empty if the file is damaged there.
    #[serde(flatten)]
    pub description: Description,
}

/// What a member says of itself. Its text may hold any character.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// Its process id, as it sees that itself.
    pub pid: u32,
    /// The start of its command line.
    pub command: String,
    /// Its own name for the device, such as `cuda:0`.
    pub device: String,
    /// The device's product name.
    pub product: String,
    /// See [`Terms::run`].
    pub run: Option<String>,
    /// The bytes of its buffers.
    pub live_bytes: u64,
    /// The most that it has been charged, not counting an unused share.
    pub peak_bytes: u64,
    /// Its largest budgets.
    pub budgets: Vec<BudgetView>,
    /// The names with the most live bytes.
    pub holders: Vec<HolderView>,
}

/// One of a member's budgets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetView {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub held_bytes: u64,
    /// The most that it may hold.
    pub limit: Option<u64>,
}

/// A member's live buffers of one name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HolderView {
    /// The name.
    pub name: String,
    /// Their bytes.
    pub bytes: u64,
}
