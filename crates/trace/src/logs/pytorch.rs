//! PyTorch's errors, from release 1.0 on: of CUDA and its kin, of Apple's GPUs, and of the CPU.

use std::collections::BTreeMap;

use super::message::{Detail, Engine, Message};
use super::pattern::{figure, first, last, pattern, start};

/// Enough for an error that lists dozens of processes.
const MAX_LENGTH: usize = 4000;
const MAX_DEVICES: usize = 1024;

pub(super) fn find(text: &str) -> Vec<Message> {
    let opening = pattern!(
        r"(cuda|hip|xpu|npu) out of memory\. (?:tried to allocate|allocation was preemptively)"
    );
    let mut starts = opening
        .find_iter(text)
        .map(|found| found.start())
        .peekable();
    let mut by_device = BTreeMap::new();
    while let Some(at) = starts.next() {
        let error = start(
            &text[at..starts.peek().copied().unwrap_or(text.len())],
            MAX_LENGTH,
        );
        if !start(error, 80).contains("stowage:") && by_device.len() < MAX_DEVICES {
            let kind = &error[..error.find("outof").unwrap_or(0)];
            let ordinal = first(pattern!(r"^.{0,80}?[gn]pu([0-9]+)"), error);
            by_device.insert((kind, ordinal), error);
        }
    }
    let caching = by_device
        .into_iter()
        .map(|((kind, ordinal), error)| Message {
            device: Some(ordinal.map_or(kind.into(), |ordinal| format!("{kind}:{ordinal}"))),
            ..of_caching_allocator(error)
        });
    let others = [of_async_allocator(text), of_mps(text), of_cpu(text)];
    let mut found = Vec::from_iter(caching.chain(others.into_iter().flatten()));
    // An error that was cut short adds nothing to a whole one.
    if found.iter().any(|message| message.live_bytes.is_some()) {
        found.retain(|message| {
            message.live_bytes.is_some() || message.device.as_deref() == Some("cpu")
        });
    }
    let engine = engine(text);
    found.iter_mut().for_each(|message| message.engine = engine);
    found
}

/// An error of the driver, or one that was cut off before its figures.
pub(super) fn find_without_figures(text: &str) -> Option<Message> {
    let outside = pattern!(
        r"(?:cuda|hip) (?:error|failure) [^a-z]{0,8} out of memory | cublas_status_alloc_failed | cuda_error_out_of_memory"
    );
    let detail = match outside.is_match(text) {
        true => Detail::OutsideAllocator,
        false => pattern!(
            r"(?:cuda|hip|xpu|mps backend) out of memory | (?:torch|cuda)\.outofmemoryerror"
        )
        .is_match(text)
        .then_some(Detail::None)?,
    };
    Some(Message {
        engine: if text.contains("ggml") {
            Engine::LlamaCpp
        } else {
            engine(text)
        },
        detail,
        ..Message::default()
    })
}

fn engine(text: &str) -> Engine {
    match pattern!("vllm/ | /vllm | gpu_memory_utilization").is_match(text) {
        true => Engine::Vllm,
        false => Engine::PyTorch,
    }
}

fn of_caching_allocator(error: &str) -> Message {
    let get = |pattern| first(pattern, error);
    let allocated = get(pattern!(
        "SIZE (?:already allocated|is allocated by pytorch)"
    ));
    // PyTorch counts what is idle in private pools as allocated, and names only that part of them.
    let private_idle = get(pattern!("with SIZE allocated in private pools"));
    let reserved = get(pattern!("SIZE reserved in total"));
    let idle = get(pattern!(r"SIZE (?:is reserved by pytorch but|cached\))"))
        .or_else(|| Some(reserved?.saturating_sub(allocated?)));
    let held = allocated.unwrap_or(0).saturating_add(idle.unwrap_or(0));
    Message {
        request_bytes: get(pattern!("(?:tried to allocate|requested size:) SIZE")),
        live_bytes: allocated.map(|bytes| bytes.saturating_sub(private_idle.unwrap_or(0))),
        idle_bytes: idle,
        private_idle_bytes: private_idle,
        free_bytes: get(pattern!("SIZE (?:is free|free;)")),
        capacity_bytes: get(pattern!("SIZE total capacity | total capaci?ty of SIZE")),
        limit_bytes: get(pattern!("SIZE allowed;")),
        other_processes_bytes: other_processes(error, held),
        ..Message::default()
    }
}

/// In a container PyTorch cannot tell which process it is. It is then the smallest that is large enough.
fn other_processes(error: &str, held: u64) -> Option<u64> {
    let listed = pattern!("process [0-9]+ has SIZE memory in use").captures_iter(error);
    let mut sizes = Vec::from_iter(listed.filter_map(|found| figure(&found)));
    sizes.sort_unstable();
    if !error.contains("thisprocesshas") {
        let own = sizes.iter().position(|&size| size >= held - held / 100)?;
        sizes.remove(own);
    }
    Some(sizes.into_iter().fold(0, u64::saturating_add))
}

fn of_async_allocator(text: &str) -> Option<Message> {
    let (found, rest) = last(
        pattern!("allocation on device ([0-9]+) would exceed allowed memory"),
        text,
    )?;
    let get = |pattern| first(pattern, start(rest, 300));
    let capacity = get(pattern!("device limit: SIZE"));
    let limit = get(pattern!(r"memory fraction\): SIZE"));
    Some(Message {
        detail: Detail::AsyncAllocator,
        device: Some(format!("cuda:{}", figure(&found)?)),
        request_bytes: get(pattern!("requested: SIZE")),
        live_bytes: get(pattern!("currently allocated: SIZE")),
        free_bytes: get(pattern!(r"according to cuda\): SIZE")),
        capacity_bytes: capacity,
        limit_bytes: limit.filter(|_| limit < capacity),
        ..Message::default()
    })
}

fn of_mps(text: &str) -> Option<Message> {
    let (found, rest) = last(pattern!(r"out of memory \(mps allocated: SIZE"), text)?;
    let get = |pattern| first(pattern, start(rest, 200));
    let other = get(pattern!("other allocations: SIZE")).unwrap_or(0);
    Some(Message {
        device: Some("mps".into()),
        request_bytes: get(pattern!("tried to allocate SIZE")),
        live_bytes: Some(figure(&found)?.saturating_add(other)),
        limit_bytes: get(pattern!("max allowed: SIZE")),
        ..Message::default()
    })
}

fn of_cpu(text: &str) -> Option<Message> {
    let (found, _) = last(
        pattern!("defaultcpuallocator: [a-z']+: you tried to allocate SIZE"),
        text,
    )?;
    Some(Message {
        device: Some("cpu".into()),
        request_bytes: figure(&found),
        ..Message::default()
    })
}
