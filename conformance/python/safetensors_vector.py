"""Prints, in base64, a file with one tensor of each dtype that torch can hand to the safetensors library."""
import base64

import torch
from safetensors.torch import save

DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64
float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2""".split()

tensors = {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3), "naïve \"name\"": torch.ones(3), "10": torch.ones(1), "9": torch.ones(1)}
for name in DTYPES:
    dtype = getattr(torch, name)
    pattern = torch.arange(6 * dtype.itemsize, dtype=torch.uint8) % (2 if name == "bool" else 61)
    tensors[name] = pattern.view(dtype).reshape(2, 3)
print(base64.b64encode(save(tensors, {"format": "pt"})).decode())
