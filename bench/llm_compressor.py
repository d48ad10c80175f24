"""llm-compressor's model-free quantizer, on the CPU: SOURCE DESTINATION SCHEME."""
import sys

from llmcompressor import model_free_ptq

source, destination, scheme = sys.argv[1:]
model_free_ptq(source, destination, scheme=scheme, ignore=["lm_head", "model.embed_tokens"], device="cpu")
