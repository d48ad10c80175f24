import type { Config } from '../text/config.js';
import { qwen2 } from './qwen2.js';
import type { Architecture } from './shared/architecture.js';
import { attentionInputs, attentionOutput } from './shared/attention.js';
import { withBiases } from './shared/biases.js';
import { plainDecoder, USUAL_HEAD } from './shared/decoder.js';
import { EXPERT_WIDTH, expertSettings, gatedSharedExpert, routedExperts, SHARED_WIDTH } from './shared/experts.js';
import { ATTENTION_ORDER, EXPERT_ORDER, NORM_ORDER, sharedOrder } from './shared/mlx.js';
import type { Rule } from './shared/rules.js';

function rules(config: Config): Rule[] {
  const attention = [...withBiases(attentionInputs(config), 'qkv_bias'), attentionOutput(config)];
  return plainDecoder(config, [...attention, ...routedExperts(config), ...gatedSharedExpert(config)]);
}

export const qwen2Moe: Architecture = {
  label: 'Qwen2-MoE',
  modelTypes: ['qwen2_moe'],
  className: 'Qwen2MoeForCausalLM',
  gguf: 'qwen2moe',
  text: {
    ...qwen2.text,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    defaults: {
      ...qwen2.text.defaults,
      intermediate_size: 5632,
      num_key_value_heads: 16,
      qkv_bias: true,
      num_experts_per_tok: 4,
      moe_intermediate_size: 1408,
      shared_expert_intermediate_size: 5632,
    },
    settings: [...qwen2.text.settings, ...expertSettings(60), EXPERT_WIDTH, SHARED_WIDTH],
    assumes: { ...qwen2.text.assumes, norm_topk_prob: [false], decoder_sparse_step: [1], mlp_only_layers: [[]] },
    layoutKeys: ['decoder_sparse_step', 'mlp_only_layers'],
    rules,
    impliedSettings: (_, shapeOf) => ({ qkv_bias: ['q', 'qkv'].some((part) => shapeOf(`blk.0.attn_${part}.bias`)) }),
  },
  tokenizer: qwen2.tokenizer,
  mlx: {
    ...qwen2.mlx,
    order: [...ATTENTION_ORDER, ...EXPERT_ORDER, ...sharedOrder('shared_expert'), 'shared_expert_gate', ...NORM_ORDER],
    head: 'needed',
    ignores: ['rope_scaling'],
    needs: { qkv_bias: [true] },
  },
};
