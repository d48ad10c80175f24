"""Saves a random model, made by transformers, into each job's folder, which already holds a tokenizer."""
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText


def spread(name, parameter):
    # A kernel of four taps needs larger weights than a matrix. Tiny queries and keys would only measure
    # that llama.cpp and transformers guard their L2 norm against zero in different ways.
    if "conv1d" in name:
        return 0.5
    return 0.2 if parameter.dim() == 1 else 0.04


def add_mtp_layer(file, text_config):
    """transformers has no module for Qwen3.5's MTP layer. It is shaped like the last layer, with four tensors more."""
    tensors = load_file(file)
    last_layer = f".layers.{text_config.num_hidden_layers - 1}."
    hidden = text_config.hidden_size
    shapes = {f"layers.0.{name.split(last_layer)[1]}": tensor.shape for name, tensor in tensors.items() if last_layer in name}
    shapes["fc.weight"] = (hidden, 2 * hidden)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        shapes[f"{norm}.weight"] = (hidden,)
    dtype = next(iter(tensors.values())).dtype
    mtp = {f"mtp.{name}": (torch.randn(shape) * 0.04).to(dtype) for name, shape in shapes.items()}
    save_file({name: tensor.clone() for name, tensor in tensors.items()} | mtp, file, metadata={"format": "pt"})


for job in json.loads(sys.argv[1]):
    torch.manual_seed(0)
    config = AutoConfig.for_model(**job["config"])
    maker = AutoModelForImageTextToText if "vision_config" in job["config"] else AutoModelForCausalLM
    model = maker.from_config(config, dtype=torch.float32)
    with torch.no_grad():
        # Fresh norms are all ones and fresh biases all zeros, which would hide a swap or a missing shift.
        for name, parameter in model.named_parameters():
            parameter.add_(torch.randn_like(parameter) * spread(name, parameter))
    model.to(getattr(torch, job["dtype"])).save_pretrained(job["folder"], **job.get("save", {}))
    if getattr(config.get_text_config(), "mtp_num_hidden_layers", 0):
        add_mtp_layer(Path(job["folder"], "model.safetensors"), config.get_text_config())
