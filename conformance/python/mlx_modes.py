"""Quantizes with MLX's modes: each job's loose matrices, or its model through mlx-lm. Or it has mlx-lm run a folder."""
import contextlib
import json
import sys
from pathlib import Path

# Loaded after MLX, torch would find the system's older C++ library in its way.
import torch  # noqa: F401

import mlx.core as mx
from mlx_lm import convert, generate, load
from mlx_lm.utils import dequantize_model

mx.set_default_device(mx.cpu)
GROUPS = {"mxfp4": 32, "mxfp8": 32, "nvfp4": 16}


def quantize(job):
    mode = job["type"].removeprefix("mlx-")
    stored, decoded = {}, {}
    for name, weight in mx.load(str(Path(job["source"], "model.safetensors"))).items():
        stored[name] = decoded[name] = weight
        if weight.shape[-1] % GROUPS[mode] == 0:
            stored[name], stored[name.replace("weight", "scales")] = codes = mx.quantize(weight, mode=mode)
            decoded[name] = mx.dequantize(*codes, mode=mode, dtype=mx.float32)
            if mode != "mxfp8":
                # We decode FP4's −0 as ggml does, to +0.
                decoded[name] += 0.0
        decoded[name] = decoded[name].astype(mx.float32)
    for key, tensors in ("folder", stored), ("decoded", decoded):
        mx.save_safetensors(str(Path(job[key], "model.safetensors")), tensors)


def whole_model(job):
    convert(job["source"], job["folder"], quantize=True, q_mode=job["type"].removeprefix("mlx-"))


def reply(job):
    model, tokenizer = load(job["folder"])
    # On a CPU, MLX is slow with sixteen bits, and slower with quantized weights.
    model = dequantize_model(model)
    model.set_dtype(mx.float32)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": job["text"]}], add_generation_prompt=True)
    return generate(model, tokenizer, prompt, max_tokens=8)


with contextlib.redirect_stdout(sys.stderr):
    actions = {"quantize": quantize, "model": whole_model, "reply": reply}
    results = [actions[job["action"]](job) for job in json.loads(Path(sys.argv[1]).read_text())]
print(json.dumps(results))
