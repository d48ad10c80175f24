"""Prints the mean KL divergence of some MLX models from a reference, as mlx-lm runs them.

The text is cut and scored as llama-perplexity does it: chunks of 256 tokens, and the second half of each.
"""
import json
import sys

# Loaded after MLX, torch would find the system's older C++ library in its way.
import torch  # noqa: F401

import mlx.core as mx
from mlx_lm import load
from mlx_lm.utils import dequantize_model

CHUNK = 256
text, reference, *others = sys.argv[1:]


def log_probabilities(folder):
    model, tokenizer = load(folder)
    # Sixteen-bit arithmetic would add noise of its own, and is slow on a CPU.
    model.set_dtype(mx.float32)
    # So is MLX's product with quantized weights.
    model = dequantize_model(model)
    tokens = tokenizer.encode(open(text, encoding="utf-8").read())
    for start in range(0, len(tokens) - CHUNK + 1, CHUNK):
        logits = model(mx.array([tokens[start : start + CHUNK]]))[0, CHUNK // 2 : -1]
        yield logits - mx.logsumexp(logits, axis=-1, keepdims=True)


expected = list(log_probabilities(reference))
means = []
for folder in others:
    sums = [(mx.exp(p) * (p - q)).sum(axis=-1).mean().item() for p, q in zip(expected, log_probabilities(folder))]
    means.append(sum(sums) / len(sums))
print(json.dumps(means))
