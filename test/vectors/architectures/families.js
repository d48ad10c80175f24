// Each family's config and tensor shapes as its publisher stores them, in the older config layout where there is one.
import { llamaConfig, llamaShapes } from '../../../examples/sample/model.js';

const HIDDEN = 64;
const WIDTH = 96;
const SIZES = { hidden_size: HIDDEN, intermediate_size: WIDTH, num_hidden_layers: 1, vocab_size: 300 };

const configOf = (type, name, settings) =>
  llamaConfig({ model_type: type, architectures: [name], ...SIZES, ...settings });
const under = (prefix, shapes) => shapes.map(([name, shape]) => [prefix + name, shape]);
const numbered = (count, shapesOf) => Array.from({ length: count }, (_, number) => shapesOf(number)).flat();

/** Llama's tensors, less those that match, with others in each layer. */
function likeLlama(config, without, shapes) {
  const kept = llamaShapes(config).filter(([name]) => !without?.test(name));
  return [...kept, ...numbered(config.num_hidden_layers, (layer) => under(`model.layers.${layer}.`, shapes))];
}

const matrices = ([gate, up, down], width) => [
  [`${gate}.weight`, [width, HIDDEN]],
  [`${up}.weight`, [width, HIDDEN]],
  [`${down}.weight`, [HIDDEN, width]],
];
const PROJECTIONS = ['gate_proj', 'up_proj', 'down_proj'];
const experts = (count, shapes) => [
  ['gate.weight', [count, HIDDEN]],
  ...numbered(count, (expert) => under(`experts.${expert}.`, shapes)),
];
const headNorms = (size) => ['q', 'k'].map((letter) => [`self_attn.${letter}_norm.weight`, [size]]);
const hiddenNorms = (...names) => names.map((name) => [`${name}.weight`, [HIDDEN]]);
const qwenExperts = (config) =>
  under('mlp.', experts(config.num_experts, matrices(PROJECTIONS, config.moe_intermediate_size)));

const EXPERTS = { num_experts: 3, num_experts_per_tok: 2, moe_intermediate_size: 32 };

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

const HYBRID = {
  num_hidden_layers: 2,
  head_dim: 32,
  layer_types: ['linear_attention', 'full_attention'],
  full_attention_interval: 2,
  linear_conv_kernel_dim: 4,
  linear_num_key_heads: 2,
  linear_num_value_heads: 8,
  linear_key_head_dim: 32,
  linear_value_head_dim: 32,
  mtp_num_hidden_layers: 1,
  rope_theta: undefined,
  rope_parameters: { rope_type: 'default', rope_theta: 1e7, partial_rotary_factor: 0.25, mrope_section: [2, 1, 1] },
};
const LINEAR_ATTENTION = Object.entries({
  A_log: [8],
  dt_bias: [8],
  'conv1d.weight': [384, 1, 4],
  'in_proj_qkv.weight': [384, HIDDEN],
  'in_proj_z.weight': [256, HIDDEN],
  'in_proj_a.weight': [8, HIDDEN],
  'in_proj_b.weight': [8, HIDDEN],
  'norm.weight': [32],
  'out_proj.weight': [HIDDEN, 256],
});
const GATED_ATTENTION = Object.entries({
  'q_proj.weight': [256, HIDDEN],
  'k_proj.weight': [64, HIDDEN],
  'v_proj.weight': [64, HIDDEN],
  'o_proj.weight': [HIDDEN, 128],
});

/** Multimodal, with one linear layer, one full layer and an MTP layer. */
function hybrid(type, name, text, feedForward) {
  const common = [...hiddenNorms('input_layernorm', 'post_attention_layernorm'), ...feedForward];
  const fullLayer = [...under('self_attn.', GATED_ATTENTION), ...headNorms(32), ...common];
  const language = [
    ['embed_tokens.weight', [300, HIDDEN]],
    ...under('layers.0.', [...under('linear_attn.', LINEAR_ATTENTION), ...common]),
    ...under('layers.1.', fullLayer),
    ...hiddenNorms('norm'),
  ];
  const mtp = [
    ['fc.weight', [HIDDEN, 2 * HIDDEN]],
    ...hiddenNorms('norm', 'pre_fc_norm_embedding', 'pre_fc_norm_hidden'),
    ...under('layers.0.', fullLayer),
  ];
  return {
    config: { model_type: type, architectures: [name], text_config: configOf(`${type}_text`, name, text) },
    shapes: [
      ...under('model.language_model.', language),
      ['lm_head.weight', [300, HIDDEN]],
      ...hiddenNorms('model.visual.merger.norm'),
      ...under('mtp.', mtp),
    ],
  };
}

function qwen35(settings) {
  const feedForward = under('mlp.', matrices(PROJECTIONS, WIDTH));
  return hybrid('qwen3_5', 'Qwen3_5ForConditionalGeneration', { ...HYBRID, ...settings }, feedForward);
}

function qwen35Moe(settings) {
  const text = {
    ...HYBRID,
    ...EXPERTS,
    intermediate_size: undefined,
    shared_expert_intermediate_size: WIDTH,
    ...settings,
  };
  return hybrid('qwen3_5_moe', 'Qwen3_5MoeForConditionalGeneration', text, [
    ...qwenExperts(text),
    ...under('mlp.shared_expert.', matrices(PROJECTIONS, text.shared_expert_intermediate_size)),
    ['mlp.shared_expert_gate.weight', [1, HIDDEN]],
  ]);
}

function dbrx(settings) {
  const config = {
    architectures: ['DbrxForCausalLM'],
    model_type: 'dbrx',
    d_model: HIDDEN,
    n_heads: 4,
    n_layers: 1,
    max_seq_len: 256,
    vocab_size: 300,
    attn_config: { kv_n_heads: 2, clip_qkv: 8, rope_theta: 500_000 },
    ffn_config: { ffn_hidden_size: WIDTH, moe_num_experts: 3, moe_top_k: 2 },
    ...settings,
  };
  const block = [
    ...under('norm_attn_norm.', hiddenNorms('norm_1', 'norm_2')),
    ['norm_attn_norm.attn.Wqkv.weight', [2 * HIDDEN, HIDDEN]],
    ['norm_attn_norm.attn.out_proj.weight', [HIDDEN, HIDDEN]],
    ['ffn.router.layer.weight', [3, HIDDEN]],
    ...['w1', 'v1', 'w2'].map((name) => [`ffn.experts.mlp.${name}`, [3 * WIDTH, HIDDEN]]),
  ];
  const outer = ['transformer.wte', 'lm_head'].map((name) => [`${name}.weight`, [300, HIDDEN]]);
  return { config, shapes: [...outer, ...hiddenNorms('transformer.norm_f'), ...under('transformer.blocks.0.', block)] };
}

/** Each takes settings to change, and gives `{ config, shapes }`. */
export const FAMILIES = { mixtral, qwen2, qwen3, qwen3Moe, gemma3, phi3, qwen35, qwen35Moe, dbrx };
