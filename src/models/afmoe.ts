import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, StoredModel } from './shared/architecture.js';
import { headSize, normedAttention } from './shared/attention.js';
import { count, DECODER, feedForward, norms, outerRules, SILU } from './shared/decoder.js';
import {
  EXPERT_WIDTH,
  type ExpertNaming,
  expertSettings,
  routedExperts,
  selectionBias,
  sharedExperts,
} from './shared/experts.js';
import { inEachLayer, layerTypes, slidingLayers, slidingLayerTypes } from './shared/layers.js';
import { ATTENTION_ORDER, FEED_FORWARD_ORDER, sharedOrder } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { checkNormalizedSigmoid, leadingDense, NORMALIZED_SIGMOID, sharedCount, weightScale } from './shared/router.js';
import { type Rule, weight } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

/** Only sliding layers have RoPE, and llama.cpp leaves it out of every fourth layer whichever of them slide. */
const PERIOD = 4;
const PERIOD_KEY = 'global_attn_every_n_layers';

const EXPERTS: ExpertNaming = { router: ['router.gate'], bias: ['expert_bias'], mlx: { experts: 'experts' } };

const LAYER_NORMS = {
  input_layernorm: 'attn_norm',
  post_attention_layernorm: 'post_attention_norm',
  pre_mlp_layernorm: 'ffn_norm',
  post_mlp_layernorm: 'post_ffw_norm',
};

function rules(config: Config): Rule[] {
  const gateShape = [config.size('num_attention_heads') * headSize(config), config.size('hidden_size')];
  const gate = weight('projection', 'self_attn.gate_proj', 'attn_gate', gateShape);
  const common = [...normedAttention(config), gate, ...norms(config, LAYER_NORMS)];
  const sharedWidth = config.number('num_shared_experts') * config.size('moe_intermediate_size');
  const experts = [
    ...routedExperts(config, EXPERTS),
    selectionBias(config, EXPERTS),
    ...sharedExperts(config, sharedWidth),
  ];
  const leading = config.number('num_dense_layers');
  const layers = inEachLayer(config, (layer) => [...common, ...(layer < leading ? feedForward(config) : experts)]);
  return [...outerRules(config), ...layers];
}

function fromGguf(model: StoredModel): JsonObject {
  checkNormalizedSigmoid(model.stored);
  return yarnRopeFromGguf(model);
}

/** Arcee's Trinity. */
export const afmoe: Architecture = {
  label: 'Trinity',
  modelTypes: ['afmoe'],
  className: 'AfmoeForCausalLM',
  gguf: 'afmoe',
  adoptedCode: /(^|--)(modeling|configuration)_afmoe\.Afmoe\w+$/,
  text: {
    ...DECODER,
    defaults: {
      max_position_embeddings: 16_384,
      head_dim: 128,
      rms_norm_eps: 1e-5,
      sliding_window: 1024,
      mup_enabled: false,
      num_dense_layers: 1,
      num_experts_per_tok: 6,
      num_shared_experts: 2,
      moe_intermediate_size: 1408,
    },
    settings: [
      ...DECODER.settings,
      count('head_dim', 'rope.dimension_count'),
      count('vocab_size', 'vocab_size'),
      count('sliding_window', 'attention.sliding_window'),
      ...expertSettings(64),
      EXPERT_WIDTH,
      sharedCount('num_shared_experts'),
      weightScale('route_scale'),
      leadingDense('num_dense_layers'),
    ],
    assumes: {
      ...SILU,
      attention_bias: [false],
      mup_enabled: [true],
      route_norm: [true],
      score_func: ['sigmoid'],
      n_group: [1],
      layer_types: (config) => [layerTypes(config, PERIOD, 'sliding_attention')],
      [PERIOD_KEY]: (config) => [config.has('layer_types') ? config.size(PERIOD_KEY, PERIOD) : PERIOD],
    },
    layoutKeys: ['attention_bias'],
    reads: wordsIn('topk_group num_expert_groups num_limited_groups load_balance_coeff use_grouped_mm'),
    rules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
      ...NORMALIZED_SIGMOID,
    ],
    impliedSettings: () => ({ mup_enabled: true }),
    fromGguf,
  },
  mlx: {
    order: [
      ...ATTENTION_ORDER,
      'self_attn.gate_proj',
      ...FEED_FORWARD_ORDER,
      ...['router', 'expert_bias', 'experts.gate_proj', 'experts.up_proj', 'experts.down_proj'],
      ...sharedOrder(),
      ...Object.keys(LAYER_NORMS),
    ],
    preciseRoles: ['router'],
    follows: ['mup_enabled', 'route_norm', 'score_func', 'n_group', 'layer_types', PERIOD_KEY],
    config: (settings) => ({
      mup_enabled: settings.flag('mup_enabled', false),
      layer_types: slidingLayerTypes(slidingLayers(settings, { period: settings.size(PERIOD_KEY, PERIOD) })),
    }),
  },
};
