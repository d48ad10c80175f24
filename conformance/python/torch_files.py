"""Saves files with torch.save into a folder, and prints what the safetensors library makes of their tensors.

Usage: torch_files.py FOLDER vectors|conformance
"""
import argparse
import collections
import hashlib
import json
import os
import sys
import warnings
import zipfile
from pathlib import Path

import safetensors
import safetensors.torch
import torch

warnings.simplefilter("ignore")
torch.manual_seed(0)
folder = Path(sys.argv[1])
expected = {}

DTYPES = """float64 float32 float16 bfloat16 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool complex64
    float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz float8_e8m0fnu float4_e2m1fn_x2""".split()


def describe(name, tensor):
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    [(_, stored)] = safetensors.deserialize(safetensors.torch.save({name: dense}))
    shape = "x".join(map(str, stored["shape"]))
    return f"{name} {stored['dtype']} {shape} {hashlib.sha256(stored['data']).hexdigest()[:10]}"


def save(name, saved, tensors=None, legacy=False, protocol=2):
    """`tensors` are what a reader should find, if `saved` is not a flat dictionary."""
    torch.save(saved, folder / name, pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy)
    expected[name] = [describe(*each) for each in (saved if tensors is None else tensors).items()]


def counting(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape)


def views():
    buffer = counting(24)
    with_attribute = counting(2)
    with_attribute.note = "kept by the trainer"
    tagged_parameter = torch.nn.Parameter(counting(3))
    tagged_parameter.no_decay = True
    return {
        "transposed": counting(3, 4).t(),
        "channels_last": counting(2, 3, 2, 2).to(memory_format=torch.channels_last),
        "expanded": counting(1, 3).expand(4, 3),
        "expanded_columns": counting(3, 1).expand(3, 4),
        "first": buffer[:6],
        "middle": buffer[6:18].view(3, 4),
        "last": buffer[20:],
        "alias": buffer[:6],
        "stepped": buffer[1::5],
        "column": buffer.view(4, 6)[:, 2:3],
        "windows": buffer.unfold(0, 4, 3),
        "scalar": buffer[7],
        "empty": torch.empty(0, 3),
        "positions": torch.arange(5).expand(2, 5),
        "half": counting(2, 3, 4).bfloat16().permute(2, 0, 1),
        "parameter": torch.nn.Parameter(counting(2, 2)),
        "tagged_parameter": tagged_parameter,
        "with_attribute": with_attribute,
        "naïve 名前": counting(1),
        "__proto__": counting(2),
    }


def every_dtype():
    tensors = {}
    for name in DTYPES:
        dtype = getattr(torch, name)
        raw = torch.randint(0, 2 if name == "bool" else 120, (3, 4 * dtype.itemsize), dtype=torch.uint8)
        tensors[name] = raw.view(dtype)[1:]
    return tensors


class Command:
    def __reduce__(self):
        return os.system, ("echo ran > pickle-was-run",)


def training_checkpoint():
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters())
    loss = model(torch.randn(4, 3)).square().sum()
    loss.backward()
    optimizer.step()
    saved = {
        "epoch": 3,
        "args": argparse.Namespace(rate=0.1, hidden=torch.ones(5, dtype=torch.float64), seed=2**70),
        "hook": Command(),
        "state_dict": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "history": {"losses": [0.5, -1, None], "tags": {"a"}, "blob": b"\x00\xff"},
        "loss": loss.detach(),
    }
    return saved, {**model.state_dict(), "loss": loss}


def nested():
    a, b, c, d = (counting(2) + offset for offset in range(4))
    saved = {"encoder": collections.defaultdict(list, layers=[{"w": a}, {"w": b}]), "pair": (c, "text"), -7: d}
    return saved, {"encoder.layers.0.w": a, "encoder.layers.1.w": b, "pair.0": c, "-7": d}


def unreadable():
    plain = counting(2, 2)
    saved = {
        "sparse": plain.clone().to_sparse(),
        "quantized": torch.quantize_per_tensor(plain, 0.1, 0, torch.qint8),
        "wide": plain.to(torch.complex128),
        "conjugate": plain.to(torch.complex64).conj(),
        "meta": torch.empty(2, device="meta"),
        "plain": plain,
    }
    return saved, {"plain": plain}


def rezip(source, name, compression=zipfile.ZIP_STORED, replaced=None):
    """With zip64 records forced, and without PyTorch's alignment."""
    limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 0
    with zipfile.ZipFile(folder / source) as old, zipfile.ZipFile(folder / name, "w", compression) as new:
        for entry in old.namelist():
            with new.open(zipfile.ZipInfo(entry) if not compression else entry, "w", force_zip64=True) as out:
                out.write((replaced or {}).get(entry.split("/", 1)[1], old.read(entry)))
    zipfile.ZIP64_LIMIT = limit


def save_vectors():
    for suffix, legacy in (("", False), ("-legacy", True)):
        save(f"views{suffix}.pt", views(), legacy=legacy)
        save(f"training{suffix}.pt", *training_checkpoint(), legacy=legacy, protocol=4)
        save(f"unreadable{suffix}.pt", *unreadable(), legacy=legacy)
    save("dtypes.pt", every_dtype())
    save("nested.pt", *nested())
    rezip("views.pt", "zip64.pt")
    expected["zip64.pt"] = [describe(*each) for each in torch.load(folder / "zip64.pt", weights_only=False).items()]
    rezip("nested.pt", "compressed.pt", zipfile.ZIP_DEFLATED)
    rezip("nested.pt", "big-endian.pt", replaced={"byteorder": b"big"})
    torch.save(torch.nn.Linear(1, 1), folder / "module.pt")
    torch.jit.script(torch.nn.Identity()).save(str(folder / "script.pt"))


def save_models():
    """Each model as PyTorch shards, and as transformers saves it today."""
    from huggingface_hub import save_torch_state_dict
    from transformers import AutoConfig, AutoModelForCausalLM

    for job in json.loads(sys.argv[3]):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**job["config"]), dtype=torch.float32)
        model.save_pretrained(job["reference"])
        model.config.save_pretrained(job["folder"])
        if job["sharded"]:
            save_torch_state_dict(model.state_dict(), job["folder"], safe_serialization=False, max_shard_size="1MB")
        else:
            torch.save(model.state_dict(), Path(job["folder"], "pytorch_model.bin"))


def save_past_4_gib():
    """Without its data the file is mostly a hole. Notes where PyTorch's own reader finds each storage."""
    tensors = {"before": torch.empty(3), "huge": torch.empty(2**30 + 5), "after": torch.empty(7), "last": torch.empty(9)}
    with torch.serialization.skip_data():
        torch.save(tensors, folder / "huge.pt")
    reader = torch._C.PyTorchFileReader(str(folder / "huge.pt"))
    offsets = [reader.get_record_offset(f"data/{key}") for key in range(len(tensors))]
    (folder / "huge.json").write_text(json.dumps(offsets))


def save_for_conformance():
    for legacy in (False, True):
        for protocol in range(1, 6):
            training, nest = training_checkpoint(), nested()
            for name, case in {"views": [views()], "dtypes": [every_dtype()], "training": training, "nested": nest}.items():
                save(f"{name}-{protocol}{'-legacy' * legacy}.pt", *case, legacy=legacy, protocol=protocol)
        # More values than a unit of work, and more names than a one-byte memo.
        large = torch.randn(1500, 1100)
        tensors = {"transposed": large.t(), "window": large[3:-2, 5:-7], "expanded": large[5].expand(1200, -1)}
        tensors["channels_last"] = torch.randn(200, 300, 7, 7).half().to(memory_format=torch.channels_last)
        save(f"large{'-legacy' * legacy}.pt", tensors | {f"n.{n}": counting(n % 70) for n in range(1500)}, legacy=legacy)
    save_past_4_gib()
    save_models()


{"vectors": save_vectors, "conformance": save_for_conformance}[sys.argv[2]]()
print(json.dumps(expected))
