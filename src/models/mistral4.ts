import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { checkQueryRank, deepseekV3, LATENT_ASSUMPTIONS, latentExtras } from './deepseek.js';
import type { Architecture, GgufExtra, StoredModel } from './shared/architecture.js';
import { VISION_TOWER } from './shared/decoder.js';
import { router } from './shared/experts.js';
import { type FusedNaming, fusedExperts } from './shared/fused-experts.js';
import { LATENT_KEYS, LATENT_ORDER, latentAttention, latentFromGguf } from './shared/latent-attention.js';
import { ropeParameters } from './shared/rope.js';
import { ropeTheta } from './shared/rope-from-gguf.js';
import { ROUTED_KEYS, ROUTED_NAMING, ROUTED_ORDER, routedDecoder } from './shared/routed-decoder.js';
import { gatingFromGguf } from './shared/router.js';
import type { Rule } from './shared/rules.js';
import {
  temperatureExtra,
  temperatureFromGguf,
  type YarnReading,
  yarnScalingFromGguf,
  yarnScalings,
} from './shared/yarn.js';

const YARN: YarnReading = { logMultiplier: 'latent' };

const EXPERTS: FusedNaming = {
  count: 'n_routed_experts',
  width: 'moe_intermediate_size',
  tensors: [['mlp.experts.gate_up_proj', 'mlp.experts.down_proj']],
  mlx: 'mlp.switch_mlp',
  isFusedInGguf: true,
};

/** What transformers takes for a config without `rope_parameters`. */
const USUAL_ROPE = {
  rope_type: 'yarn',
  factor: 128,
  original_max_position_embeddings: 8192,
  mscale: 1,
  mscale_all_dim: 1,
  llama_4_scaling_beta: 0.1,
};

function rules(config: Config): Rule[] {
  const experts = [router(config, ROUTED_NAMING), ...fusedExperts(config, EXPERTS)];
  return routedDecoder(config, { attention: () => latentAttention(config), experts });
}

/** llama.cpp's converter leaves the temperature out, which changes the results beyond the original context. */
function extras(config: Config): GgufExtra[] {
  checkQueryRank(config);
  return [...latentExtras(config, 'softmax', yarnScalings(YARN)), temperatureExtra(ropeParameters(config), YARN)];
}

/** Only transformers 5 has this model, so RoPE goes under its key. */
function fromGguf(model: StoredModel): JsonObject {
  gatingFromGguf(model.stored, ['softmax']);
  return {
    ...latentFromGguf(model),
    rope_parameters: {
      rope_type: 'default',
      ...temperatureFromGguf(model),
      ...yarnScalingFromGguf(model, YARN),
      rope_theta: ropeTheta(model),
    },
  };
}

export const mistral4: Architecture = {
  label: 'Mistral 4',
  modelTypes: ['mistral4'],
  wrappers: ['mistral3'],
  className: 'Mistral4ForCausalLM',
  gguf: 'mistral4',
  text: {
    ...deepseekV3.text,
    defaults: {
      max_position_embeddings: 1_048_576,
      n_shared_experts: 1,
      num_experts_per_tok: 4,
      norm_topk_prob: true,
      rope_parameters: USUAL_ROPE,
    },
    assumes: { ...LATENT_ASSUMPTIONS, scoring_func: ['softmax'] },
    reads: [...LATENT_KEYS, ...ROUTED_KEYS, 'llama_4_scaling_beta', 'partial_rotary_factor'],
    rules,
    extras,
    fromGguf,
  },
  vision: VISION_TOWER,
  mlx: { order: [...LATENT_ORDER, ...ROUTED_ORDER], follows: ['rope_interleave'], rope: 'parameters' },
};
