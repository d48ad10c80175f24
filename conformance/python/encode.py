"""Prints, for each job in a JSON file, transformers' ids of its texts, and the texts that those ids decode to."""
import json
import sys
from pathlib import Path

from transformers import AutoTokenizer


def answer(job):
    tokenizer = AutoTokenizer.from_pretrained(job["folder"])
    bare = [tokenizer.encode(text, add_special_tokens=False) for text in job["texts"]]
    return {"bare": bare, "ids": [tokenizer.encode(text) for text in job["texts"]], "decoded": tokenizer.batch_decode(bare)}


print(json.dumps([answer(job) for job in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))]))
