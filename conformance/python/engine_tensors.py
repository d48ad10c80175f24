"""Saves each job's mlx-lm model as flash-moe's engine needs it: short names, no 8-bit routers, and A_log in F32."""
import json
import sys
from pathlib import Path

import mlx.core as mx

mx.set_default_device(mx.cpu)
PARTS = ("weight", "scales", "biases")

for job in json.loads(sys.argv[1]):
    folder = Path(job["folder"])
    tensors = mx.load(str(folder / "model.safetensors"))
    quantization = json.loads((folder / "config.json").read_text()).get("quantization", {})
    for module, grid in quantization.items():
        if isinstance(grid, dict):
            names = [f"{module}.{part}" for part in PARTS]
            values = mx.dequantize(*(tensors[name] for name in names), **grid)
            tensors.update(zip(names, mx.quantize(values, group_size=64, bits=4)))
    for name in tensors:
        if name.endswith("A_log"):
            tensors[name] = tensors[name].astype(mx.float32)
    mx.save_safetensors(job["file"], {name.removeprefix("language_model."): each for name, each in tensors.items()})
