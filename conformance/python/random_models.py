"""Saves a random model, made by transformers, into each job's folder, which already holds a tokenizer."""
import json
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

for job in json.loads(sys.argv[1]):
    torch.manual_seed(0)
    config = AutoConfig.for_model(**job["config"])
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with torch.no_grad():
        # Fresh norms are all ones and fresh biases all zeros, which would hide a swap or a missing shift.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.2 if parameter.dim() == 1 else 0.04))
    model.to(getattr(torch, job["dtype"])).save_pretrained(job["folder"], **job.get("save", {}))
