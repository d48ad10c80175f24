"""Quantizes with llm-compressor or transformers, or loads a quantized folder in transformers. It takes a list of jobs."""
import contextlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import model_free_ptq
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer
from transformers.integrations.finegrained_fp8 import Fp8Quantize

PRESETS = {"fp8": "FP8_DYNAMIC", "w8a16": "W8A16", "w4a16": "W4A16", "nvfp4a16": "NVFP4A16", "mxfp4a16": "MXFP4A16"}


def tensors_in(folder):
    return {name: each for file in Path(folder).glob("*.safetensors") for name, each in load_file(file).items()}


def in_tiles(job):
    settings = SimpleNamespace(weight_block_size=(128, 128), scale_fmt="float")
    quantizer = Fp8Quantize(SimpleNamespace(quantization_config=settings))
    tensors = tensors_in(job["source"])
    taken = {name: each for name, each in tensors.items() if name.removesuffix(".weight") not in job["ignore"]}
    Path(job["folder"]).mkdir(exist_ok=True)
    save_file(tensors | quantizer.convert(taken), Path(job["folder"], "model.safetensors"))


def quantize(job):
    if job["type"] == "fp8-block":
        return in_tiles(job)
    preset, _, group = job["type"].partition("-g")
    scheme = preset_name_to_scheme(PRESETS[preset], ["Linear"])
    if group:
        scheme.weights.group_size = int(group)
    model_free_ptq(job["source"], job["folder"], scheme=scheme, ignore=job["ignore"], max_workers=1, device="cpu")


def loaded(folder):
    is_multimodal = hasattr(AutoConfig.from_pretrained(folder), "vision_config")
    maker = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
    model, report = maker.from_pretrained(folder, dtype=torch.bfloat16, output_loading_info=True)
    return model, sorted(str(key) for keys in report.values() for key in keys)


def logits(job):
    model, faults = loaded(job["folder"])
    return {"faults": faults, "logits": model(torch.tensor([job["ids"]])).logits[0, -1].float().tolist()}


def reply(job):
    tokenizer = AutoTokenizer.from_pretrained(job["folder"])
    chat = [{"role": "user", "content": job["text"]}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    tokens = loaded(job["folder"])[0].generate(**prompt, max_new_tokens=8, do_sample=False)
    return {"reply": tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :])}


def run(job):
    try:
        with torch.no_grad():
            return {"quantize": quantize, "logits": logits, "reply": reply}[job["action"]](job) or {}
    except Exception as error:
        # One model that does not load should fail its own test, not the whole file.
        return {"error": repr(error)}


with contextlib.redirect_stdout(sys.stderr):
    results = [run(job) for job in json.loads(Path(sys.argv[1]).read_text())]
print(json.dumps(results))
