"""As pack_sources.py, for MLX's mxfp4 mode."""
import json
import sys
from pathlib import Path

import mlx.core as mx

mx.set_default_device(mx.cpu)

for job in json.loads(Path(sys.argv[1]).read_text()):
    packed, expected = {}, {}
    for name, tensor in mx.load(job["floats"]).items():
        if "_proj" not in name:
            packed[name] = expected[name] = tensor
            continue
        codes, scales = mx.quantize(tensor, mode="mxfp4")
        packed.update({name: codes, name.removesuffix("weight") + "scales": scales})
        expected[name] = mx.dequantize(codes, scales, mode="mxfp4")
    mx.save_safetensors(job["packed"], packed, {"format": "mlx"})
    mx.save_safetensors(job["expected"], expected)
