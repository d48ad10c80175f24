"""llama.cpp's encoders and decoders, called in the libggml-base that GGML_BASE_LIBRARY names.

The types that it lacks are taken from the later one that NEW_GGML_BASE_LIBRARY names.
"""

import base64
import ctypes
import functools
import os

import numpy as np

ENCODED_TYPE_IDS = {
    "F32": 0,
    "F16": 1,
    "Q4_0": 2,
    "Q4_1": 3,
    "Q5_0": 6,
    "Q5_1": 7,
    "Q8_0": 8,
    "Q2_K": 10,
    "Q3_K": 11,
    "Q4_K": 12,
    "Q5_K": 13,
    "Q6_K": 14,
    "IQ4_NL": 20,
    "IQ4_XS": 23,
    "BF16": 30,
    "TQ1_0": 34,
    "TQ2_0": 35,
    "MXFP4": 39,
    "Q1_0": 41,
    "Q2_0": 42,
}
# The types whose decoders are checked apart: those that are only read, and the lattice types of ggml_lattice.py.
DECODED_TYPE_IDS = {
    "Q8_1": 9,
    "Q8_K": 15,
    "IQ2_XXS": 16,
    "IQ2_XS": 17,
    "IQ3_XXS": 18,
    "IQ1_S": 19,
    "IQ3_S": 21,
    "IQ2_S": 22,
    "IQ1_M": 29,
    "NVFP4": 40,
    "F8_E4M3": 43,
}
TYPE_IDS = ENCODED_TYPE_IDS | DECODED_TYPE_IDS
# These are for activations, so ggml_quantize_chunk does not know them.
ROW_ENCODERS = {"Q8_1": "quantize_row_q8_1_ref", "Q8_K": "quantize_row_q8_K_ref"}
FLOAT_DECODERS = {"F16": "ggml_fp16_to_fp32_row", "BF16": "ggml_bf16_to_fp32_row"}
NEW_TYPES = {"Q2_0", "F8_E4M3"}


@functools.cache
def _load(variable):
    library = ctypes.CDLL(os.environ[variable])
    library.ggml_blck_size.restype = ctypes.c_int64
    library.ggml_type_size.restype = ctypes.c_size_t
    library.ggml_quantize_requires_imatrix.restype = ctypes.c_bool
    return library


def _library(type_name):
    return _load("NEW_GGML_BASE_LIBRARY" if type_name in NEW_TYPES else "GGML_BASE_LIBRARY")


def _address(array):
    return ctypes.c_void_p(array.ctypes.data)


def block_geometry(type_name):
    """The values and the bytes of one block."""
    type_id = TYPE_IDS[type_name]
    return _library(type_name).ggml_blck_size(type_id), _library(type_name).ggml_type_size(type_id)


def needs_importance(type_name):
    return bool(_library(type_name).ggml_quantize_requires_imatrix(TYPE_IDS[type_name]))


def prepare(type_name):
    """Builds a lattice type's tables, which takes seconds."""
    _library(type_name).ggml_quantize_init(TYPE_IDS[type_name])


def encode(type_name, values, importance=None):
    """The bytes of float32 values. Rows are as long as the importances; with none, the values are one row."""
    block_values, block_bytes = block_geometry(type_name)
    encoded = np.zeros(values.size // block_values * block_bytes, np.uint8)
    if type_name in ROW_ENCODERS:
        encoder = getattr(_library(type_name), ROW_ENCODERS[type_name])
        encoder(_address(values), _address(encoded), ctypes.c_int64(values.size))
        return encoded
    columns, weights = (values.size, None) if importance is None else (importance.size, _address(importance))
    extent = (ctypes.c_int64(number) for number in (0, values.size // columns, columns))
    encoder = _library(type_name).ggml_quantize_chunk
    encoder(TYPE_IDS[type_name], _address(values), _address(encoded), *extent, weights)
    return encoded


def as_floats(texts):
    """Each value of a dict, from base64 to float32."""
    return {name: np.frombuffer(base64.b64decode(text), np.float32) for name, text in texts.items()}


def split_importance(data, columns):
    """The values and the importances in raw float32 that end with `columns` importances, which may be none."""
    floats = np.frombuffer(data, np.float32)
    return (floats[:-columns], floats[-columns:]) if columns else (floats, None)


def decode(type_name, encoded):
    """The float32 values of whole blocks."""
    if type_name == "F32":
        return encoded.view(np.float32)
    if type_name == "Q8_1":
        # ggml has no decoder for it. Without its sum, in bytes 2 and 3, a block is one of Q8_0.
        blocks = encoded.reshape(-1, block_geometry(type_name)[1])
        return decode("Q8_0", np.delete(blocks, [2, 3], axis=1).ravel())
    block_values, block_bytes = block_geometry(type_name)
    values = np.empty(encoded.size // block_bytes * block_values, np.float32)
    name = FLOAT_DECODERS.get(type_name, "dequantize_row_" + type_name.lower().replace("_k", "_K"))
    getattr(_library(type_name), name)(_address(encoded), _address(values), ctypes.c_int64(values.size))
    return values
