"""Packs each job's projections with the library that defines its format, and saves what that library unpacks."""
import copy
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

libraries = Path(sys.argv[1])
sys.path.append(str(libraries))

from pack_compressed import pack_compressed
from pack_floats import ModelOpt, pack_fp8, pack_int8
from pack_gptq_awq import AutoRound, Awq, Gptq, GptqModelFp8

torch.set_num_threads(1)
modelopt = ModelOpt(libraries)
PACKERS = {
    "gptq": Gptq(libraries),
    "awq": Awq(libraries),
    "auto-round": AutoRound(libraries),
    "gptqmodel-fp8": GptqModelFp8(libraries),
    "compressed": pack_compressed,
    "fp8": pack_fp8,
    "modelopt-fp8": modelopt.fp8,
    "modelopt-nvfp4": modelopt.nvfp4,
    "gpt-oss": modelopt.gpt_oss,
    "int8": pack_int8,
}


def save(tensors, file):
    save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, file, {"format": "pt"})


for job in json.loads(Path(sys.argv[2]).read_text()):
    torch.manual_seed(0)
    packed, expected = {}, {}
    for name, tensor in sorted(load_file(job["floats"]).items()):
        if "_proj" not in name:
            packed[name] = expected[name] = tensor
            continue
        parts, expected[name] = PACKERS[job["packer"]](tensor, copy.deepcopy(job["config"]))
        packed.update({name.removesuffix("weight") + suffix: part for suffix, part in parts.items()})
    save(packed, job["packed"])
    save(expected, job["expected"])
