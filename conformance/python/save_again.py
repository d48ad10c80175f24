"""Loads each folder's configs and tokenizer with transformers, and saves them over a copy's."""
import sys
from pathlib import Path

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

for source, copy in zip(sys.argv[1::2], sys.argv[2::2]):
    config = AutoConfig.from_pretrained(source)
    config.save_pretrained(copy)
    AutoTokenizer.from_pretrained(source).save_pretrained(copy)
    has_own = (Path(source) / "generation_config.json").exists()
    generation = GenerationConfig.from_pretrained(source) if has_own else GenerationConfig.from_model_config(config)
    generation.save_pretrained(copy)
