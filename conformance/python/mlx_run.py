"""Loads each job's folder with mlx-lm, and prints its tensors, its logits after `ids` and its answer to `question`."""
import hashlib
import json
import sys
from pathlib import Path

import mlx.core as mx
from mlx_lm import generate, load
from safetensors import deserialize

mx.set_default_device(mx.cpu)


def tensors_of(folder):
    return {
        name: f"{tensor['dtype']} {tensor['shape']} {hashlib.sha256(tensor['data']).hexdigest()}"
        for file in folder.glob("model*.safetensors")
        for name, tensor in deserialize(file.read_bytes())
    }


def answer(folder, question):
    model, tokenizer = load(str(folder))
    return generate(model, tokenizer, question, max_tokens=3)


def mtp_tensors(folder, source):
    """mlx-lm drops these. They should be the source's, with the +1 that it gives the other norms."""
    stored = mx.load(str(source / "model.safetensors"))
    expected = {name: each + 1.0 if each.ndim == 1 else each for name, each in stored.items() if name.startswith("mtp.")}

    def describe(tensors):
        return {name: f"{each.dtype} {each.shape} {hashlib.sha256(bytes(each.view(mx.uint8))).hexdigest()}" for name, each in tensors.items()}

    return {"actual": describe(mx.load(str(folder / "mtp.safetensors"))), "expected": describe(expected)}


def run(job):
    folder = Path(job["folder"])
    if "question" in job:
        return {"answer": answer(folder, job["question"])}
    result = {"tensors": tensors_of(folder)}
    if "mtpSource" in job:
        result["mtp"] = mtp_tensors(folder, Path(job["mtpSource"]))
    try:
        model, _ = load(str(folder))
        if job.get("widen"):
            # On a CPU, MLX multiplies by float experts only in float32.
            model.set_dtype(mx.float32)
        result["logits"] = model(mx.array([job["ids"]]))[0, -1].astype(mx.float32).tolist()
    except Exception as error:
        # One model that does not load should fail its own test, not the whole file.
        result["error"] = repr(error)
    return result


print(json.dumps([run(job) for job in json.loads(sys.argv[1])]))
