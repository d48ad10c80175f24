"""Loads a model in NF4 with transformers and bitsandbytes on the CPU, and saves it."""
import sys

from transformers import AutoModelForCausalLM, BitsAndBytesConfig

source, destination = sys.argv[1:]
settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
AutoModelForCausalLM.from_pretrained(source, quantization_config=settings, device_map="cpu").save_pretrained(destination)
