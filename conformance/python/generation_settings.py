"""Prints, for each folder, the settings with which transformers generates, and its card as huggingface_hub reads it."""
import json
import sys
from pathlib import Path

from huggingface_hub import ModelCard
from transformers import AutoModelForCausalLM


def settings(folder):
    card = Path(folder) / "README.md"
    return {
        "generation": AutoModelForCausalLM.from_pretrained(folder).generation_config.to_diff_dict(),
        "card": ModelCard.load(card).data.to_dict() if card.exists() else None,
    }


print(json.dumps([settings(folder) for folder in sys.argv[1:]]))
