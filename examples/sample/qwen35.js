// Small Qwen3.5 models, dense and with experts, as their publisher stores them.
import {
  configOf,
  EXPERTS,
  HIDDEN,
  headNorms,
  hiddenNorms,
  matrices,
  PROJECTIONS,
  qwenExperts,
  under,
  WIDTH,
} from './shapes.js';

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

export function qwen35(settings) {
  const feedForward = under('mlp.', matrices(PROJECTIONS, WIDTH));
  return hybrid('qwen3_5', 'Qwen3_5ForConditionalGeneration', { ...HYBRID, ...settings }, feedForward);
}

export function qwen35Moe(settings) {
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
