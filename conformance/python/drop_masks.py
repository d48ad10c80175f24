"""Copies a GPT-2 folder without its attention masks, on which llama.cpp's converter stops."""
import shutil
import sys

from safetensors.torch import load_file, save_file

source, target = sys.argv[1:]
shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.safetensors"))
tensors = load_file(f"{source}/model.safetensors")
save_file({name: tensor for name, tensor in tensors.items() if not name.endswith(".attn.bias")}, f"{target}/model.safetensors")
