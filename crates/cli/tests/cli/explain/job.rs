//! Files as PyTorch writes them, and the program run on them.

use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::{Command, Output};

pub const MIB: u64 = 1 << 20;

/// Plays PyTorch's allocator on one device. Addresses and sizes are in MiB.
#[derive(Default)]
pub struct Job {
    pub stream: u64,
    pub pool: [u64; 2],
    /// Whether allocations come from inside a module's call.
    pub in_model: bool,
    history: Vec<Value>,
    segments: BTreeMap<u64, (u64, u64, [u64; 2])>,
    blocks: BTreeMap<u64, (u64, &'static str)>,
}

impl Job {
    /// `site` is a line of `train.py`, or 0 for no stack.
    fn note(&mut self, action: &str, address: u64, size: u64, site: u64) -> &mut Self {
        let frames = [
            (site > 0).then(|| json!({"filename": "src/train.py", "line": site, "name": "run"})),
            (self.in_model).then(|| json!({"filename": "torch/nn/modules/module.py", "line": 1, "name": "_call_impl"})),
        ];
        self.history.push(json!({
            "action": action, "addr": address * MIB, "size": size * MIB, "stream": self.stream,
            "frames": Value::from_iter(frames.into_iter().flatten()),
        }));
        self
    }

    pub fn take(&mut self, address: u64, size: u64) -> &mut Self {
        self.segments
            .insert(address, (size, self.stream, self.pool));
        self.note("segment_alloc", address, size, 0)
    }

    pub fn give(&mut self, address: u64) -> &mut Self {
        let (size, ..) = self.segments.remove(&address).unwrap();
        self.note("segment_free", address, size, 0)
    }

    pub fn alloc(&mut self, address: u64, size: u64, site: u64) -> &mut Self {
        self.blocks.insert(address, (size, "active_allocated"));
        self.note("alloc", address, size, site)
    }

    pub fn request_free(&mut self, address: u64) -> &mut Self {
        let size = self.blocks[&address].0;
        self.blocks.insert(address, (size, "active_pending_free"));
        self.note("free_requested", address, size, 0)
    }

    pub fn free(&mut self, address: u64) -> &mut Self {
        let (size, _) = self.request_free(address).blocks.remove(&address).unwrap();
        self.note("free_completed", address, size, 0)
    }

    pub fn fail(&mut self, size: u64, device_free: u64) -> &mut Self {
        self.fail_at(99, size, device_free)
    }

    pub fn fail_at(&mut self, site: u64, size: u64, device_free: u64) -> &mut Self {
        let entry = self.note("oom", 0, size, site).history.last_mut().unwrap();
        entry.as_object_mut().unwrap().remove("addr");
        entry["device_free"] = (device_free * MIB).into();
        self
    }

    pub fn start_recording(&mut self) -> &mut Self {
        self.history.clear();
        self
    }

    fn segments(&self, device: usize) -> impl Iterator<Item = Value> {
        self.segments.iter().map(move |(&start, &(size, stream, pool))| {
            let (mut blocks, mut at) = (Vec::new(), start);
            for (&address, &(size, state)) in self.blocks.range(start..start + size) {
                blocks.push(json!({"size": (address - at) * MIB, "state": "inactive"}));
                blocks.push(json!({"size": size * MIB, "state": state}));
                at = address + size;
            }
            json!({"device": device, "address": start * MIB, "total_size": size * MIB, "stream": stream, "segment_pool_id": pool, "blocks": blocks})
        })
    }

    pub fn file(&self) -> File {
        File::snapshot(&[self])
    }
}

/// A file called `job`, in a folder of its own.
pub struct File {
    pub folder: tempfile::TempDir,
    pub settings: &'static str,
}

impl File {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("job"), bytes).unwrap();
        Self {
            folder,
            settings: "",
        }
    }

    pub fn snapshot(devices: &[&Job]) -> Self {
        let segments = devices
            .iter()
            .enumerate()
            .flat_map(|(device, job)| job.segments(device));
        let histories = Vec::from_iter(devices.iter().map(|job| &job.history));
        let snapshot = json!({"segments": Value::from_iter(segments), "device_traces": histories});
        Self::new(serde_pickle::to_vec(&snapshot, Default::default()).unwrap())
    }

    pub fn output(&self, args: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stowage"));
        command
            .env("STOWAGE_CONF", self.settings)
            .env_remove("TF_PER_DEVICE_MEMORY_LIMIT_MB");
        command
            .current_dir(&self.folder)
            .args(args.split(' '))
            .output()
            .unwrap()
    }

    pub fn text(&self, args: &str) -> String {
        let output = self.output(args);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn error(&self, args: &str) -> String {
        let output = self.output(args);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The first object that `--json` gives.
    pub fn json(&self, args: &str) -> Value {
        serde_json::from_str::<Value>(&self.text(&format!("{args} --json"))).unwrap()[0].take()
    }

    pub fn headline(&self, args: &str) -> String {
        self.text(args).lines().next().unwrap().into()
    }

    /// Checks for each phrase, wherever the lines break.
    #[track_caller]
    pub fn assert_says(&self, args: &str, phrases: &[&str]) {
        let text = self.text(args);
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        for phrase in phrases {
            assert!(words.contains(phrase), "no {phrase:?} in\n{text}");
        }
    }
}

/// A profile's event on `cuda:0`, with sizes in MiB.
pub fn memory_event(name: &str, time: u64, size: i64, [live, held]: [u64; 2]) -> Value {
    json!({"ph": "i", "name": name, "ts": time, "args": {
        "Device Type": 1, "Device Id": 0, "Addr": time, "Bytes": size * MIB as i64,
        "Total Allocated": live * MIB, "Total Reserved": held * MIB,
    }})
}

pub fn operator(name: &str, time: u64, duration: u64) -> Value {
    json!({"ph": "X", "cat": "cpu_op", "name": name, "ts": time, "dur": duration})
}
