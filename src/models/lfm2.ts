// Liquid's LFM2 and LFM2.5, in which most layers have a short, gated convolution in place of attention.

import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, GgufExtra, MlxLayout, TextModel } from './shared/architecture.js';
import { evenHeadSize, headNorms, headSize, plainAttention } from './shared/attention.js';
import {
  count,
  DECODER,
  decoderSettings,
  MULTIMODAL_PREFIXES,
  norms,
  USUAL_HEAD,
  VISION_TOWER,
} from './shared/decoder.js';
import { EXPERT_WIDTH, type ExpertNaming, expertSettings, routedExperts, selectionBias } from './shared/experts.js';
import { convolution, keyHeadsExtra, keyHeadsFromGguf, mlxConvolutions } from './shared/hybrid.js';
import { inEachLayer, layerKinds } from './shared/layers.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import { gatingExtra, gatingFromGguf, leadingDense } from './shared/router.js';
import { alsoInMlxAs, layerNumbers, optional, type Rule, renamedInHf, under, weight } from './shared/rules.js';

const MATRICES = { gate: 'w1', up: 'w3', down: 'w2' };
const EXPERTS: ExpertNaming = { modules: ['feed_forward'], matrices: MATRICES, bias: ['expert_bias'] };

function attendingLayers(config: Config): boolean[] {
  const listed = config.has('full_attn_idxs') ? config.numbers('full_attn_idxs') : undefined;
  const usual = (layer: number): boolean => listed?.includes(layer) ?? true;
  return layerKinds(config, 'layer_types', { full_attention: true, conv: false }, usual);
}

function attention(config: Config): Rule[] {
  const matrices = renamedInHf(plainAttention(config), (name) => name.replace('o_proj', 'out_proj'));
  return [...matrices, ...headNorms(config, undefined, ['q_layernorm', 'k_layernorm'])];
}

function shortConvolution(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  return under('conv.', 'shortconv.', [
    weight('projection', 'in_proj', 'in_proj', [3 * hidden, hidden]),
    convolution('conv', 'conv', hidden, config.size('conv_L_cache')),
    weight('projection', 'out_proj', 'out_proj', [hidden, hidden]),
  ]);
}

/** With `areNamedInMlx`, mlx-lm gives the matrices their usual names in place of their numbers. */
function numberedFeedForward(config: Config, width: number, areNamedInMlx = false): Rule[] {
  const hidden = config.size('hidden_size');
  return Object.entries(MATRICES).map(([projection, number]) => {
    const shape = projection === 'down' ? [hidden, width] : [width, hidden];
    const rule = weight('feed-forward', `feed_forward.${number}`, `ffn_${projection}`, shape);
    return areNamedInMlx ? alsoInMlxAs(rule, `feed_forward.${projection}_proj.weight`) : rule;
  });
}

function decoder(config: Config, feedForwardOf: (layer: number) => readonly Rule[]): Rule[] {
  const shape = [config.size('vocab_size'), config.size('hidden_size')];
  const attends = attendingLayers(config);
  return [
    weight('embedding', 'model.embed_tokens', 'token_embd', shape),
    // It is the last norm, in spite of both names.
    ...norms(config, { 'model.embedding_norm': 'token_embd_norm' }),
    optional(weight('head', 'lm_head', 'output', shape)),
    ...inEachLayer(config, (layer) => [
      ...norms(config, { operator_norm: 'attn_norm', ffn_norm: 'ffn_norm' }),
      ...(attends[layer] ? attention(config) : shortConvolution(config)),
      ...feedForwardOf(layer),
    ]),
  ];
}

/** The config may state the width of a block without a gate, from which that of the gated one is worked out. */
function feedForwardWidth(config: Config): number {
  const declared = config.size('block_ff_dim', config.size('intermediate_size'));
  if (!config.flag('block_auto_adjust_ff_dim', true)) return declared;
  const scaled = Math.floor(config.number('block_ffn_dim_multiplier', 1) * Math.floor((2 * declared) / 3));
  const multiple = config.size('block_multiple_of', 256);
  return multiple * Math.ceil(scaled / multiple);
}

function commonExtras(config: Config): GgufExtra[] {
  return [keyHeadsExtra(config, attendingLayers(config)), ...ropeExtras(ropeParameters(config), headSize(config))];
}

function layersFromGguf(stored: Config): JsonObject {
  const { count: heads, hasModule } = keyHeadsFromGguf(stored);
  return { num_key_value_heads: heads, layer_types: hasModule.map((attends) => (attends ? 'full_attention' : 'conv')) };
}

function commonMlxConfig(settings: Config): JsonObject {
  const attending = attendingLayers(settings).flatMap((attends, layer) => (attends ? [layer] : []));
  return { conv_bias: false, full_attn_idxs: attending };
}

const TEXT: Omit<TextModel, 'rules'> = {
  ...DECODER,
  prefixes: MULTIMODAL_PREFIXES,
  head: { ...USUAL_HEAD, isTiedByDefault: true },
  defaults: { max_position_embeddings: 128_000, num_key_value_heads: 8, conv_L_cache: 3, rope_theta: 1_000_000 },
  settings: [
    ...decoderSettings().filter(({ config }) => config !== 'rms_norm_eps'),
    { config: 'norm_eps', gguf: 'attention.layer_norm_rms_epsilon', type: 'float32', default: () => 1e-5 },
    count('vocab_size', 'vocab_size'),
    count('conv_L_cache', 'shortconv.l_cache'),
  ],
  assumes: { conv_bias: [false], head_dim: (config) => [evenHeadSize(config)] },
  layoutKeys: ['conv_bias'],
  // Published configs repeat several settings under the names that Liquid's own code has for them.
  reads: wordsIn(`
    layer_types full_attn_idxs tie_embedding block_ff_dim block_auto_adjust_ff_dim block_ffn_dim_multiplier
    block_multiple_of block_dim block_norm_eps block_use_swiglu block_use_xavier_init block_mlp_init_scale
    block_out_init_scale conv_dim conv_dim_out conv_use_xavier_init num_heads use_pos_enc theta
  `),
};

const IN_MLX: MlxLayout = {
  ...mlxConvolutions(/\.conv\.conv\.weight$/),
  order: [
    ...[
      'q_layernorm',
      'k_layernorm',
      'q_proj',
      'k_proj',
      'v_proj',
      'conv.conv',
      'in_proj',
      'out_proj',
      'w1',
      'w3',
      'w2',
    ],
    ...['expert_bias', 'gate', 'gate_proj', 'up_proj', 'down_proj', 'operator_norm', 'ffn_norm'],
  ],
  head: 'none',
  ignores: ['rope_scaling'],
};

export const lfm2: Architecture = {
  label: 'LFM2',
  modelTypes: ['lfm2'],
  wrappers: ['lfm2_vl'],
  className: 'Lfm2ForCausalLM',
  gguf: 'lfm2',
  adoptedCode: /(^|--)(modeling|configuration)_lfm2\w*\.L(fm|FM)2\w+$/,
  text: {
    ...TEXT,
    defaults: { ...TEXT.defaults, intermediate_size: 12_288 },
    rules: (config) => decoder(config, () => numberedFeedForward(config, feedForwardWidth(config))),
    extras: (config) => [
      { metadata: [['feed_forward_length', 'uint32', feedForwardWidth(config)]] },
      ...commonExtras(config),
    ],
    impliedSettings: (stored) => ({ ...layersFromGguf(stored), block_auto_adjust_ff_dim: false }),
    fromGguf: (model) => ropeFromGguf(model),
  },
  vision: VISION_TOWER,
  mlx: {
    ...IN_MLX,
    config: (settings) => ({
      ...commonMlxConfig(settings),
      block_dim: settings.size('hidden_size'),
      block_ff_dim: settings.size('block_ff_dim', settings.size('intermediate_size')),
      block_auto_adjust_ff_dim: settings.flag('block_auto_adjust_ff_dim', true),
      block_ffn_dim_multiplier: pythonFloat(settings.number('block_ffn_dim_multiplier', 1)),
      block_multiple_of: settings.size('block_multiple_of', 256),
    }),
  },
};

const hasExperts = (config: Config, layer: number): boolean => layer >= config.number('num_dense_layers');

function sparseFeedForward(config: Config, layer: number): Rule[] {
  if (!hasExperts(config, layer)) return numberedFeedForward(config, config.size('intermediate_size'), true);
  const bias = config.flag('use_expert_bias', true) ? [selectionBias(config, EXPERTS)] : [];
  return [...routedExperts(config, EXPERTS), ...bias];
}

/** llama.cpp needs the router's bias, so a model without one is given zeros. */
function absentBiases(config: Config): GgufExtra {
  if (config.flag('use_expert_bias', true)) return {};
  const values = new Array<number>(config.size('num_experts')).fill(0);
  const layers = layerNumbers(config, 'num_hidden_layers').filter((layer) => hasExperts(config, layer));
  return { constants: layers.map((layer) => ({ name: `blk.${layer}.exp_probs_b.bias`, values })) };
}

export const lfm2Moe: Architecture = {
  label: 'LFM2-MoE',
  modelTypes: ['lfm2_moe'],
  className: 'Lfm2MoeForCausalLM',
  gguf: 'lfm2moe',
  adoptedCode: lfm2.adoptedCode,
  text: {
    ...TEXT,
    defaults: {
      ...TEXT.defaults,
      intermediate_size: 7168,
      moe_intermediate_size: 1792,
      num_experts_per_tok: 4,
      num_dense_layers: 2,
      use_expert_bias: true,
    },
    settings: [...TEXT.settings, ...expertSettings(32), EXPERT_WIDTH, leadingDense('num_dense_layers')],
    assumes: { ...TEXT.assumes, norm_topk_prob: [true], routed_scaling_factor: [1] },
    rules: (config) => decoder(config, (layer) => sparseFeedForward(config, layer)),
    extras: (config) => [...commonExtras(config), gatingExtra('sigmoid'), absentBiases(config)],
    impliedSettings: layersFromGguf,
    fromGguf(model) {
      gatingFromGguf(model.stored, ['sigmoid']);
      return { ...ropeFromGguf(model), use_expert_bias: true, routed_scaling_factor: pythonFloat(1) };
    },
  },
  mlx: {
    ...IN_MLX,
    preciseRoles: ['router'],
    follows: ['norm_topk_prob', 'routed_scaling_factor'],
    config: (settings) => ({
      ...commonMlxConfig(settings),
      norm_topk_prob: settings.flag('norm_topk_prob', true),
      use_expert_bias: settings.flag('use_expert_bias', true),
    }),
  },
};
