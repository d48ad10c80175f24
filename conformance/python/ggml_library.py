"""llama.cpp's encoders and decoders, called in the libggml-base that GGML_BASE_LIBRARY names."""

import ctypes
import os

import numpy as np

TYPE_IDS = {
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
    "BF16": 30,
}
FLOAT_DECODERS = {"F16": "ggml_fp16_to_fp32_row", "BF16": "ggml_bf16_to_fp32_row"}

_library = ctypes.CDLL(os.environ["GGML_BASE_LIBRARY"])
_library.ggml_blck_size.restype = ctypes.c_int64
_library.ggml_type_size.restype = ctypes.c_size_t


def _address(array):
    return ctypes.c_void_p(array.ctypes.data)


def block_geometry(type_name):
    """The values and the bytes of one block."""
    type_id = TYPE_IDS[type_name]
    return _library.ggml_blck_size(type_id), _library.ggml_type_size(type_id)


def encode(type_name, values):
    """The bytes of float32 values, taken as one row, with no importance matrix."""
    block_values, block_bytes = block_geometry(type_name)
    encoded = np.empty(values.size // block_values * block_bytes, np.uint8)
    start, rows, columns = (ctypes.c_int64(number) for number in (0, 1, values.size))
    _library.ggml_quantize_chunk(TYPE_IDS[type_name], _address(values), _address(encoded), start, rows, columns, None)
    return encoded


def decode(type_name, encoded):
    """The float32 values of whole blocks."""
    if type_name == "F32":
        return encoded.view(np.float32)
    block_values, block_bytes = block_geometry(type_name)
    values = np.empty(encoded.size // block_bytes * block_values, np.float32)
    name = FLOAT_DECODERS.get(type_name, f"dequantize_row_q{type_name[1:]}")
    getattr(_library, name)(_address(encoded), _address(values), ctypes.c_int64(values.size))
    return values
