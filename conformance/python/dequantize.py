"""Dequantizes a Llama GGUF with gguf-py, and saves it as safetensors in transformers' names and layout.

Usage: dequantize.py SOURCE.gguf OUTPUT.safetensors (float32 | float16)
"""

import sys

import gguf
from safetensors.numpy import save_file

MODULES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
}
LAYER_MODULES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
HEAD_COUNT_KEYS = {"attn_q": "llama.attention.head_count", "attn_k": "llama.attention.head_count_kv"}


def separate_rotary_halves(rows, heads):
    """A GGUF interleaves the two halves of each head."""
    return rows.reshape(heads, -1, 2, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)


def main(source, output, float_type):
    reader = gguf.GGUFReader(source)
    tensors = {}
    for tensor in reader.tensors:
        *layer, module, _ = tensor.name.split(".")
        stored = tensor.data
        if module in HEAD_COUNT_KEYS:
            stored = separate_rotary_halves(stored, reader.fields[HEAD_COUNT_KEYS[module]].contents())
        name = f"model.layers.{layer[1]}.{LAYER_MODULES[module]}" if layer else MODULES[module]
        values = gguf.quants.dequantize(stored, tensor.tensor_type)
        tensors[f"{name}.weight"] = values.astype(float_type, copy=False)
    save_file(tensors, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
