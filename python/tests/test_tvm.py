"""TVM's virtual machines on Stowage: a real model on the CPU, and storage on the stand-in."""

import json
import os
import subprocess
import sys
from pathlib import Path

# A machine whose one function allocates storage on its device, and needs no kernel.
MACHINE = """
import stowage, tvm
from tvm import relax
from tvm_ffi import Shape

def machine(device):
    builder = relax.ExecBuilder()
    with builder.function("allocate", num_inputs=1):
        kind, scope = map(builder.convert_constant, [tvm.DataType("uint8"), "global"])
        arguments = [builder.vm_state(), builder.r(0), builder.imm(0), kind, scope]
        builder.emit_call("vm.builtin.alloc_storage", arguments, dst=builder.r(1))
        builder.emit_ret(builder.r(1))
    allocate = relax.VirtualMachine(builder.get(), device)["allocate"]
    return lambda size: allocate(Shape([size]))

def check(device, *name):
    # A machine keeps its last result, so each request has its own.
    allocate = lambda size: machine(device)(size)
    storage = allocate(6 << 20)
    assert stowage.stats(*name).live_bytes >= 6 << 20
    try:
        allocate(6 << 20)
    except MemoryError as error:
        print(str(error).splitlines()[0])
    del storage
    allocate(6 << 20)
    allocate(0)
    tvm.get_global_func("vm.builtin.memory_manager.clear")()
"""


def python(*words: object, launcher: str = "") -> subprocess.CompletedProcess[str]:
    first = [os.environ["STOWAGE"], *launcher.split()] if launcher else []
    command = [*first, sys.executable, *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


def test_a_model_with_changing_shapes_is_the_same_in_less_memory(tmp_path: Path) -> None:
    model = [Path(__file__).with_name("tvm_model.py"), tmp_path / "model.so"]
    own, ours = (json.loads(python(*model, *pool).stdout) for pool in (["own"], []))
    assert ours["outputs"] == own["outputs"]
    for pool, report in [("Stowage", ours), ("TVM's own pool", own)]:
        print(f"{pool} held {report['held'] / ours['live']:.3f} times {ours['live']:,} live bytes")
    assert ours["live"] <= ours["held"] <= 1.05 * ours["live"] < own["held"]
    assert ours["left"] == 0


def test_run_turns_it_on_and_a_machine_goes_on_after_the_limit() -> None:
    result = python("-c", MACHINE + "check(tvm.cpu(), 'host')", launcher="run --limit 11MiB --")
    assert "out of memory on host:0" in result.stdout
    assert "served numpy, tvm" in result.stderr


def test_each_cuda_device_is_served() -> None:
    script = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import stand_in
{MACHINE}
stowage.use_tvm(stand_in.SETTINGS)
check(tvm.cuda(1), "cuda", 1)
assert stowage.stats("cuda", 0).allocations == 0
stand_in.assert_all_given_back()
"""
    assert "out of memory on cuda:1" in python("-c", script).stdout


def test_it_says_when_it_comes_too_late() -> None:
    script = f"""{MACHINE}
machine(tvm.cpu())
try:
    stowage.use_tvm()
except stowage.StowageError as error:
    print(error)
"""
    assert "before making a virtual machine" in python("-c", script).stdout
