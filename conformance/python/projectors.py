"""The models whose projectors libmtmd judges, and what transformers makes of a picture, in libmtmd's order.

Their towers are not as wide as their language models, so that a transposed matrix shows.
"""
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from families import merged
from vlm_families import PUBLISHED

# The sample tokenizer's 300 tokens, and room for those that mark a picture.
ROWS = 320


def varied(name, outer=None, **tower):
    family = PUBLISHED[name]
    text = merged(family.config["text_config"], vocab_size=ROWS)
    vision = merged(family.config["vision_config"], hidden_size=96, intermediate_size=160, **tower)
    return replace(family, config=merged(family.config, outer or {}, text_config=text, vision_config=vision))


GEMMA4_HEADS = dict(num_attention_heads=3, num_key_value_heads=3)
PROJECTORS = {
    "idefics3": varied("idefics3", dict(scale_factor=4), num_attention_heads=3),
    "smolvlm": varied("smolvlm"),
    "qwen3_5": varied("qwen3_5", num_heads=3),
    "qwen3_5_moe": varied("qwen3_5_moe"),
    "qwen3_vl": varied("qwen3_vl", depth=4, deepstack_visual_indexes=[1, 3]),
    "qwen3_vl_moe": varied("qwen3_vl_moe"),
    "qwen2_5_vl": varied("qwen2_5_vl", num_heads=3, fullatt_block_indexes=[2]),
    "gemma3": varied("gemma3"),
    "gemma3_saved": replace(varied("gemma3", dict(mm_tokens_per_image=16)), original_names=False, restore=None),
    "gemma4": varied("gemma4_moe", **GEMMA4_HEADS),
    "gemma4_clipped": replace(
        varied("gemma4_moe", **GEMMA4_HEADS, use_clipped_linears=True, standardize=False),
        restore=PUBLISHED["gemma4_audio"].restore,
    ),
    "gemma4_unbounded": varied("gemma4_moe", num_attention_heads=4, use_clipped_linears=True, pooling_kernel_size=2),
    "mistral3": varied("mistral3", num_attention_heads=3),
    "ministral3": varied("ministral3", dict(multimodal_projector_bias=True), num_attention_heads=3, hidden_act="gelu"),
}
PROJECTOR_FAMILIES = {f"projector_{name}": family for name, family in PROJECTORS.items()}


def joined(parts):
    return torch.cat(list(parts)) if isinstance(parts, (list, tuple)) else parts


def tiled(model, image, _):
    return joined(model.get_image_features(image[None, None], return_dict=True).pooler_output)


def whole(model, image, _):
    return joined(model.get_image_features(image[None], return_dict=True).pooler_output)


def framed(model, image, _):
    """The features of the inner layers follow the last layer's in each row."""
    patch = model.config.vision_config.patch_size
    grid = image.shape[1] // patch
    frames = torch.stack([image, image], 1).reshape(3, 2, grid // 2, 2, patch, grid // 2, 2, patch)
    patches = frames.permute(2, 5, 3, 6, 0, 1, 4, 7).reshape(grid * grid, -1)
    output = model.get_image_features(patches, torch.tensor([[1, grid, grid]]), return_dict=True)
    inner = [joined(layer) for layer in getattr(output, "deepstack_features", None) or []]
    return torch.cat([joined(output.pooler_output), *inner], -1)


def placed(model, image, _):
    patch = model.config.vision_config.patch_size
    grid = image.shape[1] // patch
    patches = image.reshape(3, grid, patch, grid, patch).permute(1, 3, 2, 4, 0).reshape(1, grid * grid, -1)
    places = torch.tensor([[[index % grid, index // grid] for index in range(grid * grid)]])
    return joined(model.get_image_features(patches, places, return_dict=True).pooler_output)


def in_lines(model, image, folder):
    """Each line of patches but the last ends with the embedding of a token."""
    side = image.shape[1]
    grid = side // (model.config.vision_config.patch_size * model.config.spatial_merge_size)
    output = model.get_image_features(image[None], image_sizes=torch.tensor([[side, side]]), return_dict=True)
    token = Tokenizer.from_file(f"{folder}/tokenizer.json").token_to_id("[IMG_BREAK]")
    ends = model.get_input_embeddings().weight[token].expand(grid, 1, -1)
    return torch.cat([joined(output.pooler_output).reshape(grid, grid, -1), ends], 1).flatten(0, 1)[:-1]


ENCODINGS = dict(idefics3=tiled, smolvlm=tiled, gemma3=whole, gemma4=placed, mistral3=in_lines)


@torch.no_grad()
def image_features(folder, picture, side):
    """For a file of RGB bytes, normalized as the folder's preprocessor_config.json says."""
    config = json.loads(Path(folder, "config.json").read_text())
    model_class = getattr(transformers, config["architectures"][0])
    model, loading = model_class.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"], loading
    processor = json.loads(Path(folder, "preprocessor_config.json").read_text())
    mean, std = (torch.tensor(processor[key]) for key in ("image_mean", "image_std"))
    pixels = torch.tensor(np.fromfile(picture, np.uint8).reshape(side, side, 3)) / 255
    image = ((pixels - mean) / std).permute(2, 0, 1)
    return ENCODINGS.get(config["model_type"], framed)(model.eval().model, image, folder).flatten().tolist()
