"""The ways to start on PyTorch's real build for CUDA. Each needs a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

FEATURES = Path(__file__).parents[2] / "adaptors" / "pytorch"
START = f"""
import ctypes, sys, warnings, pytest, torch, stowage
sys.path.append({str(FEATURES)!r})
from features import MIB, empty, filled, holds, is_shared_with_a_child
driver = ctypes.CDLL("libcuda.so.1")
"""


def run(script: str, **variables: str) -> None:
    whole = START + script + "\nassert driver.stand_in_violations() == 0"
    subprocess.run([sys.executable, "-c", whole], check=True, env={**os.environ, **variables})


def test_nothing_starts_before_the_first_allocation_and_settings_of_pytorchs_own_hold() -> None:
    script = """
before = driver.stand_in_calls(b"cuInit")
stowage.use_torch_cuda()
stowage.use_torch_cuda()
assert driver.stand_in_calls(b"cuInit") == before and driver.stand_in_objects() == 0
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    output = empty(64 * MIB).zero_()
assert stowage.stats("cuda").held_bytes == driver.stand_in_used_bytes(0) >= 64 * MIB
assert stowage.stats("cuda").limit_bytes == 4 << 30
assert not torch._C._cuda_hasPrimaryContext(1)
with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
    shared = filled(7)
assert is_shared_with_a_child(shared)
"""
    run(script, PYTORCH_ALLOC_CONF="expandable_segments:True,per_process_memory_fraction:0.25")


def test_a_pool_under_pytorchs_own_allocator_shares_the_right_bytes_and_grows_in_a_capture() -> (
    None
):
    run("""
pool, graph = stowage.torch_mem_pool("limit=256MiB"), torch.cuda.CUDAGraph()
with torch.cuda.use_mem_pool(pool):
    tensors = [filled(6, 16 * MIB), filled(6), filled(7)]
assert is_shared_with_a_child(tensors[2]) and holds(tensors[0], 6) and holds(tensors[1], 6)
with torch.cuda.graph(graph, pool=pool.id):
    copy = tensors[0].clone()
graph.replay()
assert holds(copy, 6) and stowage.stats("cuda").held_bytes >= 33 * MIB

cache, shared = stowage.Budget("cuda", "cache", 64 * MIB, can_sleep=True), stowage.torch_mem_pool()
with torch.cuda.use_mem_pool(shared):
    with cache:
        keys = empty(3 * MIB)
    weights = filled(7, 3 * MIB)
with pytest.raises(stowage.StowageError, match="a tensor from outside the budget"):
    cache.sleep(keep=False)
assert holds(weights, 7)
del weights
cache.sleep(keep=False)
assert cache.stats().held_bytes == 0

with pytest.raises(stowage.StowageError, match="before the first use of CUDA"):
    stowage.use_torch_cuda()
""")


def test_a_pytorch_that_does_not_compile_gets_the_hooks_and_one_warning(tmp_path: Path) -> None:
    """A header that comes first stands for a release whose interface has changed."""
    header = tmp_path / "c10" / "cuda" / "CUDACachingAllocator.h"
    header.parent.mkdir(parents=True)
    header.write_text("#include <an_unknown_release>\n")
    script = """
with warnings.catch_warnings(record=True) as heard:
    warnings.simplefilter("always")
    stowage.use_torch_cuda("limit=64MiB")
[warning] = [str(one.message) for one in heard]
assert "an_unknown_release" in warning and "CUDA graphs" in warning
tensor = filled(3)
assert holds(tensor, 3) and stowage.stats("cuda").live_bytes == MIB
with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory[.]"):
    empty(64 * MIB)
room = 64 * MIB - stowage.stats("cuda").held_bytes
assert torch.cuda.mem_get_info() == torch.accelerator.get_memory_info() == (room, 64 * MIB)
with stowage.Budget("cuda", "model", 32 * MIB) as model:
    state = torch._cudnn_init_dropout_state(0.5, True, 1, dtype=torch.uint8, device="cuda")
    weights = torch.empty(MIB, device="cuda", requires_grad=True)
# PyTorch may abort if the process exits just as one of its threads ends a backward pass.
with torch.autograd.set_multithreading_enabled(False):
    weights.backward(torch.empty_like(weights))
assert model.stats().live_bytes == 8 * MIB
"""
    run(script, CXX=f"c++ -I{tmp_path}", XDG_CACHE_HOME=str(tmp_path))


def test_without_a_compiler_there_is_one_error_that_says_what_to_do(tmp_path: Path) -> None:
    script = """
torch.__version__ = "2.99.0"
warnings.simplefilter("error")
with pytest.raises(stowage.StowageError, match="PyTorch 2.99.0 needs a C.. compiler") as raised:
    stowage.use_torch_cuda()
assert raised.value.__context__ is None and "XDG" not in str(raised.value)
"""
    run(script, CXX="no-such-compiler", XDG_CACHE_HOME=str(tmp_path))


def test_torch_memory_saver_gets_what_is_allocated_in_its_regions(tmp_path: Path) -> None:
    source, library = Path(__file__).with_name("memory_saver.c"), tmp_path / "saver.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    script = """
stowage.use_torch_cuda()
saver, pool, graph = ctypes.CDLL(None), torch.cuda.MemPool(), torch.cuda.CUDAGraph()
ours = filled(5, 16 * MIB)
saver.tms_set_interesting_region(True)
with torch.cuda.use_mem_pool(pool):
    theirs = [empty(16 * MIB)]
with torch.cuda.graph(graph):
    theirs.append(ours.clone())
theirs.append(empty(16 * MIB))
saver.tms_set_interesting_region(False)
graph.replay()
assert holds(theirs[1], 5) and saver.saved_bytes() >= 48 * MIB
assert stowage.stats("cuda").live_bytes == 16 * MIB and torch.cuda.memory_allocated() // MIB == 64
del ours, theirs, pool, graph
torch.cuda.empty_cache()
assert driver.stand_in_used_bytes(0) == torch.cuda.memory_reserved() == 0
"""
    run(script, LD_PRELOAD=f"{library}:{os.environ['LD_PRELOAD']}")


def test_an_unchanged_script_is_served_and_recorded_on_the_gpu(tmp_path: Path) -> None:
    script = tmp_path / "job.py"
    script.write_text("import torch\nkept = torch.ones(1 << 20).cuda(1)")
    options = [
        "--name-lines",
        "--settings",
        f"limit.cuda=1GiB,record.cuda={tmp_path}/r.csv",
    ]
    command = [sys.executable, "-m", "stowage", "run", *options, script]
    summary = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert "cuda:1: 1 allocations; at the peak, 4.0 MiB live" in summary and "cuda:0" not in summary
    assert "job.py:2 <module>" in (tmp_path / "r.csv").read_text()


def test_libraries_see_mapped_memory_as_expandable_segments() -> None:
    script = """
import os
stowage.use_torch_cuda()
assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == "max_split_size_mb:64,expandable_segments:True"
kept = empty(MIB)
snapshot = torch.cuda.memory._snapshot()
assert snapshot["allocator_settings"]["expandable_segments"]
assert snapshot["allocator_settings"]["max_split_size"] == 64 * MIB
assert [segment["is_expandable"] for segment in snapshot["segments"]] == [True]
"""
    run(script, PYTORCH_ALLOC_CONF="max_split_size_mb:64")
    run("""
import os
stowage.use_torch_cuda("pool=bfc")
assert "expandable" not in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
""")


def test_with_expandable_segments_turned_off_a_tensor_has_the_drivers_own_handle() -> None:
    script = """
def has_handle(tensor):
    address = ctypes.c_void_p(tensor.data_ptr())
    return driver.cuIpcGetMemHandle(ctypes.create_string_buffer(64), address) == 0

stowage.use_torch_cuda()
first = filled(7)
torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
mapped = empty(3 * MIB)
torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
last = empty(3 * MIB)
assert has_handle(first) and has_handle(last) and is_shared_with_a_child(first)
assert driver.stand_in_calls(b"cuMemAlloc_v2") == 2 and driver.stand_in_calls(b"cuMemCreate") == 2
"""
    run(script, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:False")


def test_tensors_that_are_sent_share_descriptors_and_give_them_back() -> None:
    run("""
import os

def open_files():
    return len(os.listdir("/proc/self/fd"))

stowage.use_torch_cuda()
assert is_shared_with_a_child(filled(7))
tensors, before = [empty(512) for _ in range(2000)], open_files()
handles = [tensor.untyped_storage()._share_cuda_() for tensor in tensors]
with_all = open_files()
assert with_all <= before + 2
for handle in handles:
    torch.UntypedStorage._release_ipc_counter_cuda(*handle[4:6])
del tensors
torch.cuda.ipc_collect()
assert torch.cuda.memory_allocated() == 0 and open_files() < with_all
""")


def test_bfc_pads_no_tensor_and_lets_no_tiny_one_pin_a_large_region() -> None:
    run("""
stowage.use_torch_cuda("pool=bfc,limit=512MiB")
layers = [empty(32 * MIB) for _ in range(16)]
del layers
torch.cuda.empty_cache()
empty(128 * MIB)
tiny = empty(32)
assert empty(400 * MIB).data_ptr()
""")


def test_the_hooks_map_nothing_that_a_device_without_peer_access_may_copy() -> None:
    run("""
driver.stand_in_part_devices()
torch.cuda.memory.change_current_allocator(stowage._torch._pluggable("", ""))
kept = filled(7)
assert driver.stand_in_calls(b"cuMemCreate") == 0 and holds(kept, 7)
""")
