// DeepSeek V3's config and tensors as its makers publish them, with the layer for multi-token prediction.

export const DEEPSEEK_V3 = {
  architectures: ['DeepseekV3ForCausalLM'],
  model_type: 'deepseek_v3',
  torch_dtype: 'bfloat16',
  vocab_size: 129_280,
  hidden_size: 7168,
  intermediate_size: 18_432,
  num_hidden_layers: 61,
  num_nextn_predict_layers: 1,
  max_position_embeddings: 163_840,
  num_attention_heads: 128,
  num_key_value_heads: 128,
  q_lora_rank: 1536,
  kv_lora_rank: 512,
  qk_nope_head_dim: 128,
  qk_rope_head_dim: 64,
  v_head_dim: 128,
  first_k_dense_replace: 3,
  moe_intermediate_size: 2048,
  n_routed_experts: 256,
  n_shared_experts: 1,
  num_experts_per_tok: 8,
  n_group: 8,
  topk_group: 4,
  routed_scaling_factor: 2.5,
  norm_topk_prob: true,
  scoring_func: 'sigmoid',
  topk_method: 'noaux_tc',
  rope_theta: 10_000,
  rope_scaling: { type: 'yarn', factor: 40, original_max_position_embeddings: 4096, mscale: 1, mscale_all_dim: 1 },
};

const under = (prefix, shapes) => shapes.map(([name, shape]) => [prefix + name, shape]);

function attention(config) {
  const { hidden_size: hidden, num_attention_heads: heads, q_lora_rank: queryRank, kv_lora_rank: rank } = config;
  const { qk_nope_head_dim: unrotated, qk_rope_head_dim: rotated, v_head_dim: values } = config;
  return under('self_attn.', [
    ['q_a_proj.weight', [queryRank, hidden]],
    ['q_a_layernorm.weight', [queryRank]],
    ['q_b_proj.weight', [heads * (unrotated + rotated), queryRank]],
    ['kv_a_proj_with_mqa.weight', [rank + rotated, hidden]],
    ['kv_a_layernorm.weight', [rank]],
    ['kv_b_proj.weight', [heads * (unrotated + values), rank]],
    ['o_proj.weight', [hidden, heads * values]],
  ]);
}

const feedForward = (hidden, inner) => [
  ['gate_proj.weight', [inner, hidden]],
  ['up_proj.weight', [inner, hidden]],
  ['down_proj.weight', [hidden, inner]],
];

function experts({ hidden_size: hidden, moe_intermediate_size: inner, n_routed_experts: count, n_shared_experts }) {
  return [
    ['gate.weight', [count, hidden]],
    ['gate.e_score_correction_bias', [count]],
    ...Array.from({ length: count }, (_, expert) => under(`experts.${expert}.`, feedForward(hidden, inner))).flat(),
    ...under('shared_experts.', feedForward(hidden, inner * n_shared_experts)),
  ];
}

/** Pairs of name and shape. */
export function deepseekShapes(config) {
  const { hidden_size: hidden, num_hidden_layers: depth } = config;
  const vocabulary = [config.vocab_size, hidden];
  const norms = (...names) => names.map((name) => [`${name}.weight`, [hidden]]);
  const prediction = [
    ['eh_proj.weight', [hidden, 2 * hidden]],
    ['embed_tokens.weight', vocabulary],
    ['shared_head.head.weight', vocabulary],
    ...norms('enorm', 'hnorm', 'shared_head.norm'),
  ];
  const layers = Array.from({ length: depth + config.num_nextn_predict_layers }, (_, layer) => {
    const block =
      layer < config.first_k_dense_replace ? feedForward(hidden, config.intermediate_size) : experts(config);
    return under(`model.layers.${layer}.`, [
      ...attention(config),
      ...under('mlp.', block),
      ...norms('input_layernorm', 'post_attention_layernorm'),
      ...(layer < depth ? [] : prediction),
    ]);
  });
  return [
    ['model.embed_tokens.weight', vocabulary],
    ...layers.flat(),
    ...norms('model.norm'),
    ['lm_head.weight', vocabulary],
  ];
}
