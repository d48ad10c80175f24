"""Asks transformers for token ids, and llama.cpp's converter for a vocabulary-only GGUF, in one process.

    tokenizer_reference.py LLAMA_SOURCE JOBS.json

A job has `folder` and `texts`, and may have `gguf`, a file to write, and `declared`. Prints each job's lists of ids.
"""

import json
import sys
from base64 import b64decode
from pathlib import Path

from transformers import AutoTokenizer, TokenizersBackend


def run_converter(folder, gguf):
    import convert_hf_to_gguf

    sys.argv = ["convert", str(folder), "--vocab-only", "--outtype", "f16", "--outfile", str(gguf)]
    convert_hf_to_gguf.main()


def tiktoken_ids(folder, texts):
    """Kimi's tokenizer is code of its own, which hands these to tiktoken."""
    import tiktoken
    from tokenizer_folders import KIMI

    lines = (line.split() for line in (folder / "tiktoken.model").read_text().splitlines())
    ranks = {b64decode(token): int(rank) for token, rank in lines}
    added = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    special = {token["content"]: int(id) for id, token in added.items()}
    encoding = tiktoken.Encoding("kimi", pat_str=KIMI, mergeable_ranks=ranks, special_tokens=special)
    return [encoding.encode(text, allowed_special="all") for text in texts]


def answer(job):
    if Path(job["folder"], "tiktoken.model").exists():
        return tiktoken_ids(Path(job["folder"]), job["texts"])
    if "gguf" in job:
        run_converter(job["folder"], job["gguf"])
    # AutoTokenizer may pick a class that swaps in its own steps; this one runs those of tokenizer.json.
    loader = TokenizersBackend if job.get("declared") else AutoTokenizer
    tokenizer = loader.from_pretrained(job["folder"])
    return [tokenizer.encode(text) for text in job["texts"]]


if __name__ == "__main__":
    llama_source, jobs = sys.argv[1:]
    sys.path.insert(0, llama_source)
    print(json.dumps([answer(job) for job in json.loads(Path(jobs).read_text(encoding="utf-8"))]))
