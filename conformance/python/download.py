"""Prints the folder of each Hub model, given as name@commit, in the cache."""
import json
import sys

from huggingface_hub import snapshot_download

cache, *models = sys.argv[1:]
folders = []
for model in models:
    name, commit = model.split("@")
    # Of the subfolders, only sentence-transformers' modules are wanted, whose names begin with a number.
    wanted = ["*.json", "*.txt", "*.jinja", "*.safetensors", "README.md"]
    folders.append(snapshot_download(name, revision=commit, cache_dir=cache, allow_patterns=wanted, ignore_patterns=["[!0-9]*/*"]))
print(json.dumps(folders))
