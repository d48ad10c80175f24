"""Runs mlx-lm's converter for each job, and prints each model's module order and small shards."""
import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import mlx.core as mx
from mlx_lm import convert, utils

mx.set_default_device(mx.cpu)


class ByteLimit:
    """make_shards takes whole gibibytes and shifts them into bytes, which no small model would fill."""

    def __init__(self, size):
        self.size = size

    def __lshift__(self, _):
        return self.size


def as_published(job, folder):
    """transformers 5 saves some keys and names that mlx-lm does not know. This restores those of Hub models."""
    shutil.copytree(job["source"], folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config).update(job.get("textConfig", {}))
    config.update(job.get("config", {}))
    (folder / "config.json").write_text(json.dumps(config))
    if "prefix" in job:
        tensors = mx.load(str(Path(job["source"], "model.safetensors")))
        renamed = {name.removeprefix(job["prefix"]): tensor for name, tensor in tensors.items()}
        mx.save_safetensors(str(folder / "model.safetensors"), renamed)


def predicate(modules):
    """`modules` maps the end of a module's path to its bits and group size, or to false for floats."""
    return lambda path, _: next((grid for end, grid in modules.items() if path.endswith(end)), True)


def run(job):
    saved = {}
    make_shards = utils.make_shards

    def watch(weights):
        saved["order"] = list(weights)
        if "shardSize" in job:
            saved["shards"] = [sorted(shard) for shard in make_shards(weights, ByteLimit(job["shardSize"]))]
        return make_shards(weights)

    utils.make_shards = watch
    with tempfile.TemporaryDirectory() as source:
        as_published(job, Path(source))
        convert(
            source,
            job["folder"],
            quantize=job.get("quantize", True),
            q_bits=job.get("bits", 4),
            q_group_size=job.get("group", 64),
            quant_predicate=predicate(job["modules"]) if "modules" in job else None,
        )
    utils.make_shards = make_shards
    return saved


with contextlib.redirect_stdout(sys.stderr):
    results = [run(job) for job in json.loads(sys.argv[1])]
print(json.dumps(results))
