"""Two layers of SmolLM2-135M on TVM, for any batch and length. It prints a report as JSON.

usage: tvm_model.py LIBRARY [own]. The library is compiled if it is not there. With `own`, the
report has what TVM's own pool holds.
"""

import ctypes
import hashlib
import json
import random
import sys
from pathlib import Path

import numpy as np
import smollm2
import tvm
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn import op, spec

import stowage
from stowage import _shims, _tvm

LAYERS, WIDTH, INNER, HEADS, KV_HEADS, HEAD, VOCABULARY = 2, 576, 1536, 9, 3, 64, 49152


class Attention(nn.Module):
    def __init__(self) -> None:
        self.q_proj, self.o_proj = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(WIDTH, KV_HEADS * HEAD, bias=False) for _ in range(2))

    def forward(self, x: nn.Tensor, cos: nn.Tensor, sin: nn.Tensor, mask: nn.Tensor) -> nn.Tensor:
        batch, length, _ = x.shape

        def heads(projection: nn.Linear, count: int) -> nn.Tensor:
            split = op.permute_dims(projection(x).reshape(batch, length, count, HEAD), [0, 2, 1, 3])
            return op.repeat(split, HEADS // count, axis=1)

        def rotate(values: nn.Tensor) -> nn.Tensor:
            low, high = op.split(values, 2, axis=3)
            return op.concat([low * cos - high * sin, high * cos + low * sin], dim=3)

        q, k = rotate(heads(self.q_proj, HEADS)), rotate(heads(self.k_proj, KV_HEADS))
        scores = op.softmax(op.matmul(q, op.permute_dims(k, [0, 1, 3, 2])) * HEAD**-0.5 + mask)
        mixed = op.permute_dims(op.matmul(scores, heads(self.v_proj, KV_HEADS)), [0, 2, 1, 3])
        return self.o_proj(mixed.reshape(batch, length, WIDTH))


class Mlp(nn.Module):
    def __init__(self) -> None:
        self.gate_proj, self.up_proj = (nn.Linear(WIDTH, INNER, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return self.down_proj(op.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self) -> None:
        self.input_layernorm = nn.RMSNorm(WIDTH, -1, bias=False)
        self.post_attention_layernorm = nn.RMSNorm(WIDTH, -1, bias=False)
        self.self_attn, self.mlp = Attention(), Mlp()


class Model(nn.Module):
    def __init__(self) -> None:
        self.embed_tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList([Layer() for _ in range(LAYERS)])
        self.norm = nn.RMSNorm(WIDTH, -1, bias=False)

    def forward(self, ids: nn.Tensor, cos: nn.Tensor, sin: nn.Tensor, mask: nn.Tensor) -> nn.Tensor:
        x = op.take(self.embed_tokens.weight, ids, axis=0)
        for layer in self.layers:
            x = x + layer.self_attn(layer.input_layernorm(x), cos, sin, mask)
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.norm(x)


def own_pool_bytes() -> int:
    source = Path(__file__).with_name("tvm_pool.cpp")
    shim = _shims.build(source, "TVM", tvm.__version__, _tvm.compiler_flags())
    held = ctypes.CDLL(str(shim)).held
    held.restype = ctypes.c_size_t
    return held()


def main() -> None:
    angles = spec.Tensor(["length", HEAD // 2], "float32")
    inputs = {"ids": spec.Tensor(["batch", "length"], "int32"), "cos": angles, "sin": angles}
    inputs["mask"] = spec.Tensor(["length", "length"], "float32")
    module, parameters = Model().export_tvm({"forward": inputs})
    library = Path(sys.argv[1])
    if not library.exists():
        tvm.compile(module, target="llvm").export_library(str(library))
    machine = relax.VirtualMachine(tvm.runtime.load_module(str(library)), tvm.cpu())
    weights = smollm2.Weights()
    values = [tvm.runtime.tensor(weights[name.removesuffix(".weight")]) for name, _ in parameters]
    frequencies = smollm2.read_json("config.json")["rope_theta"] ** -np.linspace(0, 1, 32, False)

    shapes, digest = random.Random(1), hashlib.sha256()
    for _ in range(12):
        batch, length = shapes.randint(1, 4), shapes.randint(1, 32)
        ids = np.array(shapes.choices(range(VOCABULARY), k=batch * length), np.int32)
        turns = np.outer(np.arange(length), frequencies).astype(np.float32)
        mask = np.triu(np.full((length, length), -1e9, np.float32), 1)
        arrays = [ids.reshape(batch, length), np.cos(turns), np.sin(turns), mask]
        output = machine["forward"](*map(tvm.runtime.tensor, arrays), *values).numpy()
        assert output.shape == (batch, length, WIDTH) and np.isfinite(output).all() and output.any()
        digest.update(output.tobytes())

    del machine
    report: dict[str, object] = {"outputs": digest.hexdigest()}
    if sys.argv[2:] == ["own"]:
        report["held"] = own_pool_bytes()
    else:
        stats = stowage.stats("host")
        report |= {"held": stats.peak_held_bytes, "live": stats.peak_live_bytes}
        report |= {"allocations": stats.allocations, "left": stats.live_bytes}
    print(json.dumps(report))


if __name__ == "__main__":
    if sys.argv[2:] != ["own"]:
        stowage.use_tvm()
    main()
