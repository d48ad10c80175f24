"""For each job, has PEFT save a random adapter, load it again and merge it. Prints the logits before the merge."""
import contextlib
import json
import sys
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer


def linear_layers(folder):
    """A module for each stored weight, as modelling code with a layer for each expert has them."""
    root = torch.nn.Module()
    for name, tensor in load_file(Path(folder, "model.safetensors")).items():
        *path, leaf, _ = name.split(".")
        parent = root
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, torch.nn.Module())
            parent = getattr(parent, part)
        layer = torch.nn.Linear(*reversed(tensor.shape), bias=False) if tensor.dim() == 2 else torch.nn.Module()
        layer.weight = torch.nn.Parameter(tensor)
        parent.add_module(leaf, layer)
    return root


def load(job):
    if job.get("asLayers"):
        return linear_layers(job["base"])
    maker = AutoModelForImageTextToText if job.get("hasVision") else AutoModelForCausalLM
    model = maker.from_pretrained(job["base"], dtype=getattr(torch, job["dtype"]))
    if "rows" in job:
        model.resize_token_embeddings(job["rows"], mean_resizing=False)
    return model


def save_adapter(job):
    model = get_peft_model(load(job), LoraConfig(**job["lora"]), autocast_adapter_dtype=not job.get("isNarrow"))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * 0.03)
    model.save_pretrained(job["adapter"], safe_serialization=not job.get("isPickled"))
    if "rows" in job:
        tokenizer = AutoTokenizer.from_pretrained(job["base"])
        tokenizer.add_tokens(["<new>"])
        tokenizer.save_pretrained(job["adapter"])


def part_head(model):
    """PEFT would merge into the one matrix that both layers hold, which changes what the model computes."""
    head = model.get_output_embeddings()
    head = getattr(head, "token_adapter", head)
    head = head.get_base_layer() if hasattr(head, "get_base_layer") else head
    head.weight = torch.nn.Parameter(head.weight.detach().clone())


def run(job):
    torch.manual_seed(0)
    save_adapter(job)
    model = PeftModel.from_pretrained(load(job), job["adapter"]).eval()
    if job.get("asLayers"):
        return save_file(model.merge_and_unload().state_dict(), Path(job["merged"], "model.safetensors"))
    ids = AutoTokenizer.from_pretrained(job["adapter" if "rows" in job else "base"])(job["text"]).input_ids
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([ids])).logits[0, -1].float().tolist()
    if job.get("partsHead"):
        part_head(model)
    model.merge_and_unload().save_pretrained(job["merged"])
    return {"ids": ids, "logits": logits}


with contextlib.redirect_stdout(sys.stderr):
    results = [run(job) for job in json.loads(sys.argv[1])]
print(json.dumps(results))
