"""Prints how many million of the raw float32 on stdin libggml encodes a second, in its fastest pass.

Usage: ggml_rate.py TYPE SECONDS
"""

import sys
import time

import ggml_library
import numpy as np

type_name, seconds = sys.argv[1:]
values = np.frombuffer(sys.stdin.buffer.read(), np.float32)
deadline = time.perf_counter() + float(seconds)
fastest = float("inf")
while (start := time.perf_counter()) < deadline:
    ggml_library.encode(type_name, values)
    fastest = min(fastest, time.perf_counter() - start)
print(values.size / fastest / 1e6)
