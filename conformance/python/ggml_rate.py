"""Prints how many million of the raw float32 on stdin libggml encodes a second, in its fastest pass.

Usage: ggml_rate.py TYPE SECONDS IMPORTANCES

The last IMPORTANCES floats, which may be 0, are the importances of the columns.
"""

import sys
import time

import ggml_library

type_name, seconds, columns = sys.argv[1:]
values, importance = ggml_library.split_importance(sys.stdin.buffer.read(), int(columns))
# The first call builds the lattice tables.
ggml_library.encode(type_name, values, importance)
deadline = time.perf_counter() + float(seconds)
fastest = float("inf")
while (start := time.perf_counter()) < deadline:
    ggml_library.encode(type_name, values, importance)
    fastest = min(fastest, time.perf_counter() - start)
print(values.size / fastest / 1e6)
