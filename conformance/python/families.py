"""The settings of a small model of each family, as transformers takes them.

Sliding windows are shorter than the prompt, and multipliers are not 1, so that a lost one shows.
"""
import re
from dataclasses import dataclass, field, replace

import torch


@dataclass
class Family:
    model: str  # transformers' class
    config: dict
    published: dict = field(default_factory=dict)  # keys of published configs that transformers does not write
    unpublished: tuple = ()  # keys that transformers writes and published configs lack
    # Set where the converter goes wrong by reading the config through transformers 5.17. It is then given a copy of
    # config.json with these changes and an unknown model_type, which it reads as it is.
    raw_config: dict | None = None
    no_mtp: bool = False  # the converter needs --no-mtp, as the model has no such layers
    restore: object = None  # turns the saved tensors into those of published models, where the two differ
    original_names: bool = True  # save_pretrained's save_original_format


def rope(kind="default", theta=10000.0, **more):
    return dict(rope_type=kind, rope_theta=theta, **more)


def merged(*parts, **changes):
    return {key: value for part in (*parts, changes) for key, value in part.items()}


def dense_first_layer(state):
    return {name.replace("layers.0.block_sparse_moe.", "layers.0.mlp."): tensor for name, tensor in state.items()}


def numbered_layers(state):
    return {name.replace("model.blocks.", "model.layers."): tensor for name, tensor in state.items()}


def nested_tower(state):
    return {name if "vision_model" in name else name.replace("vision_tower.", "vision_tower.vision_model."): tensor for name, tensor in state.items()}


def transposed_experts(state):
    return {name: tensor.transpose(1, 2).contiguous() if ".experts." in name else tensor for name, tensor in state.items()}


SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
WIDTH = 64
BASE = dict(
    hidden_size=WIDTH, intermediate_size=96, num_hidden_layers=4, num_attention_heads=4, num_key_value_heads=2,
    max_position_embeddings=4096,
)
WIDE = merged(BASE, head_dim=32)
WINDOW = dict(sliding_window=6, layer_types=[SLIDING, SLIDING, SLIDING, FULL])
ALTERNATE = dict(sliding_window=6, layer_types=[SLIDING, FULL, SLIDING, FULL])
QWEN_MOE = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32, norm_topk_prob=True)
ROUTED = dict(
    n_routed_experts=8, n_shared_experts=1, num_experts_per_tok=2, moe_intermediate_size=32, n_group=1, topk_group=1,
    routed_scaling_factor=1.7, norm_topk_prob=True,
)
MLA = merged(
    BASE, num_key_value_heads=4, q_lora_rank=48, kv_lora_rank=32, qk_rope_head_dim=16, qk_nope_head_dim=32,
    v_head_dim=24,
)
ONE_DENSE = dict(mlp_layer_types=["dense", "sparse", "sparse", "sparse"])
NO_MTP = dict(num_nextn_predict_layers=0)
SIGMOID = dict(scoring_func="sigmoid", topk_method="noaux_tc")
DELTA = dict(linear_key_head_dim=32, linear_value_head_dim=32, linear_num_key_heads=2, linear_num_value_heads=6)
MROPE = rope(theta=1000000.0, partial_rotary_factor=0.5, mrope_section=[3, 3, 2], mrope_interleaved=True)
MAMBA2 = dict(mamba_n_heads=8, mamba_d_head=16, mamba_n_groups=1, mamba_d_state=16, mamba_chunk_size=16)
GRANITE = dict(embedding_multiplier=3.0, logits_scaling=2.0, residual_multiplier=0.6, attention_multiplier=0.2)
NEMOTRON = dict(
    hidden_size=WIDTH, intermediate_size=96, num_attention_heads=4, num_key_value_heads=2, head_dim=32,
    max_position_embeddings=4096, mamba_num_heads=8, mamba_head_dim=16, ssm_state_size=16, n_groups=2, chunk_size=16,
    use_mamba_kernels=False,
)
INDEXER = dict(index_n_heads=4, index_head_dim=128, index_topk=64)
YARN = dict(factor=4.0, original_max_position_embeddings=1024, beta_fast=32.0, beta_slow=1.0)
MINISTRAL3 = merged(
    WIDE, rope_parameters=rope("yarn", 1000000.0, **YARN, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1),
)
GEMMA3 = merged(WIDE, num_hidden_layers=6, sliding_window=6, query_pre_attn_scalar=32)
GEMMA4 = merged(WIDE, ALTERNATE, global_head_dim=64, final_logit_softcapping=30.0, hidden_size_per_layer_input=0)
QWEN_VIT = dict(
    depth=3, hidden_size=64, intermediate_size=96, num_heads=2, out_hidden_size=WIDTH, num_position_embeddings=144,
)
SIGLIP = dict(
    hidden_size=64, intermediate_size=96, num_hidden_layers=3, num_attention_heads=2, patch_size=16, image_size=128,
)

FAMILIES = {
    # Dense decoders
    "llama": Family("LlamaForCausalLM", BASE),
    "qwen2": Family("Qwen2ForCausalLM", merged(BASE, tie_word_embeddings=True)),
    "qwen3": Family("Qwen3ForCausalLM", WIDE),
    "phi3": Family("Phi3ForCausalLM", BASE),
    "gemma2": Family("Gemma2ForCausalLM", merged(WIDE, sliding_window=6, query_pre_attn_scalar=32)),
    "gemma3_text": Family("Gemma3ForCausalLM", GEMMA3),
    "gemma4_text": Family("Gemma4ForCausalLM", merged(GEMMA4, attention_k_eq_v=True, num_global_key_value_heads=1)),
    "gemma4_e": Family(
        "Gemma4ForCausalLM",
        merged(
            GEMMA4, hidden_size_per_layer_input=32, vocab_size_per_layer_input=0, num_kv_shared_layers=2,
            use_double_wide_mlp=True,
        ),
    ),
    "ministral3": Family("Ministral3ForCausalLM", MINISTRAL3),
    "granite": Family("GraniteForCausalLM", merged(BASE, GRANITE)),
    "smollm3": Family("SmolLM3ForCausalLM", BASE),
    "olmo2": Family("Olmo2ForCausalLM", BASE),
    "olmo3": Family("Olmo3ForCausalLM", merged(BASE, WINDOW)),
    "glm4": Family("Glm4ForCausalLM", WIDE),
    "cohere2": Family("Cohere2ForCausalLM", merged(BASE, WINDOW), published=dict(rotary_pct=1.0)),
    "exaone4": Family("Exaone4ForCausalLM", merged(BASE, sliding_window=None, layer_types=[FULL] * 4)),
    "seed_oss": Family("SeedOssForCausalLM", WIDE),
    "apertus": Family("ApertusForCausalLM", merged(BASE, rope_parameters=rope())),
    "hunyuan_v1_dense": Family("HunYuanDenseV1ForCausalLM", WIDE, published=dict(eod_token_id=299)),
    "ernie4_5": Family("Ernie4_5ForCausalLM", WIDE),
    "starcoder2": Family("Starcoder2ForCausalLM", BASE),
    # Experts
    "mixtral": Family("MixtralForCausalLM", merged(BASE, num_local_experts=4)),
    "qwen2_moe": Family(
        "Qwen2MoeForCausalLM", merged(BASE, QWEN_MOE, norm_topk_prob=False, shared_expert_intermediate_size=48),
    ),
    "qwen3_moe": Family("Qwen3MoeForCausalLM", merged(WIDE, QWEN_MOE)),
    "gemma4_moe": Family(
        "Gemma4ForCausalLM",
        merged(
            GEMMA4, attention_k_eq_v=True, num_global_key_value_heads=1, enable_moe_block=True, num_experts=4,
            top_k_experts=2, moe_intermediate_size=32,
        ),
    ),
    "gpt_oss": Family(
        "GptOssForCausalLM",
        merged(
            WIDE, ALTERNATE, num_local_experts=4, num_experts_per_tok=2,
            rope_parameters=rope("yarn", 150000.0, **YARN, truncate=False),
        ),
    ),
    "gpt_oss_truncated": Family(
        "GptOssForCausalLM",
        merged(
            WIDE, ALTERNATE, num_local_experts=4, num_experts_per_tok=2,
            rope_parameters=rope("yarn", 150000.0, **YARN, truncate=True),
        ),
    ),
    "glm4_moe": Family("Glm4MoeForCausalLM", merged(WIDE, ROUTED, NO_MTP, use_qk_norm=True, attention_bias=True)),
    "minimax_m2": Family(
        "MiniMaxM2ForCausalLM",
        merged(
            WIDE, num_local_experts=4, num_experts_per_tok=2,
            rope_parameters=rope(theta=5000000.0, partial_rotary_factor=0.5),
        ),
        published=dict(rotary_dim=16, scoring_func="sigmoid"),
    ),
    "llama4_text": Family(
        "Llama4ForCausalLM",
        merged(WIDE, intermediate_size=32, intermediate_size_mlp=96, num_local_experts=4, interleave_moe_layer_step=2),
    ),
    "granitemoe": Family("GraniteMoeForCausalLM", merged(BASE, GRANITE, num_local_experts=4)),
    "olmoe": Family("OlmoeForCausalLM", merged(BASE, num_key_value_heads=4, num_experts=4, num_experts_per_tok=2)),
    "ernie4_5_moe": Family(
        "Ernie4_5_MoeForCausalLM",
        merged(BASE, intermediate_size=128, moe_intermediate_size=32, moe_k=2, moe_num_experts=4),
    ),
    "hy_v3": Family(
        "HYV3ForCausalLM", merged(WIDE, ONE_DENSE, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32),
        published=dict(first_k_dense_replace=1),
    ),
    "laguna": Family(
        "LagunaForCausalLM",
        merged(
            WIDE, ONE_DENSE, sliding_window=6, layer_types=[FULL, SLIDING, SLIDING, SLIDING],
            num_attention_heads_per_layer=[4, 6, 6, 6], num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32,
            shared_expert_intermediate_size=32, moe_routed_scaling_factor=2.5,
        ),
    ),
    "afmoe": Family(
        "AfmoeForCausalLM",
        merged(
            WIDE, WINDOW, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32, num_shared_experts=1,
            route_scale=2.0, mup_enabled=True,
        ),
        published=dict(route_norm=True, score_func="sigmoid"),
    ),
    "cohere2_moe": Family(
        "Cohere2MoeForCausalLM",
        merged(
            WIDE, ONE_DENSE, sliding_window=6, layer_types=[FULL, SLIDING, SLIDING, SLIDING], intermediate_size=32,
            prefix_dense_intermediate_size=96, num_experts=4, expert_selection_fn="sigmoid", norm_topk_prob=False,
            rms_norm_eps=1e-06,
        ),
    ),
    "mellum": Family("MellumForCausalLM", merged(WIDE, WINDOW, QWEN_MOE)),
    # Latent attention
    "deepseek_v2": Family("DeepseekV2ForCausalLM", merged(MLA, ROUTED, first_k_dense_replace=1, norm_topk_prob=False)),
    "deepseek_v3": Family(
        "DeepseekV3ForCausalLM",
        merged(
            MLA, ROUTED, NO_MTP, first_k_dense_replace=1, n_group=2,
            rope_parameters=rope("yarn", **YARN, mscale=1.0, mscale_all_dim=1.0),
        ),
        published=SIGMOID,
    ),
    "deepseek_v32": Family(
        "DeepseekV32ForCausalLM", merged(MLA, ROUTED, INDEXER, first_k_dense_replace=1),
        published=merged(SIGMOID, NO_MTP),
    ),
    "glm4_moe_lite": Family(
        "Glm4MoeLiteForCausalLM", merged(MLA, ROUTED), published=merged(SIGMOID, first_k_dense_replace=1),
    ),
    "glm_moe_dsa": Family(
        "GlmMoeDsaForCausalLM", merged(MLA, ROUTED, INDEXER, first_k_dense_replace=1),
        published=merged(SIGMOID, NO_MTP),
    ),
    "minicpm3": Family(
        "MiniCPM3ForCausalLM", merged(MLA, v_head_dim=16, scale_emb=12, scale_depth=1.4, dim_model_base=256),
    ),
    # Linear attention, Mamba and short convolutions
    "qwen3_next": Family(
        "Qwen3NextForCausalLM", merged(WIDE, QWEN_MOE, DELTA, shared_expert_intermediate_size=32), no_mtp=True,
    ),
    "qwen3_5_text": Family("Qwen3_5ForCausalLM", merged(WIDE, DELTA, rope_parameters=MROPE), no_mtp=True),
    "qwen3_5_moe_text": Family(
        "Qwen3_5MoeForCausalLM",
        merged(WIDE, QWEN_MOE, DELTA, shared_expert_intermediate_size=32, rope_parameters=MROPE), no_mtp=True,
    ),
    "qwen4_exp_text": Family(
        "Qwen4ExpForCausalLM",
        merged(
            WIDE, QWEN_MOE, DELTA, shared_expert_intermediate_size=32, rope_parameters=MROPE, hc_lowrank=16,
            ple_layer_ids=[2], ple_embed_dim=64, heads_per_ngram=2, ngram_vocab_size_base=500, split_ngram_parts=2,
            indexer_n_heads=2, indexer_kv_heads=1, indexer_head_dim=32, indexer_budget=64, indexer_compress_ratio=4,
            output_gate_type="sigmoid",
        ),
        no_mtp=True,
    ),
    "kimi_linear": Family(
        "KimiLinearForCausalLM",
        merged(
            MLA, ONE_DENSE, q_lora_rank=None, layer_types=[LINEAR, LINEAR, LINEAR, FULL], linear_head_dim=32,
            linear_num_heads=4, num_experts=4, num_experts_per_token=2, moe_intermediate_size=32,
        ),
        published=dict(
            linear_attn_config=dict(
                full_attn_layers=[4], kda_layers=[1, 2, 3], head_dim=32, num_heads=4, short_conv_kernel_size=4,
            ),
            first_k_dense_replace=1, num_shared_experts=1, moe_router_activation_func="sigmoid",
        ),
        restore=dense_first_layer,
    ),
    "lfm2": Family(
        "Lfm2ForCausalLM", merged(BASE, layer_types=["conv", "conv", FULL, "conv"], block_multiple_of=32),
        published=dict(block_ff_dim=96),
    ),
    "lfm2_moe": Family(
        "Lfm2MoeForCausalLM", merged(BASE, QWEN_MOE, layer_types=["conv", "conv", FULL, "conv"], num_dense_layers=1),
    ),
    "nemotron_h": Family(
        "NemotronHForCausalLM", merged(NEMOTRON, hybrid_override_pattern="M-*-M-"), raw_config={},
        published=dict(hybrid_override_pattern="M-*-M-", num_hidden_layers=6),
        unpublished=("layers_block_type", "num_experts_per_tok", "n_routed_experts", "n_group", "topk_group"),
    ),
    "nemotron_h_moe": Family(
        "NemotronHForCausalLM",
        merged(NEMOTRON, ROUTED, hybrid_override_pattern="ME*EME", moe_shared_expert_intermediate_size=48),
    ),
    "granitemoehybrid": Family(
        "GraniteMoeHybridForCausalLM",
        merged(
            BASE, GRANITE, MAMBA2, layer_types=["mamba", "mamba", "attention", "mamba"], num_local_experts=4,
            shared_intermediate_size=48, position_embedding_type="nope",
        ),
        raw_config=dict(layer_types=None, attn_layer_indices=[2]),
        published=dict(layer_types=["mamba", "mamba", "attention", "mamba"]),
    ),
    "falcon_h1": Family(
        "FalconH1ForCausalLM",
        merged(
            WIDE, MAMBA2, mamba_d_ssm=128, mamba_rms_norm=True, mamba_norm_before_gate=False, embedding_multiplier=3.0,
            lm_head_multiplier=0.5, key_multiplier=0.7, attention_in_multiplier=0.9, attention_out_multiplier=0.8,
            ssm_in_multiplier=1.2, ssm_out_multiplier=0.6, mlp_multipliers=[0.9, 0.7],
            ssm_multipliers=[0.5, 0.6, 0.7, 0.8, 0.9],
        ),
    ),
    "mamba2": Family(
        "Mamba2ForCausalLM",
        dict(
            hidden_size=WIDTH, num_hidden_layers=3, num_heads=8, head_dim=16, state_size=16, n_groups=1, chunk_size=16,
        ),
    ),
    "jamba": Family(
        "JambaForCausalLM",
        merged(BASE, num_experts=4, attn_layer_period=4, attn_layer_offset=2, use_mamba_kernels=False),
    ),
    "jamba_dense": Family(
        "JambaForCausalLM",
        merged(
            BASE, num_experts=1, num_experts_per_tok=1, attn_layer_period=4, attn_layer_offset=2,
            use_mamba_kernels=False,
        ),
    ),
    # The language models of multimodal ones
    "qwen3_5": Family(
        "Qwen3_5ForConditionalGeneration",
        dict(text_config=merged(WIDE, DELTA, rope_parameters=MROPE), vision_config=QWEN_VIT), original_names=False,
        no_mtp=True,
    ),
    "qwen3_vl": Family(
        "Qwen3VLForConditionalGeneration",
        dict(
            text_config=merged(
                WIDE, rope_parameters=rope(theta=5000000.0, mrope_section=[6, 5, 5], mrope_interleaved=True),
            ),
            vision_config=merged(QWEN_VIT, deepstack_visual_indexes=[0, 1]),
        ),
    ),
    "qwen3_vl_moe": Family(
        "Qwen3VLMoeForConditionalGeneration",
        dict(
            vision_config=merged(QWEN_VIT, deepstack_visual_indexes=[0, 1]),
            text_config=merged(
                WIDE, QWEN_MOE, moe_intermediate_size=48,
                rope_parameters=rope(theta=5000000.0, mrope_section=[6, 5, 5], mrope_interleaved=True),
            ),
        ),
        restore=transposed_experts,
    ),
    "glm5_next": Family(
        "Glm5NextForConditionalGeneration",
        dict(
            vision_config=dict(
                depth=2, hidden_size=64, intermediate_size=96, num_heads=2, out_hidden_size=WIDTH,
                projection_intermediate_size=96,
            ),
            text_config=merged(
                MLA, ROUTED, ONE_DENSE, INDEXER, qk_rope_head_dim=0, index_kpool=4,
                layer_types=[LINEAR, LINEAR, LINEAR, "deepseek_sparse_attention"], linear_head_dim=32,
                linear_num_heads=4,
            ),
        ),
        published=merged(
            SIGMOID, first_k_dense_replace=1, mla_use_nope=True,
            linear_attn_config=dict(num_heads=4, head_dim=32, short_conv_kernel_size=4, gate_lower_bound=-5.0),
        ),
    ),
    "qwen2_5_vl": Family(
        "Qwen2_5_VLForConditionalGeneration",
        dict(
            text_config=merged(BASE, rope_parameters=rope(theta=1000000.0, mrope_section=[2, 3, 3])),
            tie_word_embeddings=True,
            vision_config=dict(
                depth=4, hidden_size=64, intermediate_size=96, num_heads=2, out_hidden_size=WIDTH,
                fullatt_block_indexes=[1, 3],
            ),
        ),
    ),
    "gemma3": Family(
        "Gemma3ForConditionalGeneration",
        dict(text_config=GEMMA3, vision_config=merged(SIGLIP, vision_use_head=False), mm_tokens_per_image=4),
        restore=nested_tower,
    ),
    "gemma4": Family(
        "Gemma4ForConditionalGeneration",
        dict(
            text_config=merged(GEMMA4, attention_k_eq_v=True, num_global_key_value_heads=1), audio_config=None,
            vision_config=dict(
                hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=2,
                head_dim=32, position_embedding_size=256, standardize=True,
            ),
        ),
    ),
    "mistral3": Family(
        "Mistral3ForConditionalGeneration",
        dict(
            text_config=merged(MINISTRAL3, model_type="ministral3"),
            vision_config=merged(
                SIGLIP, model_type="pixtral", hidden_act="silu", patch_size=14, image_size=280, head_dim=32,
            ),
            tie_word_embeddings=False,
        ),
    ),
    "mistral4": Family(
        "Mistral3ForConditionalGeneration",
        dict(
            tie_word_embeddings=False,
            vision_config=merged(
                SIGLIP, model_type="pixtral", hidden_act="silu", patch_size=14, image_size=280, head_dim=32,
            ),
            text_config=merged(
                MLA, ROUTED, model_type="mistral4", routed_scaling_factor=1.0,
                rope_parameters=rope("yarn", **YARN, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1),
            ),
        ),
    ),
    "idefics3": Family(
        "Idefics3ForConditionalGeneration",
        dict(text_config=merged(BASE, model_type="llama"), vision_config=SIGLIP, scale_factor=2, pad_token_id=299),
        published=dict(architectures=["LlamaForCausalLM"]),
    ),
    "glm4v": Family(
        "Glm4vForConditionalGeneration",
        dict(
            text_config=merged(BASE, rope_parameters=rope(partial_rotary_factor=0.5, mrope_section=[2, 1, 1])),
            vision_config=dict(depth=1, hidden_size=64, intermediate_size=96, num_heads=2, out_hidden_size=WIDTH),
        ),
    ),
    "gemma4_unified": Family(
        "Gemma4UnifiedForCausalLM", merged(GEMMA4, attention_k_eq_v=True, num_global_key_value_heads=1),
        raw_config=dict(architectures=["Gemma4ForCausalLM"]),
    ),
    "lfm2_vl": Family(
        "Lfm2VlForConditionalGeneration",
        dict(
            text_config=merged(BASE, layer_types=["conv", "conv", FULL, "conv"], block_multiple_of=32),
            vision_config=SIGLIP, projector_hidden_size=64,
        ),
        published=dict(block_ff_dim=96, architectures=["Lfm2ForCausalLM"]),
    ),
    "qwen2_vl": Family(
        "Qwen2VLForConditionalGeneration",
        dict(
            text_config=merged(BASE, rope_parameters=rope(theta=1000000.0, mrope_section=[2, 3, 3])),
            vision_config=dict(depth=1, embed_dim=64, hidden_size=WIDTH, num_heads=2),
        ),
    ),
    "kimi_k25": Family(
        "Kimi_K25ForConditionalGeneration",
        dict(
            text_config=merged(MLA, ROUTED, NO_MTP, first_k_dense_replace=1), projection_hidden_size=64,
            tie_word_embeddings=False,
            vision_config=dict(hidden_size=64, intermediate_size=96, num_hidden_layers=1, num_attention_heads=2),
        ),
        published=merged(SIGMOID, architectures=["DeepseekV3ForCausalLM"]), restore=numbered_layers,
    ),
    "muse_glimmer": Family(
        "MuseGlimmerForConditionalGeneration",
        dict(
            text_config=merged(WIDE, WINDOW), out_hidden_size=256, projector_hidden_size=96,
            vision_config=dict(hidden_size=64, intermediate_size=96, num_hidden_layers=4, num_attention_heads=2),
        ),
    ),
}


def widened(name, **changes):
    family = FAMILIES[name]
    return replace(family, config=merged(family.config, hidden_size=256, intermediate_size=256, **changes))


# One family of each kind, with rows that hold whole K-quant blocks.
WIDE_FAMILIES = {
    "wide_deepseek_v3": widened(
        "deepseek_v3", q_lora_rank=256, kv_lora_rank=256, qk_nope_head_dim=64, v_head_dim=64, moe_intermediate_size=256
    ),
    "wide_nemotron_h_moe": widened(
        "nemotron_h_moe", head_dim=64, mamba_head_dim=64, moe_intermediate_size=256, moe_shared_expert_intermediate_size=256
    ),
    "wide_gpt_oss": widened("gpt_oss_truncated", head_dim=64),
    "wide_gemma4_moe": widened("gemma4_moe", head_dim=64, global_head_dim=128, moe_intermediate_size=256),
}


def prequantized(name, quantize, pattern, settings, **published):
    """A wide family whose tensors of that pattern are each stored as the subtensors that `quantize` gives."""

    def restore(state):
        chosen = {key: tensor for key, tensor in state.items() if re.search(pattern, key)}
        stored = {key + suffix: part.contiguous() for key in chosen for suffix, part in quantize(state.pop(key)).items()}
        return {**state, **stored}

    family = WIDE_FAMILIES[name]
    return replace(family, restore=restore, published=merged(family.published, published, quantization_config=settings))


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


def fp8_blocks(weight):
    scales = torch.rand([-(-size // 128) for size in weight.shape]) * 0.001 + 0.001
    return {"": (weight.float() * 500).to(torch.float8_e4m3fn), "_scale_inv": scales}


def int4_groups(weight):
    rows, columns = weight.shape
    return {
        "_packed": random_bytes(rows, columns // 2).view(torch.int32),
        "_scale": (torch.rand(rows, columns // 32) * 0.02 + 0.01).to(torch.bfloat16),
        "_shape": torch.tensor([rows, columns], dtype=torch.int32),
    }


def mxfp4_blocks(weight):
    experts, columns, rows = weight.shape
    blocks = (experts, rows, columns // 32)
    return {"_blocks": random_bytes(*blocks, 16), "_scales": random_bytes(*blocks, low=120, high=123)}


INT4 = dict(
    quant_method="compressed-tensors", format="pack-quantized", quantization_status="compressed",
    ignore=["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"],
    config_groups=dict(
        group_0=dict(
            targets=["Linear"], weights=dict(num_bits=4, type="int", symmetric=True, strategy="group", group_size=32),
        ),
    ),
)

# In the types in which their makers publish them.
PREQUANTIZED_FAMILIES = {
    "fp8_deepseek_v3": prequantized(
        "wide_deepseek_v3", fp8_blocks, r"layers.*_proj\w*\.weight$",
        dict(quant_method="fp8", fmt="e4m3", activation_scheme="dynamic", weight_block_size=[128, 128]),
    ),
    "int4_kimi_k2": prequantized("wide_deepseek_v3", int4_groups, r"\.experts\.", INT4, model_type="kimi_k2"),
    "mxfp4_gpt_oss": prequantized("wide_gpt_oss", mxfp4_blocks, r"\.experts\.\w+_proj$", dict(quant_method="mxfp4")),
}
