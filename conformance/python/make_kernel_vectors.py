"""Writes test/vectors/kernels/expected.json: what libggml makes of the inputs in inputs.js beside it.

Usage: GGML_BASE_LIBRARY=.../libggml-base.so python conformance/python/make_kernel_vectors.py
"""

import base64
import hashlib
import json
import subprocess
from pathlib import Path

import ggml_library
import numpy as np

VECTORS = Path(__file__).resolve().parents[2] / "test" / "vectors" / "kernels"
CANONICAL_NAN = np.uint32(0x7FC00000).view(np.float32)
PRINT_INPUTS = """
import * as inputs from './inputs.js';
const base64 = (array) => Buffer.from(array.buffer).toString('base64');
const sampleAll = (kinds, sample, count) =>
  Object.fromEntries(Object.keys(kinds).map((name) => [name, base64(sample(name, count))]));
console.log(JSON.stringify({
  count: inputs.VECTOR_VALUES,
  values: sampleAll(inputs.DISTRIBUTIONS, inputs.sampleValues, inputs.VECTOR_VALUES),
  importances: sampleAll(inputs.IMPORTANCES, inputs.sampleImportance, inputs.VECTOR_VALUES),
  noise: base64(inputs.sampleBytes(4 * inputs.VECTOR_VALUES)),
}));
"""


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def decoded_digest(type_name, encoded):
    """The sign and payload of a computed NaN depend on the processor, so they are left out."""
    values = ggml_library.decode(type_name, encoded)
    return digest(np.where(np.isnan(values), CANONICAL_NAN, values))


def weighted_digest(type_name, samples, importance):
    """One digest for four rows of seven blocks from each distribution."""
    columns = 7 * ggml_library.block_geometry(type_name)[0]
    values = np.concatenate([values[: 4 * columns] for values in samples.values()])
    return digest(ggml_library.encode(type_name, values, importance[:columns]))


def as_floats(texts):
    return {name: np.frombuffer(base64.b64decode(text), np.float32) for name, text in texts.items()}


def describe(type_name, samples, importances, noise, count):
    block_values, block_bytes = ggml_library.block_geometry(type_name)
    encoded = {name: ggml_library.encode(type_name, values) for name, values in samples.items()}
    return {
        "blockValues": block_values,
        "blockBytes": block_bytes,
        "firstGaussianBlock": encoded["gaussian"][:block_bytes].tobytes().hex(),
        "decodedNoise": decoded_digest(type_name, noise[: count // block_values * block_bytes]),
        "encoded": {name: digest(blocks) for name, blocks in encoded.items()},
        "weighted": {name: weighted_digest(type_name, samples, floats) for name, floats in importances.items()},
        "decoded": {name: decoded_digest(type_name, blocks) for name, blocks in encoded.items()},
    }


def main():
    inputs = json.loads(subprocess.check_output(["node", "--input-type=module", "-e", PRINT_INPUTS], cwd=VECTORS))
    samples, importances = as_floats(inputs["values"]), as_floats(inputs["importances"])
    noise = np.frombuffer(base64.b64decode(inputs["noise"]), np.uint8)
    expected = {name: describe(name, samples, importances, noise, inputs["count"]) for name in ggml_library.TYPE_IDS}
    (VECTORS / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
