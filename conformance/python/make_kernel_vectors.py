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
import { DISTRIBUTIONS, VECTOR_VALUES, sampleBytes, sampleValues } from './inputs.js';
const base64 = (array) => Buffer.from(array.buffer).toString('base64');
const values = Object.keys(DISTRIBUTIONS).map((name) => [name, base64(sampleValues(name, VECTOR_VALUES))]);
const noise = base64(sampleBytes(4 * VECTOR_VALUES));
console.log(JSON.stringify({ count: VECTOR_VALUES, values: Object.fromEntries(values), noise }));
"""


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def decoded_digest(type_name, encoded):
    """The sign and payload of a computed NaN depend on the processor, so they are left out."""
    values = ggml_library.decode(type_name, encoded)
    return digest(np.where(np.isnan(values), CANONICAL_NAN, values))


def describe(type_name, samples, noise, count):
    block_values, block_bytes = ggml_library.block_geometry(type_name)
    encoded = {name: ggml_library.encode(type_name, values) for name, values in samples.items()}
    return {
        "blockValues": block_values,
        "blockBytes": block_bytes,
        "firstGaussianBlock": encoded["gaussian"][:block_bytes].tobytes().hex(),
        "decodedNoise": decoded_digest(type_name, noise[: count // block_values * block_bytes]),
        "encoded": {name: digest(blocks) for name, blocks in encoded.items()},
        "decoded": {name: decoded_digest(type_name, blocks) for name, blocks in encoded.items()},
    }


def main():
    inputs = json.loads(subprocess.check_output(["node", "--input-type=module", "-e", PRINT_INPUTS], cwd=VECTORS))
    samples = {name: np.frombuffer(base64.b64decode(text), np.float32) for name, text in inputs["values"].items()}
    noise = np.frombuffer(base64.b64decode(inputs["noise"]), np.uint8)
    expected = {name: describe(name, samples, noise, inputs["count"]) for name in ggml_library.TYPE_IDS}
    (VECTORS / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
