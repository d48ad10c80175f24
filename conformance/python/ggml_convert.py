"""Encodes raw float32 with libggml, or decodes to it, from stdin to stdout.

Usage: ggml_convert.py (encode | decode) TYPE
"""

import sys

import ggml_library
import numpy as np

direction, type_name = sys.argv[1:]
convert, dtype = {"encode": (ggml_library.encode, np.float32), "decode": (ggml_library.decode, np.uint8)}[direction]
sys.stdout.buffer.write(convert(type_name, np.frombuffer(sys.stdin.buffer.read(), dtype)).tobytes())
