"""SmolLM2-135M: its weights, and a GGUF file of them for llama.cpp."""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import numpy as np

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
GGUF_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def read_json(file: str) -> dict[str, Any]:
    return json.loads(Path(hub.hf_hub_download(NAME, file)).read_text())


class Weights:
    """NumPy has no bfloat16, so the file is read here and each tensor widened."""

    def __init__(self) -> None:
        self.bytes = np.memmap(hub.hf_hub_download(NAME, "model.safetensors"), mode="r")
        self.start = 8 + struct.unpack("<Q", self.bytes[:8])[0]
        self.index = json.loads(bytes(self.bytes[8 : self.start]))

    def __getitem__(self, name: str) -> np.ndarray:
        entry = self.index[f"model.{name}.weight"]
        assert entry["dtype"] == "BF16"
        begin, end = (self.start + offset for offset in entry["data_offsets"])
        halves = np.array(self.bytes[begin:end]).view(np.uint16)
        return (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def write_gguf(path: Path, layers: int) -> None:
    import gguf

    config, tokenizer = read_json("config.json"), read_json("tokenizer.json")
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if one in special else kinds.NORMAL for one in tokens])
    writer.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    weights = Weights()
    writer.add_tensor("token_embd.weight", weights["embed_tokens"].astype(np.float16))
    writer.add_tensor("output_norm.weight", weights["norm"])
    for layer in range(layers):
        for source, name in GGUF_NAMES.items():
            tensor = weights[f"layers.{layer}.{source}"]
            if name in heads:
                # llama.cpp rotates neighbouring rows, and `transformers` the halves of a head.
                halves = tensor.reshape(heads[name], 2, -1, tensor.shape[1])
                tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
            kind = np.float32 if tensor.ndim == 1 else np.float16
            writer.add_tensor(f"blk.{layer}.{name}.weight", tensor.astype(kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    for count in (2, 30):
        write_gguf(Path(sys.argv[1]) / f"{count}-layers.gguf", count)
