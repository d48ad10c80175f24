"""Reads each job's flash-moe pack as the engine would, with numpy, and prints it beside the job's reference tensors."""
import hashlib
import io
import json
import struct
import sys
from pathlib import Path

import numpy as np
from safetensors import deserialize
from transformers.convert_slow_tokenizer import bytes_to_unicode

GROUP = 64
PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
PARTS = {"weight": "U32", "scales": "BF16", "biases": "BF16"}
ITEM_SIZES = {"U32": 4, "BF16": 2}


def fingerprints(tensors):
    return {
        name: f"{each['dtype']} {list(each['shape'])} {hashlib.sha256(each['data']).hexdigest()}"
        for name, each in tensors.items()
    }


def stack_name(layer, component):
    return f"model.layers.{layer}.mlp.switch_mlp.{component}"


def read_blob(pack, manifest):
    """Gives the tensors, and the bytes that lie before each of them and after the last."""
    blob = (pack / "model_weights.bin").read_bytes()
    tensors, gaps, end = {}, [], 0
    for name, entry in manifest["tensors"].items():
        gaps.append(list(blob[end : entry["offset"]]))
        end = entry["offset"] + entry["size"]
        tensors[name] = {**entry, "data": blob[entry["offset"] : end]}
    return tensors, gaps, len(blob) - end


def expert_layout(config, bits):
    """The engine never opens layout.json: its offsets follow from the model's sizes."""
    hidden, width = config["hidden_size"], config["moe_intermediate_size"]
    components, offset = [], 0
    for projection in PROJECTIONS:
        rows, columns = (hidden, width) if projection == "down_proj" else (width, hidden)
        for part, dtype in PARTS.items():
            shape = [rows, columns * bits // 32 if part == "weight" else columns // GROUP]
            size = shape[0] * shape[1] * ITEM_SIZES[dtype]
            components.append(dict(name=f"{projection}.{part}", offset=offset, size=size, dtype=dtype, shape=shape))
            offset += size
    return dict(
        expert_size=offset, num_layers=config["num_hidden_layers"], num_experts=config["num_experts"], components=components
    )


def read_experts(folder, layout):
    tensors, count = {}, layout["num_experts"]
    for layer in range(layout["num_layers"]):
        experts = np.fromfile(folder / f"layer_{layer:02}.bin", np.uint8).reshape(count, layout["expert_size"])
        for each in layout["components"]:
            data = experts[:, each["offset"] : each["offset"] + each["size"]].tobytes()
            tensors[stack_name(layer, each["name"])] = dict(dtype=each["dtype"], shape=[count, *each["shape"]], data=data)
    return tensors


def read_through_index(pack):
    index = json.loads((pack / "expert_index.json").read_text())
    model = pack / index["model_path"]
    tensors = {}
    for layer, components in index["expert_reads"].items():
        for component, entry in components.items():
            file = (model / entry["file"]).read_bytes()
            starts = [entry["abs_offset"] + expert * entry["expert_stride"] for expert in range(entry["shape"][0])]
            data = b"".join(file[start : start + entry["expert_size"]] for start in starts)
            assert len(data) == entry["total_size"], entry
            tensors[stack_name(layer, component)] = dict(dtype=PARTS[component.split(".")[1]], shape=entry["shape"], data=data)
    return tensors


def floats(tensor):
    return (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)


def affine(tensors, module, bits):
    """Codes, scales and biases, with a row for each group."""
    words = np.frombuffer(tensors[f"{module}.weight"]["data"], "<u4")
    codes = (words[:, None] >> np.arange(0, 32, bits)) & (2**bits - 1)
    scales, biases = (floats(tensors[f"{module}.{part}"])[:, None] for part in ("scales", "biases"))
    return codes.reshape(-1, GROUP).astype(np.float32), scales, biases


def reference_values(reference, module):
    if f"{module}.scales" not in reference:
        return floats(reference[f"{module}.weight"]).reshape(-1, GROUP)
    codes, scales, biases = affine(reference, module, 4)
    return codes * scales + biases


def two_bit_fit(experts, reference):
    """Counts codes that another would beat, and gives the worst distance of a grid's ends from its group's, by range."""
    fit = dict(values=0, notNearest=0, endError=0.0)
    for module in (name.removesuffix(".weight") for name in experts if name.endswith(".weight")):
        values = reference_values(reference, module).astype(np.float64)
        codes, scales, biases = (each.astype(np.float64) for each in affine(experts, module, 2))
        best = np.min([abs(code * scales + biases - values) for code in range(4)], axis=0)
        fit["values"] += values.size
        fit["notNearest"] += int((abs(codes * scales + biases - values) > best).sum())
        low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        ends = np.maximum(abs(biases - low), abs(3 * scales + biases - high)) / (high - low)
        fit["endError"] = max(fit["endError"], float(ends.max()))
    return fit


class Reader(io.BytesIO):
    def u32(self):
        return struct.unpack("<I", self.read(4))[0]

    def string(self):
        return self.read(struct.unpack("<H", self.read(2))[0])

    def tokens(self, count):
        return [[self.u32(), self.string().decode()] for _ in range(count)]


def read_tokenizer(pack):
    reader = Reader((pack / "tokenizer.bin").read_bytes())
    magic, version = reader.read(4).decode(), reader.u32()
    token_count, merge_count, added_count = reader.u32(), reader.u32(), reader.u32()
    vocab = reader.tokens(token_count)
    merges = [[reader.string().decode(), reader.string().decode()] for _ in range(merge_count)]
    added = reader.tokens(added_count)
    return dict(magic=magic, version=version, vocab=vocab, merges=merges, added=added, rest=len(reader.read()))


def read_vocabulary(pack):
    """Each token's raw bytes are spelled in transformers' byte alphabet, as tokenizer.json spells them."""
    alphabet = bytes_to_unicode()
    reader = Reader((pack / "vocab.bin").read_bytes())
    count, highest = reader.u32(), reader.u32()
    tokens = [reader.string() for _ in range(count)]
    return dict(
        highest=highest,
        spelled=["".join(alphabet[byte] for byte in token) for token in tokens],
        texts=[token.decode(errors="replace") for token in tokens],
        rest=len(reader.read()),
    )


def read(job):
    pack, bits = Path(job["pack"]), job["bits"]
    reference = dict(deserialize(Path(job["reference"]).read_bytes()))
    manifest = json.loads((pack / "model_weights.json").read_text())
    dense, gaps, tail = read_blob(pack, manifest)
    layout = expert_layout(manifest["config"], bits)
    experts = read_experts(pack / ("packed_experts" if bits == 4 else "packed_experts_2bit"), layout)
    return dict(
        reference=fingerprints(reference),
        dense=fingerprints(dense),
        gaps=gaps,
        tail=tail,
        layout=layout,
        experts=fingerprints(experts),
        indexed=fingerprints(read_through_index(pack)),
        fit=two_bit_fit(experts, dict(deserialize(Path(job["values"]).read_bytes()))) if bits == 2 else None,
        tokenizer=read_tokenizer(pack),
        vocabulary=read_vocabulary(pack),
    )


print(json.dumps([read(job) for job in json.loads(sys.argv[1])]))
