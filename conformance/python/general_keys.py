"""Prints the general.* keys that gguf-py gives each folder of a JSON list, for a model of its number of parameters."""
import json
import sys
from pathlib import Path

import gguf


def general_keys(folder, parameters):
    metadata = gguf.Metadata.load(None, Path(folder), None, parameters)
    metadata.size_label = metadata.size_label or gguf.size_label(parameters, parameters, 0, 0)
    writer = gguf.GGUFWriter(None, "llama")
    metadata.set_gguf_meta_model(writer)
    return {key: [each.type.name, each.value] for key, each in writer.kv_data[0].items() if key != "general.architecture"}


print(json.dumps([general_keys(*job) for job in json.loads(Path(sys.argv[1]).read_text())]))
