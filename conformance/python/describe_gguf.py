"""Prints what gguf-py reads in each GGUF: its tensors in file order, and its metadata less the tokenizer."""
import hashlib
import json
import sys

from gguf import GGUFReader


def describe(path):
    reader = GGUFReader(path)
    tensors = {}
    for tensor in reader.tensors:
        shape = "x".join(str(size) for size in reversed(tensor.shape))
        tensors[tensor.name] = f"{tensor.tensor_type.name} {shape} {hashlib.sha256(tensor.data.tobytes()).hexdigest()[:10]}"
    metadata = {
        key: [field.types[-1].name, field.contents()]
        for key, field in reader.fields.items()
        if not key.startswith(("tokenizer.", "GGUF."))
    }
    rope = [tensor.data.tolist() for tensor in reader.tensors if tensor.name == "rope_freqs.weight"]
    return {"tensors": tensors, "metadata": metadata, "ropeFrequencies": rope[0] if rope else None}


print(json.dumps([describe(path) for path in sys.argv[1:]]))
