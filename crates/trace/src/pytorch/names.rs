//! Names a buffer after the stack that allocated it.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::pickle::Value;
use crate::call_site;

const MAX_FRAMES: usize = 512;
const MAX_TEXT_BYTES: usize = 4096;
const MODEL_CALLERS: [&str; 3] = [
    "torch/nn/modules/module.py",
    "torch/optim/",
    "torch/autograd/function.py",
];

/// Frames and whole stacks are shared, so each is looked at once.
#[derive(Default)]
pub(super) struct Names {
    frames: HashMap<u32, Option<Frame>>,
    stacks: HashMap<u32, Option<Site>>,
    /// See [`Origin::sites_in_model`](crate::Origin::sites_in_model).
    pub(super) in_model: BTreeSet<String>,
    pub(super) in_setup: BTreeSet<String>,
}

enum Frame {
    UserCode(String, Role),
    BackwardNode(String),
    /// PyTorch calls a module, or goes through a model's parameters.
    Model(Role),
}

/// The later of two wins in a stack.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Other,
    InModel,
    Setup,
}

struct Site {
    name: String,
    role: Role,
}

impl Names {
    /// The innermost Python frame outside PyTorch. The backward pass runs on a thread that has
    /// none, and is named after its node.
    pub(super) fn of(&mut self, stack: Option<Value>) -> Option<String> {
        let (stack, frames) = (stack?, &mut self.frames);
        let site = self.stacks.entry(stack.index);
        let site = site.or_insert_with(|| site_of(stack, frames)).as_ref()?;
        let sites = match site.role {
            Role::InModel => Some(&mut self.in_model),
            Role::Setup => Some(&mut self.in_setup),
            Role::Other => None,
        };
        if let Some(sites) = sites.filter(|sites| !sites.contains(&site.name)) {
            sites.insert(site.name.clone());
        }
        Some(site.name.clone())
    }
}

fn site_of(stack: Value, frames: &mut HashMap<u32, Option<Frame>>) -> Option<Site> {
    let (mut user_code, mut node, mut role) = (None, None, Role::Other);
    for frame in stack.list()?.take(MAX_FRAMES) {
        let found = match frames.entry(frame.index).or_insert_with(|| read(frame)) {
            // A constructor further out may run the whole job.
            Some(Frame::UserCode(_, Role::Setup)) if user_code.is_some() => continue,
            Some(Frame::UserCode(name, role)) => {
                user_code.get_or_insert_with(|| name.clone());
                *role
            }
            Some(Frame::BackwardNode(name)) => {
                node.get_or_insert_with(|| name.clone());
                Role::InModel
            }
            Some(Frame::Model(role)) => *role,
            None => continue,
        };
        role = role.max(found);
    }
    let name = user_code.or(node)?;
    Some(Site { name, role })
}

fn read(frame: Value) -> Option<Frame> {
    let part = |key| {
        frame
            .get(key)?
            .text()
            .filter(|text| text.len() <= MAX_TEXT_BYTES)
    };
    let (function, path) = (part("name")?, part("filename")?);
    if let Some(name) = function.strip_prefix("torch::autograd::") {
        let (node, _) = name
            .trim_start_matches("generated::")
            .split_once("::apply(")?;
        return Some(Frame::BackwardNode(call_site::shorten(format!(
            "{node} (backward pass)"
        ))));
    }
    let is_setup = matches!(function, "__init__" | "_apply")
        || function.trim_start_matches('_').starts_with("load");
    let role = |otherwise| if is_setup { Role::Setup } else { otherwise };
    let folders = path.replace('\\', "/");
    if MODEL_CALLERS.iter().any(|part| folders.contains(part)) {
        return Some(Frame::Model(role(Role::InModel)));
    }
    let name = call_site::user_code(path, frame.get("line")?.number()?, function)?;
    // A layer may be called as `layer.forward(x)`, with no frame of PyTorch's around it.
    Some(match function {
        "forward" => Frame::UserCode(name, Role::InModel),
        _ => Frame::UserCode(name, role(Role::Other)),
    })
}
