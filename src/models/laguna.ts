import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, GgufExtra, ShapeFinder, StoredModel } from './shared/architecture.js';
import { headSize, normedAttention } from './shared/attention.js';
import { count, DECODER, feedForward, norms, outerRules, SILU } from './shared/decoder.js';
import {
  EXPERT_WIDTH,
  type ExpertNaming,
  expertSettings,
  routedExperts,
  SHARED_WIDTH,
  selectionBias,
  sharedExperts,
} from './shared/experts.js';
import {
  atLayer,
  inEachLayer,
  slidingLayers,
  type WindowPattern,
  windowExtra,
  windowFromGguf,
} from './shared/layers.js';
import { ATTENTION_ORDER, EXPERT_ORDER, FEED_FORWARD_ORDER, NORM_ORDER, sharedOrder } from './shared/mlx.js';
import {
  DEFAULT_THETA,
  forLayersOfKind,
  ropeExtras,
  ropeParameters,
  rotaryDimensions,
  slidingTheta,
} from './shared/rope.js';
import { partialRotaryFactor, ropeByKind } from './shared/rope-from-gguf.js';
import {
  checkNormalizedSigmoid,
  feedForwardKinds,
  leadingDense,
  NORMALIZED_SIGMOID,
  weightScale,
} from './shared/router.js';
import { layerNumbers, type Rule, weight } from './shared/rules.js';
import { yarnScalingFromGguf, yarnScalings } from './shared/yarn.js';

const HEADS = 'num_attention_heads_per_layer';
const BUILT_IN_WINDOWS: WindowPattern = { period: 4, isFullFirst: true };
const YARN = { betas: true };

const EXPERTS: ExpertNaming = {
  bias: ['experts.e_score_correction_bias', 'gate.e_score_correction_bias'],
  shared: ['shared_expert', 'shared_experts'],
  mlx: { router: 'gate.proj', bias: 'gate.e_score_correction_bias' },
};

const DEFAULT_ROPE = {
  full_attention: { rope_type: 'default', rope_theta: 500_000, partial_rotary_factor: 0.5 },
  sliding_attention: { rope_type: 'default', rope_theta: 10_000, partial_rotary_factor: 1 },
};

function headCounts(config: Config): number[] {
  const declared = config.with({ [HEADS]: config.get(HEADS) ?? config.size('num_attention_heads') });
  return layerNumbers(config, 'num_hidden_layers').map((layer) => atLayer(declared, layer, [HEADS]).size(HEADS));
}

/** The gate on attention's output has a value for each head, or for each of its elements. */
function gateWidth(config: Config): number {
  const heads = config.size('num_attention_heads');
  const gating = config.get('gating');
  if (gating === true || gating === 'per-head') return heads;
  if (gating === 'per-element') return heads * headSize(config);
  throw config.fault('gating', 'true, "per-head" or "per-element"');
}

function rules(config: Config): Rule[] {
  const layerNorms = norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' });
  const experts = [
    ...routedExperts(config, EXPERTS),
    selectionBias(config, EXPERTS),
    ...sharedExperts(config, config.size(SHARED_WIDTH.config), EXPERTS),
  ];
  const heads = config.numbers(HEADS);
  const layers = inEachLayer(config, (layer) => {
    const own = config.with({ num_attention_heads: heads[layer] });
    const gate = weight('projection', 'self_attn.g_proj', 'attn_gate', [gateWidth(own), config.size('hidden_size')]);
    const isDense = layer < config.number('first_k_dense_replace');
    return [...normedAttention(own), gate, ...(isDense ? feedForward(config) : experts), ...layerNorms];
  });
  return [...outerRules(config), ...layers];
}

function slidingExtras(config: Config): GgufExtra[] {
  const sliding = slidingLayers(config, { period: 1 });
  if (!sliding.includes(true)) return [];
  const dimensions = rotaryDimensions(forLayersOfKind(config, 'sliding_attention'), headSize(config));
  return [
    windowExtra(config, sliding, BUILT_IN_WINDOWS),
    { metadata: [['rope.freq_base_swa', 'float32', slidingTheta(config, DEFAULT_THETA)]] },
    { metadata: [['rope.dimension_count_swa', 'uint32', dimensions]] },
  ];
}

function extras(config: Config): GgufExtra[] {
  const full = forLayersOfKind(config, 'full_attention');
  const dimensions = rotaryDimensions(full, headSize(config));
  return [
    { metadata: [['rope.dimension_count', 'uint32', dimensions]] },
    ...ropeExtras(ropeParameters(full), dimensions, yarnScalings(YARN)),
    ...slidingExtras(config),
    ...NORMALIZED_SIGMOID,
  ];
}

function impliedSettings(stored: Config, shapeOf: ShapeFinder): JsonObject {
  const [heads] = [stored.get('attention.head_count')].flat();
  const [rows] = shapeOf('blk.0.attn_gate.weight') ?? [heads];
  return { num_attention_heads: heads, gating: rows === heads || 'per-element' };
}

function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  checkNormalizedSigmoid(stored);
  const rope = ropeByKind(model, yarnScalingFromGguf(model, YARN));
  const slidingKey = stored.has('rope.dimension_count_swa') ? 'rope.dimension_count_swa' : undefined;
  const window = windowFromGguf(model, BUILT_IN_WINDOWS);
  return {
    ...window,
    // transformers wants a number here, even where no layer slides.
    sliding_window: window.sliding_window ?? undefined,
    first_k_dense_replace: undefined,
    moe_router_logit_softcapping: pythonFloat(0),
    mlp_layer_types: feedForwardKinds(settings),
    rope_parameters: {
      full_attention: { ...rope.full_attention, partial_rotary_factor: partialRotaryFactor(model) },
      sliding_attention: { ...rope.sliding_attention, partial_rotary_factor: partialRotaryFactor(model, slidingKey) },
    },
  };
}

export const laguna: Architecture = {
  label: 'Laguna',
  modelTypes: ['laguna'],
  className: 'LagunaForCausalLM',
  gguf: 'laguna',
  adoptedCode: /(^|--)(modeling|configuration)_laguna\.Laguna\w+$/,
  text: {
    ...DECODER,
    defaults: {
      max_position_embeddings: 131_072,
      num_attention_heads: 48,
      num_key_value_heads: 8,
      head_dim: 128,
      gating: true,
      sliding_window: 512,
      rope_parameters: DEFAULT_ROPE,
      first_k_dense_replace: 1,
      num_experts_per_tok: 8,
      moe_intermediate_size: 512,
      shared_expert_intermediate_size: 512,
    },
    settings: [
      ...DECODER.settings.filter(({ config }) => config !== 'num_attention_heads'),
      count(HEADS, 'attention.head_count', { perLayer: true, resolve: headCounts }),
      count('vocab_size', 'vocab_size'),
      ...expertSettings(256),
      EXPERT_WIDTH,
      SHARED_WIDTH,
      weightScale('moe_routed_scaling_factor'),
      leadingDense(),
    ],
    assumes: {
      ...SILU,
      attention_bias: [false],
      qkv_bias: [false],
      norm_topk_prob: [true],
      moe_router_score_func: ['sigmoid'],
      moe_router_logit_softcapping: [0],
      moe_apply_router_weight_on_input: [false],
    },
    layoutKeys: ['attention_bias', 'qkv_bias'],
    reads: wordsIn(
      'layer_types mlp_layer_types gating_types partial_rotary_factor decoder_sparse_step mlp_only_layers',
    ),
    rules,
    extras,
    impliedSettings,
    fromGguf,
  },
  mlx: {
    order: [
      ...ATTENTION_ORDER,
      'g_proj',
      ...FEED_FORWARD_ORDER,
      ...EXPERT_ORDER,
      ...sharedOrder('shared_expert'),
      ...NORM_ORDER,
    ],
    preciseRoles: ['router'],
    rope: 'none',
    follows: ['moe_router_logit_softcapping', 'moe_router_score_func'],
    needs: { gating: [true, 'per-head'] },
    config: (settings) => ({
      ...(settings.get('rope_parameters') === DEFAULT_ROPE && { rope_parameters: DEFAULT_ROPE }),
      mlp_layer_types: feedForwardKinds(settings),
    }),
  },
};
