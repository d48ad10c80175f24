"""Prints, for each GGUF or MLX folder, a digest of each quantized matrix as gguf-py or mlx decodes it in float32.

A digest does not depend on the matrix's name or on the order of its rows, which the dialects change.
"""
import hashlib
import json
import sys
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np

mx.set_default_device(mx.cpu)


def digest(values):
    # Adding zero makes every zero positive.
    rows = (np.asarray(values, dtype=np.float32) + 0.0).reshape(-1, values.shape[-1])
    return hashlib.sha256(b"".join(sorted(row.tobytes() for row in rows))).hexdigest()[:16]


def of_gguf(file):
    quantized = [tensor for tensor in gguf.GGUFReader(file).tensors if gguf.GGML_QUANT_SIZES[tensor.tensor_type][0] > 1]
    return [digest(gguf.quants.dequantize(tensor.data, tensor.tensor_type)) for tensor in quantized]


def of_mlx(folder):
    tensors = mx.load(str(folder / "model.safetensors"))
    usual = json.loads((folder / "config.json").read_text())["quantization"]
    digests = []
    for module in (name.removesuffix(".scales") for name in tensors if name.endswith(".scales")):
        own = usual.get(module, usual)
        scales, biases, mode = tensors[f"{module}.scales"], tensors.get(f"{module}.biases"), own.get("mode", "affine")
        if mode == "affine":
            scales, biases = scales.astype(mx.float32), biases.astype(mx.float32)
        values = mx.dequantize(tensors[f"{module}.weight"], scales, biases, own["group_size"], own["bits"], mode)
        digests.append(digest(values.astype(mx.float32)))
    return digests


print(json.dumps([sorted(of_mlx(path) if path.is_dir() else of_gguf(path)) for path in map(Path, sys.argv[1:])]))
