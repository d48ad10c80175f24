"""Tasks for judge_families.py: PEFT makes and runs a random adapter, and llama.cpp's converter makes a GGUF of it."""
import json
import os
import re
import runpy
import sys
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer
from transformers.pytorch_utils import Conv1D


def linear_layers(model, skipped):
    """A pattern for the linear layers but the head, less those whose names match `skipped`."""
    layers = [name for name, module in model.named_modules() if type(module) in (torch.nn.Linear, Conv1D)]
    return "|".join(re.escape(name) for name in layers if not re.search(f"lm_head$|{skipped}", name))


def adapt(folder, adapter, text, lora, card, skipped="^$"):
    """Saves an adapter for the model in `folder`, and gives the logits with it. `lora` is PEFT's config."""
    from peft import LoraConfig, get_peft_model

    declared = json.loads(Path(folder, "config.json").read_text())["architectures"][0]
    model = getattr(transformers, declared).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    logits = lambda: model.float().eval()(input_ids=torch.tensor([ids])).logits[0, -1].tolist()
    torch.manual_seed(0)
    with torch.no_grad():
        plain = logits()
        model = get_peft_model(model, LoraConfig(**{"target_modules": linear_layers(model, skipped), **lora}))
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.normal_(0, 0.05)
        model.save_pretrained(adapter)
        Path(adapter, "README.md").write_text(card)
        return {"ids": ids, "logits": logits(), "plain": plain}


def convert_adapter(folder, adapter, output, outtype="f32"):
    script = os.path.join(os.environ["LLAMA_SOURCE"], "convert_lora_to_gguf.py")
    sys.argv = [script, adapter, "--base", folder, "--outtype", outtype, "--outfile", output]
    runpy.run_path(script, run_name="__main__")


TASKS = {function.__name__: function for function in (adapt, convert_adapter)}
