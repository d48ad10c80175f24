"""Runs llama.cpp's converter on each job of a JSON list, in one process, since its imports take seconds.

The converter tells a pre-tokenizer by hashing token ids, which no sample vocabulary can match.
A job's "pre" gives it the answer; all else is the converter's own work.
"""
import json
import sys

llama_source, jobs = sys.argv[1], json.loads(sys.argv[2])
sys.path.insert(0, llama_source)

import convert_hf_to_gguf
from conversion.base import TextModel

by_hash = TextModel.get_vocab_base_pre
for job in jobs:
    TextModel.get_vocab_base_pre = (lambda *_: job["pre"]) if "pre" in job else by_hash
    sys.argv = ["convert_hf_to_gguf.py", job["folder"], "--outtype", job["outtype"], "--outfile", job["gguf"]]
    convert_hf_to_gguf.main()
