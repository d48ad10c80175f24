"""Fetches the published tokenizers of encoders, and asks transformers for their ids.

    encoder_tokenizers.py HUB_CACHE JOBS.json

A job has a `folder`, `texts` and a `pair` of texts. With `model` (name@commit), the folder is first filled with that
model's tokenizer files, less those in `without`, and with `settings` merged into tokenizer_config.json. With `gguf`,
llama.cpp's converter writes the vocabulary there. Prints each job's ids.
"""

import json
import shutil
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

FILES = ["config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt", "*.model"]


def fill(folder, job, cache):
    name, commit = job["model"].split("@")
    snapshot = snapshot_download(name, revision=commit, cache_dir=cache, allow_patterns=FILES, ignore_patterns="*/*")
    folder.mkdir(parents=True)
    for path in {path for pattern in FILES for path in Path(snapshot).glob(pattern)}:
        if path.name not in job.get("without", []):
            shutil.copyfile(path, folder / path.name)
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | job.get("settings", {})))


def run_converter(folder, gguf):
    import convert_hf_to_gguf

    # The converter knows XLM-RoBERTa only without its head for masked tokens.
    config = folder / "config.json"
    config.write_text(config.read_text().replace("XLMRobertaForMaskedLM", "XLMRobertaModel"))
    sys.argv = ["convert", str(folder), "--vocab-only", "--outtype", "f16", "--outfile", gguf]
    convert_hf_to_gguf.main()


def answer(job, cache):
    folder = Path(job["folder"])
    if "model" in job:
        fill(folder, job, cache)
    if "gguf" in job:
        run_converter(folder, job["gguf"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    pair = tokenizer(*job["pair"])
    return {
        "ids": [tokenizer.encode(text) for text in job["texts"]],
        "pair": pair["input_ids"],
        "types": pair.get("token_type_ids", [0] * len(pair["input_ids"])),
    }


cache, jobs = sys.argv[1:]
print(json.dumps([answer(job, cache) for job in json.loads(Path(jobs).read_text(encoding="utf-8"))]))
