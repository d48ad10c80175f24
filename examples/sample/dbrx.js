// A small DBRX, with its experts fused as its publisher stores them.
import { HIDDEN, hiddenNorms, under, WIDTH } from './shapes.js';

export function dbrx(settings) {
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
