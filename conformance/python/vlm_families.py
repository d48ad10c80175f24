"""The multimodal models that mlx-vlm judges. Their image tokens lie within the sample vocabulary.

Each has the names under which it is published, and again as `NAME_saved` those that transformers 5 holds it under.
"""
from dataclasses import replace

from families import FAMILIES, WIDE, merged, rope

IMAGE, IMAGE_START, AUDIO = 298, 297, 296
QWEN = dict(image_token_id=IMAGE, vision_start_token_id=IMAGE_START)
AUDIO_TOWER = dict(
    hidden_size=64, num_hidden_layers=1, num_attention_heads=2, subsampling_conv_channels=[128, 32], output_proj_dims=64,
)


def changed(name, model=None, **changes):
    family = FAMILIES[name]
    return replace(family, model=model or family.model, config=merged(family.config, changes))


def section(name, key, **changes):
    return merged(FAMILIES[name].config[key], changes)


def with_ranges(state):
    """Training gives each clipped layer its bounds, which start out infinite."""
    return {name: tensor.clamp(-2, 2) if name.endswith(("_min", "_max")) else tensor for name, tensor in state.items()}


PUBLISHED = {
    "idefics3": changed("idefics3", image_token_id=IMAGE),
    "smolvlm": changed(
        "idefics3", "SmolVLMForConditionalGeneration", image_token_id=IMAGE,
        text_config=section("idefics3", "text_config", rope_parameters=rope(theta=130000.0)),
    ),
    "qwen3_5": changed(
        "qwen3_5", **QWEN, tie_word_embeddings=True,
        text_config=section("qwen3_5", "text_config", tie_word_embeddings=True),
    ),
    "qwen3_5_moe": changed(
        "qwen3_5", "Qwen3_5MoeForConditionalGeneration", **QWEN, text_config=FAMILIES["qwen3_5_moe_text"].config,
    ),
    "qwen3_vl": changed("qwen3_vl", **QWEN),
    "qwen3_vl_moe": changed(
        "qwen3_vl_moe", **QWEN, text_config=section("qwen3_vl_moe", "text_config", tie_word_embeddings=False),
    ),
    "qwen2_5_vl": changed("qwen2_5_vl", **QWEN),
    "gemma3": changed(
        "gemma3", image_token_index=IMAGE,
        text_config=section(
            "gemma3", "text_config",
            rope_parameters=dict(full_attention=rope("linear", 1000000.0, factor=8.0), sliding_attention=rope()),
        ),
    ),
    "gemma4_moe": changed("gemma4", image_token_id=IMAGE, text_config=FAMILIES["gemma4_moe"].config),
    "gemma4_audio": replace(
        changed(
            "gemma4", image_token_id=IMAGE, audio_token_id=AUDIO, text_config=FAMILIES["gemma4_e"].config,
            vision_config=section("gemma4", "vision_config", use_clipped_linears=True, standardize=False),
            audio_config=AUDIO_TOWER,
        ),
        restore=with_ranges, published=dict(pad_token_id=0),
    ),
    "ministral3": changed("mistral3", image_token_index=IMAGE),
    "mistral3": changed(
        "mistral3", image_token_index=IMAGE,
        text_config=merged(WIDE, model_type="mistral", sliding_window=None, rope_parameters=rope(theta=50000.0)),
    ),
}


def saved(family):
    return replace(family, original_names=False, restore=with_ranges)


VLM_FAMILIES = {
    **{f"vlm_{name}": family for name, family in PUBLISHED.items()},
    **{f"vlm_{name}_saved": saved(family) for name, family in PUBLISHED.items()},
}
