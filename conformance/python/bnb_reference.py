"""Runs each job with bitsandbytes and transformers on the CPU, and prints their answers."""
import json
import shutil
import sys
from pathlib import Path

import bitsandbytes.functional as bnb
import bitsandbytes.nn.modules
import torch
from huggingface_hub import split_torch_state_dict_into_shards
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig, PreTrainedTokenizerFast

# With AVX-512, layers would be repacked and run in BF16, and ragged ones refused.
bitsandbytes.nn.modules.has_avx512bf16 = lambda: False


def tensors(source, quantized, decoded, book, nested, block=64, storage="uint8"):
    """Quantizes every tensor of a file into a folder, and saves what bitsandbytes decodes them to."""
    parts, values = {}, {}
    for name, weight in load_file(source).items():
        codes, state = bnb.quantize_4bit(
            weight, blocksize=block, compress_statistics=nested, quant_type=book, quant_storage=getattr(torch, storage)
        )
        parts[name] = codes
        parts |= {f"{name}.{key}": part.clone() for key, part in state.as_dict(packed=True).items()}
        # The compiled decoders differ by processor, as in the sign of a zero. One column goes to the one written in torch.
        state.shape = torch.Size([weight.numel(), 1])
        values[name] = bnb.dequantize_4bit(codes, state).reshape(weight.shape).contiguous()
    save_file(parts, Path(quantized, "model.safetensors"))
    config = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=book).to_dict()}
    Path(quantized, "config.json").write_text(json.dumps(config))
    save_file(values, decoded)


def load(folder, **options):
    model, loading = AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", output_loading_info=True, **options)
    assert not loading["missing_keys"] and not loading["unexpected_keys"], (folder, loading)
    return model


def logits(folder, text):
    ids = PreTrainedTokenizerFast.from_pretrained(folder).encode(text)
    with torch.no_grad():
        return {"ids": ids, "logits": load(folder)(torch.tensor([ids])).logits[0, -1].tolist()}


def quantize(source, folder, text, book, nested, skipped=None):
    settings = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=book, bnb_4bit_use_double_quant=nested, llm_int8_skip_modules=skipped
    )
    load(source, quantization_config=settings).save_pretrained(folder)
    for file in Path(source).glob("tokenizer*"):
        shutil.copy(file, folder)
    return logits(folder, text)


def shards(folder, limit):
    """Each tensor's shard, when the model's state dictionary is split."""
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=torch.float32)
    stored = load_file(Path(folder, "model.safetensors"))
    state = {name: tensor for name, tensor in model.state_dict().items() if name in stored}
    assert len(state) == len(stored)
    return split_torch_state_dict_into_shards(state, max_shard_size=limit).tensor_to_filename


def split_experts(fused, split):
    """For each of DBRX's experts, how far three linear layers are from the fused model's output."""
    model, weights = load(fused), load_file(Path(split, "model.safetensors"))
    inputs = torch.randn(5, model.config.d_model, generator=torch.Generator().manual_seed(0))
    errors = []
    for number, block in enumerate(model.transformer.blocks):
        for expert in range(block.ffn.experts.num_experts):
            def linear(matrix, values):
                return torch.nn.functional.linear(values, weights[f"transformer.blocks.{number}.ffn.experts.mlp.{expert}.{matrix}.weight"])

            with torch.no_grad():
                expected = block.ffn.experts(inputs[None], torch.full((5, 1), expert), torch.ones(5, 1))[0]
            actual = linear("w2", torch.nn.functional.silu(linear("w1", inputs)) * linear("v1", inputs))
            errors.append(((actual - expected).norm() / expected.norm()).item())
    return errors


ACTIONS = {action.__name__: action for action in (tensors, logits, quantize, shards, split_experts)}
print(json.dumps([ACTIONS[job.pop("action")](**job) for job in json.loads(sys.argv[1])]))
