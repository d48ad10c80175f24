"""Writes expected.json and decoders.json in test/vectors/kernels: what libggml makes of the inputs in inputs.js.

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
ROW_VALUES = 256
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
  packedDistributions: inputs.PACKED_DISTRIBUTIONS,
  noiseBlocks: inputs.NOISE_BLOCKS,
  longNoise: base64(inputs.sampleBytes(inputs.NOISE_BLOCKS * inputs.LARGEST_BLOCK_BYTES)),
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


def describe_decoder(type_name, rows, importance, noise, noise_blocks):
    """The packed blocks themselves are kept, so that no encoder of ours has to make them again."""
    block_values, block_bytes = ggml_library.block_geometry(type_name)
    packed = ggml_library.encode(type_name, rows, importance)
    return {
        "blockValues": block_values,
        "blockBytes": block_bytes,
        "packed": base64.b64encode(packed.tobytes()).decode(),
        "decoded": decoded_digest(type_name, packed),
        "decodedNoise": decoded_digest(type_name, noise[: noise_blocks * block_bytes]),
    }


def write_vectors(file_name, type_names, describe_type):
    vectors = {name: describe_type(name) for name in type_names}
    (VECTORS / file_name).write_text(json.dumps(vectors, indent=2) + "\n")


def main():
    inputs = json.loads(subprocess.check_output(["node", "--input-type=module", "-e", PRINT_INPUTS], cwd=VECTORS))
    samples, importances = ggml_library.as_floats(inputs["values"]), ggml_library.as_floats(inputs["importances"])
    noise = np.frombuffer(base64.b64decode(inputs["noise"]), np.uint8)
    write_vectors(
        "expected.json",
        ggml_library.ENCODED_TYPE_IDS,
        lambda name: describe(name, samples, importances, noise, inputs["count"]),
    )

    rows = np.concatenate([samples[name][:ROW_VALUES] for name in inputs["packedDistributions"]])
    importance = importances["realistic"][:ROW_VALUES]
    long_noise = np.frombuffer(base64.b64decode(inputs["longNoise"]), np.uint8)
    write_vectors(
        "decoders.json",
        ggml_library.DECODED_TYPE_IDS,
        lambda name: describe_decoder(name, rows, importance, long_noise, inputs["noiseBlocks"]),
    )


if __name__ == "__main__":
    main()
