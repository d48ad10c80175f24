"""Encodes inputs in the lattice types with libggml, all in one process, since each type's tables take seconds to build.

Reads JSON with `types`, and `values` and `importances` by name, as float32 in base64. Prints the blocks in base64, by
type, importance and values. The importance "none" is added where the type allows it.

libggml aborts where a search finds no point of the lattice, as when its errors overflow. So each input is encoded in a
child process, and one that aborts gives null.
"""

import base64
import json
import os
import resource
import signal
import sys

import ggml_library
import numpy as np


def encode_in_child(type_name, values, importance):
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        # libggml prints to both streams before it aborts.
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(ggml_library.encode(type_name, values, importance).tobytes())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        blocks = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status not in (0, -signal.SIGABRT):
        raise RuntimeError(f"Encoding {type_name} ended with status {status}")
    return base64.b64encode(blocks).decode() if status == 0 else None


def encode_all(type_name, samples, importances):
    ggml_library.prepare(type_name)
    kinds = importances if ggml_library.needs_importance(type_name) else {"none": None, **importances}
    return {
        kind: {name: encode_in_child(type_name, values, importance) for name, values in samples.items()}
        for kind, importance in kinds.items()
    }


def main():
    os.environ["GGML_NO_BACKTRACE"] = "1"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    job = json.load(sys.stdin)
    samples, importances = ggml_library.as_floats(job["values"]), ggml_library.as_floats(job["importances"])
    print(json.dumps({name: encode_all(name, samples, importances) for name in job["types"]}))


if __name__ == "__main__":
    main()
