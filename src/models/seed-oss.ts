import type { Config } from '../text/config.js';
import type { Architecture } from './shared/architecture.js';
import { attentionInputs, attentionOutput, headSize } from './shared/attention.js';
import { hasBiases, QKV, withBiases } from './shared/biases.js';
import { DECODER, feedForward, inEveryLayer, norms, outerRules, SILU } from './shared/decoder.js';
import { DENSE_MLX } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import type { Rule } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

const LAYER_NORMS = { input_layernorm: 'attn_norm', post_attention_layernorm: 'post_attention_norm' };

function rules(config: Config): Rule[] {
  const attention = [...withBiases(attentionInputs(config), 'attention_bias'), attentionOutput(config)];
  const layer = [...attention, ...feedForward(config), ...norms(config, LAYER_NORMS)];
  return [...outerRules(config), ...inEveryLayer(config, layer)];
}

export const seedOss: Architecture = {
  label: 'Seed-OSS',
  modelTypes: ['seed_oss'],
  className: 'SeedOssForCausalLM',
  gguf: 'seed_oss',
  text: {
    ...DECODER,
    defaults: { max_position_embeddings: 524_288, num_key_value_heads: 8, head_dim: 128, attention_bias: true },
    assumes: { ...SILU, attention_out_bias: [false], mlp_bias: [false] },
    layoutKeys: ['attention_out_bias', 'mlp_bias'],
    rules,
    extras: (config) => ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
    fromGguf: (model) => ({ ...yarnRopeFromGguf(model), attention_bias: hasBiases(model, 'self_attn', QKV) }),
  },
  mlx: {
    ...DENSE_MLX,
    // mlx-lm ties it by multiplying with the embedding as it is stored, which fails once that is quantized.
    head: 'needed',
    config: (settings) => ({ attention_bias: settings.flag('attention_bias', true) }),
  },
};
