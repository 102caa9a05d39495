//! Error messages and logs, as each engine writes them and as they reach an issue.

use super::job::{File, MIB};
use serde_json::{Value, json};
use std::io::Write;
use std::process::{Command, Stdio};

const GIB: u64 = 1 << 30;
const EXPLAIN: &str = "explain job";

/// PyTorch's wording since 2.1, on a device of 24 GiB.
fn pytorch(
    gpu: u32,
    [asked, free, allocated, idle]: [&str; 4],
    others: &str,
    pools: &str,
) -> String {
    format!(
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {asked}. GPU {gpu} has a total capacity of \
         24.00 GiB of which {free} is free. {others}Of the allocated memory {allocated} is allocated by PyTorch, \
         {pools}and {idle} is reserved by PyTorch but unallocated. If reserved but unallocated memory is large try ..."
    )
}

fn fragmented(gpu: u32) -> String {
    pytorch(
        gpu,
        ["3.00 GiB", "512.00 MiB", "14.00 GiB", "9.00 GiB"],
        "",
        "",
    )
}

fn full(gpu: u32) -> String {
    pytorch(
        gpu,
        ["3.00 GiB", "512.00 MiB", "22.75 GiB", "256.00 MiB"],
        "",
        "",
    )
}

#[track_caller]
fn assert_fields(text: &str, expected: Value) {
    let found = File::new(text).json(EXPLAIN);
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&found[field], value, "{field} of {found:#}");
    }
}

fn wrapped(text: &str, width: usize) -> impl Iterator<Item = &str> {
    text.as_bytes()
        .chunks(width)
        .map(|line| str::from_utf8(line).unwrap())
}

#[test]
fn pytorchs_figures_tell_the_causes_apart() {
    let neighbour = "Process 41 has 11.00 GiB memory in use. Including non-PyTorch memory, this process has 12.50 GiB memory in use. ";
    let in_container =
        "Process 41 has 11.00 GiB memory in use. Process 42 has 12.50 GiB memory in use. ";
    let crowded = |others| {
        pytorch(
            0,
            ["3.00 GiB", "512.00 MiB", "12.00 GiB", "0 bytes"],
            others,
            "",
        )
    };
    let pools = "with 6.00 GiB allocated in private pools (e.g., CUDA Graphs), ";
    for (text, cause, is_proven) in [
        (full(0), "too_much_live", true),
        (fragmented(0), "fragmentation", false),
        (crowded(neighbour), "another_process", true),
        (crowded(in_container), "another_process", true),
        (crowded(""), "another_process", false),
        (
            pytorch(
                0,
                ["3.00 GiB", "512.00 MiB", "22.75 GiB", "256.00 MiB"],
                "",
                pools,
            ),
            "private_pools",
            true,
        ),
        // More is live than the device has, as the driver allows on Windows.
        (
            pytorch(0, ["2.00 GiB", "0 bytes", "30.00 GiB", "3.00 GiB"], "", ""),
            "too_much_live",
            true,
        ),
        // The idle bytes would cover the request, but with next to nothing to spare.
        (
            pytorch(
                0,
                ["20.00 MiB", "2.00 MiB", "23.40 GiB", "90.00 MiB"],
                "",
                "",
            ),
            "too_much_live",
            true,
        ),
    ] {
        assert_fields(
            &text,
            json!({"cause": cause, "cause_is_proven": is_proven, "device": "cuda:0"}),
        );
    }
    assert_fields(
        &full(1),
        json!({"must_go_bytes": 2304 * MIB, "failed_request_bytes": 3 * GIB, "capacity_bytes": 24 * GIB}),
    );
    File::new(fragmented(0)).assert_says(
        EXPLAIN,
        &[
            "9 GiB was idle",
            "expandable_segments:True",
            "stowage run --explain -- COMMAND",
        ],
    );
}

#[test]
fn a_fraction_is_named_and_free_memory_is_no_fragmentation() {
    let roomy = |limit| {
        pytorch(
            0,
            ["3.00 GiB", "17.00 GiB", "6.00 GiB", "0 bytes"],
            limit,
            "",
        )
    };
    assert_fields(
        &roomy("8.00 GiB allowed; "),
        json!({"cause": "too_much_live", "limited_by": "pytorch", "must_go_bytes": GIB}),
    );
    assert_fields(&roomy(""), json!({"cause": null}));
}

#[test]
fn pytorchs_other_wordings_are_read() {
    let old = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 1; 12.00 GiB total capacity; 7.00 GiB already allocated; 512.00 MiB free;";
    for (text, device, cause) in [
        (format!("{old} 11.00 GiB reserved in total by PyTorch)"), "cuda:1", json!("fragmentation")),
        (format!("{old} 4.00 GiB cached)"), "cuda:1", json!("fragmentation")),
        (
            full(2).replace("3.00", "2.00").replace("capacity", "capacty").replace("CUDA", "HIP"),
            "hip:2",
            json!("too_much_live"),
        ),
        (
            "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated     : 7.00 GiB\n\
             Requested               : 2.00 GiB\nDevice limit            : 8.00 GiB\nFree (according to CUDA): 0 bytes\n\
             PyTorch limit (set by user-supplied memory fraction)\n                        : 17179869184.00 GiB"
                .into(),
            "cuda:0",
            json!("too_much_live"),
        ),
        (
            "MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 512.00 MB, max allowed: 9.00 GB). \
             Tried to allocate 2.00 GB on private pool."
                .into(),
            "mps",
            json!("too_much_live"),
        ),
        (
            "DefaultCPUAllocator: can't allocate memory: you tried to allocate 2147483648 bytes. Error code 12".into(),
            "cpu",
            Value::Null,
        ),
        ("CUDA out of memory. Tried to allocate 2.00 GiB. GPU \0".into(), "cuda", Value::Null),
    ] {
        assert_fields(&text, json!({"device": device, "cause": cause, "failed_request_bytes": 2 * GIB}));
    }
    File::new("RuntimeError: CUDA error: out of memory")
        .assert_says(EXPLAIN, &["cannot tell", "no figures", "nvidia-smi"]);
}

#[test]
fn a_message_reads_the_same_however_its_lines_were_wrapped_and_dressed() {
    let (text, expected) = (fragmented(0), File::new(fragmented(0)).json(EXPLAIN));
    for (width, before, after) in [
        (7, "", "\n"),
        (80, "", "\r\n"),
        (61, "[rank0]: ", "\n"),
        (
            43,
            "2031-05-06T07:08:09.123456Z \x1b[1;36m(Worker pid=77)\x1b[0m \x1b[31mERROR 05-06 07:08:09 [core.py:12] ",
            "\x1b[0m\n",
        ),
        (50, " 0: [2031-05-06 07:08:09,123] [ERROR] ", "\n"),
        (55, "gpu-node7: ", "\n"),
        (33, "trainer-1  | ", "\n"),
        (71, "May 06 07:08:09 box python[31]: ", "\n"),
        (47, "│ ", " │\n"),
        (59, "> ", "\n"),
        (66, "E       ", "\n"),
        (999, "{\"log\": \"", "\\n\"}\n"),
    ] {
        let lines = wrapped(&text, width).map(|line| format!("{before}{line}{after}"));
        let mut found = File::new(String::from_iter(lines)).json(EXPLAIN);
        found["rank"].take();
        assert_eq!(found, expected, "{before:?}");
    }
}

#[test]
fn ranks_whose_lines_are_mixed_each_get_their_last_error() {
    let mut log = "[rank1]: step 1, loss 0.5\n".repeat(5000) + &format!("[rank1]: {}\n", full(1));
    let (first, second) = (full(0), fragmented(1));
    for (first, second) in wrapped(&first, 40).zip(wrapped(&second, 40)) {
        log += &format!("[rank1]: {second}\n[rank0]: {first}\n");
    }
    let found: Vec<Value> =
        serde_json::from_str(&File::new(log).text("explain job --json")).unwrap();
    let found = Value::from_iter(
        found
            .iter()
            .map(|one| json!([one["rank"], one["device"], one["cause"]])),
    );
    assert_eq!(
        found,
        json!([
            [0, "cuda:0", "too_much_live"],
            [1, "cuda:1", "fragmentation"]
        ])
    );
}

#[test]
fn the_standard_input_is_read_and_other_commands_point_to_explain() {
    for args in [&["explain"][..], &["explain", "-"]] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stowage"));
        let mut child = command
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(full(0).as_bytes())
            .unwrap();
        let answer = child.wait_with_output().unwrap().stdout;
        assert_eq!(
            String::from_utf8(answer).unwrap(),
            File::new(full(0)).text(EXPLAIN)
        );
    }
    assert!(
        File::new(full(0))
            .error("fit job")
            .contains("`stowage explain` reads it")
    );
    assert!(
        File::new("epoch 1: loss 0.5\n")
            .error(EXPLAIN)
            .contains("no out-of-memory error")
    );
}

#[test]
fn vllm_is_told_which_of_its_flags_to_change() {
    for (text, cause, advice) in [
        (
            "ValueError: To serve at least one request with the model's max seq len (65536), (8.00 GiB KV cache is needed, which is \
             larger than the available KV cache memory (5.00 GiB). Based on the available memory, the estimated maximum model length is 40960.",
            "too_much_live",
            "--max-model-len 40960",
        ),
        (
            "The model's max seq len (8192) is larger than the maximum number of tokens that can be stored in KV cache (5120).",
            "too_much_live",
            "--max-model-len 5120",
        ),
        (
            "ValueError: No available memory for the cache blocks.",
            "too_much_live",
            "raise --gpu-memory-utilization",
        ),
        (
            "Free memory on device cuda:1 (12.5/24.0 GiB) on startup is less than desired GPU memory utilization (0.9, 21.6 GiB).",
            "another_process",
            "--gpu-memory-utilization 0.52",
        ),
        (
            "CUDA out of memory occurred when warming up sampler with 128 dummy requests.",
            "too_much_live",
            "--max-num-seqs below 128",
        ),
        (
            &format!("File \"/opt/vllm/worker.py\"\n{}", full(0)),
            "too_much_live",
            "lower --gpu-memory-utilization",
        ),
    ] {
        assert_fields(text, json!({"engine": "vLLM", "cause": cause}));
        File::new(text).assert_says(EXPLAIN, &[advice]);
    }
}

#[test]
fn xlas_totals_give_a_cause_and_a_request_alone_gives_none() {
    let jax = "jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 3221225472 bytes.";
    assert_fields(
        jax,
        json!({"engine": "JAX", "cause": null, "failed_request_bytes": 3 * GIB}),
    );
    assert_eq!(
        File::new(jax).json("explain job --capacity 2GiB")["cause"],
        "too_much_live"
    );
    let tensor = "OOM when allocating tensor with shape[1024,1024,768] and type float on /job:localhost/replica:0/task:0/device:GPU:1 by allocator";
    assert_fields(
        tensor,
        json!({"engine": "TensorFlow", "device": "gpu:1", "failed_request_bytes": 3 * GIB}),
    );

    let line = "2031-05-06 07:08:09.123456: W tensorflow/bfc_allocator.cc:9] ";
    let refusal =
        format!("{line}Allocator (GPU_1_bfc) ran out of memory trying to allocate 3.00GiB");
    for (in_use, cause) in [(8 * GIB, "too_much_live"), (5 * GIB, "fragmentation")] {
        let blocks = format!("{line}InUse at 7f00 of size 256 next 1\n").repeat(2000);
        let log = format!(
            "{refusal}\n{blocks}{line}Stats:\nLimit:  {}\nInUse:  {in_use}\nMaxInUse:  {in_use}\n{tensor}",
            10 * GIB
        );
        assert_fields(
            &log,
            json!({"cause": cause, "device": "gpu:1", "limited_by": "tensorflow"}),
        );
    }
    let warning = format!(
        "{refusal} with freed_by_count=0. The caller indicates that this is not a failure, but ..."
    );
    assert_fields(&warning, json!({"survived": true}));
    assert_fields(
        "Ran out of memory in memory space hbm. Used 20.00G of 16.00G hbm.",
        json!({"must_go_bytes": 4 * GIB}),
    );
}

#[test]
fn llama_cpps_buffers_are_added_up_on_the_device_that_failed() {
    let failure = "alloc_buffer: allocating 4096,00 MiB on device 1: cudaMalloc failed: out of memory\n\
                   alloc_tensor_range: failed to allocate CUDA1 buffer of size 4294967296\n";
    let log = format!(
        "load: using device CUDA0 (A GPU) - 24000 MiB free\nload: using device CUDA1 (A GPU (2)) (0000:02:00.0) - 8000 MiB free\n\
         load_tensors:  CUDA0 model buffer size =  9000.00 MiB\nload_tensors:  CUDA1 model buffer size =  5000.00 MiB\n\
         {failure}init: failed to initialize the context: failed to allocate buffer for kv cache\n"
    );
    assert_fields(
        &log,
        json!({"engine": "llama.cpp", "device": "cuda:1", "cause": "too_much_live", "must_go_bytes": 1096 * MIB}),
    );
    File::new(log).assert_says(
        EXPLAIN,
        &["4 GiB for the KV cache", "a shorter context with -c"],
    );
    File::new(format!(
        "{failure}llama_model_load: error loading model: unable to allocate CUDA1 buffer"
    ))
    .assert_says(
        EXPLAIN,
        &["for the weights", "cannot tell", "-ngl", "--verbose"],
    );
    let vulkan = "ggml_vulkan: Device memory allocation of size 1073741824 failed.\ninit: failed to allocate compute buffers";
    File::new(vulkan).assert_says(
        EXPLAIN,
        &["vulkan ran out", "1 GiB for the compute buffers", "-ub"],
    );
}

#[test]
fn our_own_error_is_read_alone_and_inside_pytorchs() {
    let output = File::new("op,id,bytes,name\nalloc,w,6291456,weights\nalloc,x,4194304,logits\n")
        .output("replay job --backend dry --pool bfc --limit 8MiB");
    let error = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let expected = json!({"engine": "Stowage", "device": "dry:0", "cause": "too_much_live", "limited_by": "stowage", "must_go_bytes": 2 * MIB});
    assert_fields(&error, expected.clone());
    let own = &error[error.rfind("out of memory on").unwrap()..];
    let inside = format!("CUDA out of memory. Tried to allocate 4.00 MiB. Stowage: {own}");
    assert_fields(&inside, expected);
    File::new(inside).assert_says(EXPLAIN, &["stowage run --explain"]);
}

#[test]
fn our_own_error_names_a_private_pools_idle_memory() {
    let device = stowage::Device::new(stowage::Dry::new(0)).unwrap();
    let budget = device.budget("job", 8 << 20).unwrap();
    let pool = stowage::Policy::DIRECT.pool_in(&budget).unwrap();
    let _segment = pool.allocate(6 << 20).unwrap();
    let error = (pool.allocate(stowage::Request::new(4 << 20).retry(false))).unwrap_err();
    for (idle, cause) in [(1 << 20, "too_much_live"), (6 << 20, "private_pools")] {
        let report = error.out_of_memory().unwrap().clone();
        assert_fields(
            &report.with_private_idle(idle).to_string(),
            json!({"cause": cause}),
        );
    }
}
