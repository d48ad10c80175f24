"""Prints the name and shape of each tensor of the model that a config describes."""

import json
import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**json.loads(sys.argv[1])))
print(json.dumps([[name, list(tensor.shape)] for name, tensor in model.state_dict().items()]))
