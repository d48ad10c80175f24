"""Encodes raw float32 with libggml, or decodes to it, from stdin to stdout.

Usage: ggml_convert.py (encode | decode) TYPE [COLUMNS]

With COLUMNS, the input to encode is rows of that length, and the last of them holds the importances.
"""

import sys

import ggml_library
import numpy as np

direction, type_name, *columns = sys.argv[1:]
data = sys.stdin.buffer.read()
if direction == "encode":
    result = ggml_library.encode(type_name, *ggml_library.split_importance(data, int(columns[0]) if columns else 0))
else:
    result = ggml_library.decode(type_name, np.frombuffer(data, np.uint8))
sys.stdout.buffer.write(result.tobytes())
