"""Writes tensors of several types, and what torch makes of them, to two safetensors files."""

import sys

import torch
from safetensors.torch import save_file

source_file, expected_file = sys.argv[1:]
torch.manual_seed(0)
source, expected = {}, {}

for dtype in (torch.float32, torch.bfloat16, torch.float64, torch.uint8):

    def tensor(name, *shape):
        values = (torch.rand(shape, dtype=torch.float64) * 200).to(dtype)
        source[f"{dtype}.{name}"] = values
        return values

    results = {
        # Larger than a unit of work.
        "matrix": tensor("matrix", 1531, 1499).T,
        "conv": tensor("conv", 5, 3, 2, 7, 4).permute(0, 2, 3, 4, 1),
        "wide": torch.cat([tensor("left", 1100, 701), tensor("right", 1100, 1303)], dim=-1),
        "middle": torch.cat([tensor("gate", 3, 5, 7), tensor("up", 3, 2, 7)], dim=1),
        "experts": torch.stack([tensor(f"expert.{index}", 6, 9).T for index in range(12)]),
        "pairs": torch.stack([tensor("real", 4, 5), tensor("imaginary", 4, 5)], dim=-1),
    }
    results.update(zip("qkv", tensor("qkv", 96, 40).T.split([64, 16, 16], dim=1)))
    results.update((f"chunk.{index}", piece) for index, piece in enumerate(tensor("chunks", 12, 5).chunk(3)))
    results.update((f"slice.{index}", piece) for index, piece in enumerate(tensor("slices", 2, 3, 4).unbind(1)))
    if dtype != torch.uint8:
        results["rounded"] = tensor("rounded", 33, 65).float().bfloat16().T.half()
    expected.update((f"{dtype}.{name}", values.contiguous().clone()) for name, values in results.items())

save_file(source, source_file)
save_file(expected, expected_file)
