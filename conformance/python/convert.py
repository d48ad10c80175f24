"""Runs llama.cpp's converter on each job of a JSON list, in one process, since its imports take seconds.

The converter tells a pre-tokenizer by hashing token ids, which no sample vocabulary can match.
A job's "pre" gives it the answer; all else is the converter's own work.
For Phi-3 it takes a byte-level vocabulary only under one class name, so "pre" settles that too.
"""
import json
import sys

llama_source, jobs = sys.argv[1], json.loads(sys.argv[2])
sys.path.insert(0, llama_source)

import convert_hf_to_gguf
from conversion.base import TextModel
from conversion.phi import Phi3MiniModel

by_hash = TextModel.get_vocab_base_pre
by_class_name = Phi3MiniModel.set_vocab
for job in jobs:
    TextModel.get_vocab_base_pre = (lambda *_: job["pre"]) if "pre" in job else by_hash
    Phi3MiniModel.set_vocab = TextModel.set_vocab if "pre" in job else by_class_name
    sys.argv = ["convert_hf_to_gguf.py", job["folder"], "--outtype", job["outtype"], "--outfile", job["gguf"]]
    sys.argv += job.get("flags", [])
    convert_hf_to_gguf.main()
