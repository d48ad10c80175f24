"""Prints, for each job, transformers' token ids of its text and the float32 logits after the last one."""
import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def answer(job):
    model, loading = AutoModelForCausalLM.from_pretrained(job["folder"], dtype=torch.float32, output_loading_info=True)
    assert not loading["missing_keys"], loading
    ids = AutoTokenizer.from_pretrained(job["folder"]).encode(job["text"])
    with torch.no_grad():
        return {"ids": ids, "logits": model(torch.tensor([ids])).logits[0, -1].tolist()}


print(json.dumps([answer(job) for job in json.loads(sys.argv[1])]))
