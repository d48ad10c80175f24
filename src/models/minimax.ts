import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, StoredModel } from './shared/architecture.js';
import { allHeadNorms, headSize, plainAttention } from './shared/attention.js';
import { count, DECODER, plainDecoder, SILU, USUAL_HEAD } from './shared/decoder.js';
import { type ExpertNaming, expertSettings, routedExperts, selectionBias } from './shared/experts.js';
import { ATTENTION_ORDER, EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters, rotaryDimensions } from './shared/rope.js';
import { partialRotaryFactor, ropeTheta } from './shared/rope-from-gguf.js';
import { checkNormalizedSigmoid, gatingExtra } from './shared/router.js';
import type { Rule } from './shared/rules.js';
import { yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

const EXPERTS: ExpertNaming = {
  count: 'num_local_experts',
  width: 'intermediate_size',
  modules: ['block_sparse_moe', 'mlp'],
  bias: ['e_score_correction_bias'],
  matrices: { gate: 'w1', up: 'w3', down: 'w2' },
};

/** MiniMax's own configs count the rotated values, and transformers saves them as a share of the head. */
function rotated(config: Config): number {
  const size = headSize(config);
  if ([config, ropeParameters(config)].some((each) => each.has('partial_rotary_factor'))) {
    return rotaryDimensions(config, size);
  }
  const dimensions = config.size('rotary_dim', size);
  if (dimensions <= size && dimensions % 2 === 0) return dimensions;
  throw config.fault('rotary_dim', `an even number up to ${size}`);
}

function rules(config: Config): Rule[] {
  const experts = [...routedExperts(config, EXPERTS), selectionBias(config, EXPERTS)];
  return plainDecoder(config, [...plainAttention(config), ...allHeadNorms(config), ...experts]);
}

function fromGguf(model: StoredModel): JsonObject {
  checkNormalizedSigmoid(model.stored);
  return {
    rope_theta: ropeTheta(model),
    rope_scaling: yarnScalingFromGguf(model),
    partial_rotary_factor: partialRotaryFactor(model),
  };
}

export const minimaxM2: Architecture = {
  label: 'MiniMax M2',
  modelTypes: ['minimax_m2'],
  className: 'MiniMaxM2ForCausalLM',
  gguf: 'minimax-m2',
  adoptedCode: /(^|--)(modeling|configuration)_minimax_m2\.MiniMaxM2\w+$/,
  text: {
    ...DECODER,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    defaults: {
      max_position_embeddings: 196_608,
      num_key_value_heads: 8,
      head_dim: 128,
      num_experts_per_tok: 8,
      rope_theta: 5_000_000,
    },
    settings: [
      ...DECODER.settings,
      ...expertSettings(256, EXPERTS),
      count('intermediate_size', 'expert_feed_forward_length'),
      count('rotary_dim', 'rope.dimension_count', { resolve: rotated }),
    ],
    assumes: {
      ...SILU,
      scoring_func: ['sigmoid'],
      use_routing_bias: [true],
      use_qk_norm: [true],
      qk_norm_type: ['per_layer'],
      shared_intermediate_size: [0],
    },
    layoutKeys: ['use_routing_bias', 'use_qk_norm', 'qk_norm_type', 'shared_intermediate_size'],
    // Most are left from MiniMax's earlier models, and no runtime reads them.
    reads: wordsIn(`
      partial_rotary_factor num_experts attn_type_list mlp_intermediate_size shared_moe_mode use_mtp num_mtp_modules
      mtp_transformer_layers layernorm_full_attention_beta layernorm_linear_attention_beta layernorm_mlp_beta
    `),
    rules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), rotated(config), yarnScalings()),
      gatingExtra('sigmoid'),
    ],
    fromGguf,
  },
  publishedAs: 'fp8',
  mlx: {
    order: [...ATTENTION_ORDER, ...EXPERT_ORDER, 'e_score_correction_bias', ...NORM_ORDER],
    preciseRoles: ['router'],
    ignores: ['rope_scaling'],
    config: (settings) => ({ rotary_dim: rotated(settings), shared_intermediate_size: 0 }),
  },
};
