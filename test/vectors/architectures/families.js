// Each family's config and tensor shapes as its publisher stores them, in the older config layout where there is one.
import { dbrx } from '../../../examples/sample/dbrx.js';
import { llamaShapes } from '../../../examples/sample/model.js';
import { qwen35, qwen35Moe } from '../../../examples/sample/qwen35.js';
import {
  configOf,
  EXPERTS,
  experts,
  HIDDEN,
  headNorms,
  hiddenNorms,
  matrices,
  numbered,
  qwenExperts,
  SIZES,
  under,
  WIDTH,
} from '../../../examples/sample/shapes.js';

/** Llama's tensors, less those that match, with others in each layer. */
function likeLlama(config, without, shapes) {
  const kept = llamaShapes(config).filter(([name]) => !without?.test(name));
  return [...kept, ...numbered(config.num_hidden_layers, (layer) => under(`model.layers.${layer}.`, shapes))];
}

function mixtral(settings) {
  const config = configOf('mixtral', 'MixtralForCausalLM', { num_local_experts: 3, ...settings });
  const layer = under('block_sparse_moe.', experts(3, matrices(['w1', 'w3', 'w2'], WIDTH)));
  return { config, shapes: likeLlama(config, /mlp/, layer) };
}

function qwen2(settings) {
  const config = configOf('qwen2', 'Qwen2ForCausalLM', { sliding_window: 64, use_sliding_window: false, ...settings });
  const biases = Object.entries({ q: 64, k: 32, v: 32 }).map(([of, size]) => [`self_attn.${of}_proj.bias`, [size]]);
  return { config, shapes: likeLlama(config, undefined, biases) };
}

function qwen3(settings) {
  const config = configOf('qwen3', 'Qwen3ForCausalLM', { head_dim: 32, ...settings });
  return { config, shapes: likeLlama(config, undefined, headNorms(32)) };
}

function qwen3Moe(settings) {
  const usual = { ...EXPERTS, head_dim: 32, norm_topk_prob: true, mlp_only_layers: [], decoder_sparse_step: 1 };
  const config = configOf('qwen3_moe', 'Qwen3MoeForCausalLM', { ...usual, ...settings });
  return { config, shapes: likeLlama(config, /mlp/, [...headNorms(32), ...qwenExperts(config)]) };
}

/** Multimodal, with the heads and much else left to transformers' defaults. */
function gemma3(settings) {
  const text = { model_type: 'gemma3_text', ...SIZES, rope_scaling: { rope_type: 'linear', factor: 8 }, ...settings };
  const full = { head_dim: 256, num_attention_heads: 8, num_key_value_heads: 4, tie_word_embeddings: true, ...text };
  const layer = [
    ...headNorms(full.head_dim),
    ...hiddenNorms('pre_feedforward_layernorm', 'post_feedforward_layernorm'),
  ];
  return {
    config: { model_type: 'gemma3', architectures: ['Gemma3ForConditionalGeneration'], text_config: text },
    shapes: [
      ...under('language_model.', likeLlama(full, undefined, layer)),
      ...hiddenNorms('vision_tower.vision_model.post_layernorm', 'multi_modal_projector.mm_soft_emb_norm'),
    ],
  };
}

function phi3(settings) {
  const config = configOf('phi3', 'Phi3ForCausalLM', {
    original_max_position_embeddings: 128,
    partial_rotary_factor: 0.75,
    rope_scaling: { type: 'longrope', short_factor: [1, 1, 1.1, 1.2, 1.5, 2], long_factor: [1, 2.1, 4, 8, 16, 33] },
    ...settings,
  });
  const layer = [
    ['self_attn.qkv_proj.weight', [128, HIDDEN]],
    ['mlp.gate_up_proj.weight', [2 * WIDTH, HIDDEN]],
  ];
  return { config, shapes: likeLlama(config, /\.(q|k|v|gate|up)_proj/, layer) };
}

/** Each takes settings to change, and gives `{ config, shapes }`. */
export const FAMILIES = { mixtral, qwen2, qwen3, qwen3Moe, gemma3, phi3, qwen35, qwen35Moe, dbrx };
