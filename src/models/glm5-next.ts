// Kimi delta attention, sparse latent attention without RoPE, and hyper-connections around every module.

import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { shortestFloat32 } from '../text/phrases.js';
import type { Architecture, GgufExtra, MetadataEntry, StoredModel } from './shared/architecture.js';
import { count, DECODER, decoderSettings, inEveryLayer, SILU, USUAL_HEAD, VISION_TOWER } from './shared/decoder.js';
import {
  DELTA_ASSUMPTIONS,
  DELTA_SETTINGS,
  deltaAttention,
  deltaExtra,
  deltaLayersFromGguf,
  deltaSection,
} from './shared/delta-attention.js';
import { INDEXER_KEYS, INDEXER_SETTINGS, indexer, ownIndexers } from './shared/indexer.js';
import {
  LATENT_KEYS,
  LATENT_SETTINGS,
  latentAttention,
  latentFromGguf,
  latentSizes,
} from './shared/latent-attention.js';
import { hasFullAttention, layerKinds } from './shared/layers.js';
import { linearLayerTypes } from './shared/linear-attention.js';
import { APPENDED_MTP } from './shared/mtp.js';
import { inexpressible } from './shared/rope-from-gguf.js';
import { BIASED_ROUTING, biasedExperts, ROUTED_KEYS, routedDecoder, routedSettings } from './shared/routed-decoder.js';
import { feedForwardKinds, gatingExtra, gatingFromGguf } from './shared/router.js';
import { alsoReadAs, optional, type Rule, renamedInHf, tensor, under } from './shared/rules.js';
import { APPENDED_MTP_KEY } from './shared/settings.js';

const TEXT = 'model.language_model.';
const BOUND_KEY = 'kda.gate_lower_bound';
const USUAL_BOUND = -5;
const CLAMP_KEYS = ['swiglu_clamp_exp', 'swiglu_clamp_shexp'];

function isLinear(config: Config): boolean[] {
  const spellings = { linear_attention: true, deepseek_sparse_attention: false, full_attention: false };
  return layerKinds(config, 'layer_types', spellings, (layer) => !hasFullAttention(layer, 4));
}

/** They route between the copies of the hidden state, and are kept as precise as a router. */
function hyperConnections(config: Config): Rule[] {
  const streams = config.size('hc_mult');
  const mixes = (2 + streams) * streams;
  const shapes = { fn: [mixes, streams * config.size('hidden_size')], base: [mixes], scale: [3] };
  return ['attn', 'ffn'].flatMap((module) =>
    Object.entries(shapes).map(([part, shape]) => {
      const name = `hc_${module}_${part}`;
      return alsoReadAs(tensor('router', name, `${name}.weight`, shape), `${module}_hc.${part}`);
    }),
  );
}

/** It scores pools of tokens, whose keys a gate and a table of positions weigh into one. */
function poolingIndexer(config: Config): Rule[] {
  const size = config.size('index_head_dim');
  return [
    ...indexer(config),
    ...under('self_attn.indexer.index_kpool_compress_', 'indexer_compressor_', [
      tensor('position-embedding', 'ape', 'ape.weight', [config.size('index_kpool'), size]),
      tensor('router', 'gate', 'gate.weight', [size, config.size('hidden_size')]),
    ]),
  ];
}

function rules(config: Config): Rule[] {
  const linear = isLinear(config);
  const hasIndexer = ownIndexers(config);
  function attention(layer: number): Rule[] {
    if (linear[layer]) return deltaAttention(config);
    const scoring = poolingIndexer(config);
    return [...latentAttention(config), ...(hasIndexer[layer] === false ? scoring.map(optional) : scoring)];
  }
  const decoder = [
    ...routedDecoder(config, { attention, experts: biasedExperts(config), keepsMtp: true }),
    ...inEveryLayer(config, hyperConnections(config)),
  ];
  return renamedInHf(decoder, (name) => name.replace(/^model\./, TEXT));
}

/** How fast a state may decay at most. Undefined where the config takes that limit away. */
function lowerBound(config: Config): number | undefined {
  const section = config.section('linear_attn_config');
  const isInSection = 'gate_lower_bound' in section.values;
  const [holder, key] = isInSection ? [section, 'gate_lower_bound'] : [config, 'linear_lower_bound'];
  const isNull = [holder, config.section('text_config')].some(({ values }) => values[key] === null);
  const keepsLimit = config.has('linear_attn_config') && section.flag('safe_gate', true);
  if (isNull && !keepsLimit) return undefined;
  const bound = holder.get(key) ?? USUAL_BOUND;
  if (typeof bound === 'number') return bound;
  throw holder.fault(key, 'a number');
}

function extras(config: Config): GgufExtra[] {
  const pool = config.size('index_kpool');
  if (pool === 1 || config.size('index_topk') % pool !== 0) {
    throw config.fault('index_kpool', 'a number above one that divides index_topk');
  }
  const drafting = new Array<boolean>(config.number(APPENDED_MTP_KEY, 0)).fill(false);
  const blocks = [...isLinear(config), ...drafting];
  const limits = blocks.map(() => config.number('swiglu_limit'));
  const bound = lowerBound(config);
  const metadata: MetadataEntry[] = [
    // That of the indexer's norm, which transformers has built in.
    ['attention.layer_norm_epsilon', 'float32', 1e-6],
    ['attention.indexer.types', 'bool', ownIndexers(config)],
    ...CLAMP_KEYS.map((key): MetadataEntry => [key, 'float32', limits]),
  ];
  if (bound !== undefined) metadata.push([BOUND_KEY, 'float32', bound]);
  return [latentSizes(config), deltaExtra(config, blocks), gatingExtra('sigmoid'), { metadata }];
}

function impliedSettings(stored: Config): JsonObject {
  const linear = deltaLayersFromGguf(stored);
  const types = stored.get('attention.indexer.types');
  const isShared = (layer: number): boolean => Array.isArray(types) && !types[layer];
  return {
    layer_types: linearLayerTypes(linear, 'deepseek_sparse_attention'),
    indexer_types: linear.map((_, layer) => (isShared(layer) ? 'shared' : 'full')),
  };
}

function swigluLimit(stored: Config): number {
  const [limit, another] = new Set(CLAMP_KEYS.flatMap((key) => stored.get(key) ?? []));
  if (typeof limit === 'number' && limit > 0 && another === undefined) return shortestFloat32(limit);
  throw inexpressible(stored, `has no single limit in ${CLAMP_KEYS.join(' and ')}`);
}

function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  gatingFromGguf(stored, ['sigmoid']);
  if (stored.number('attention.layer_norm_epsilon', 1e-6) !== 1e-6)
    throw stored.fault('attention.layer_norm_epsilon', '1e-6');
  const bound = stored.has(BOUND_KEY) ? pythonFloat(Number(stored.get(BOUND_KEY))) : null;
  return {
    ...latentFromGguf(model),
    linear_attn_config: { ...deltaSection(settings), gate_lower_bound: bound, safe_gate: bound !== null },
    mlp_layer_types: feedForwardKinds(settings),
    swiglu_limit: pythonFloat(swigluLimit(stored)),
  };
}

/** GLM-5.3-Flash. */
export const glm5Next: Architecture = {
  label: 'GLM-5-Next',
  modelTypes: ['glm5_next'],
  className: 'Glm5NextForConditionalGeneration',
  gguf: 'glm5-next',
  enclosingConfig: {
    vision_config: {
      depth: 1,
      num_heads: 1,
      hidden_size: 16,
      intermediate_size: 16,
      out_hidden_size: 16,
      projection_intermediate_size: 16,
    },
  },
  text: {
    ...DECODER,
    unadaptable: /\.(attn_\w+|ssm_\w+|indexer[._]\w+)\.weight$|^output\./,
    prefixes: [
      ['model.', TEXT],
      ['language_model.model.', TEXT],
      ['language_model.', ''],
    ],
    embedding: `${TEXT}embed_tokens.weight`,
    head: { ...USUAL_HEAD, inGguf: 'needed' },
    defaults: {
      max_position_embeddings: 2 ** 20,
      rms_norm_eps: 1e-5,
      q_lora_rank: 1536,
      kv_lora_rank: 512,
      qk_rope_head_dim: 0,
      v_head_dim: 256,
      moe_intermediate_size: 2048,
      num_experts_per_tok: 8,
      n_shared_experts: 1,
      first_k_dense_replace: 3,
      routed_scaling_factor: 2.5,
      norm_topk_prob: true,
      swiglu_limit: 10,
      index_n_heads: 32,
      index_head_dim: 128,
      index_topk: 2048,
      index_kpool: 16,
      index_kpool_always_select_tail: true,
      hc_mult: 4,
      hc_sinkhorn_iters: 20,
      hc_eps: 1e-6,
    },
    settings: [
      ...decoderSettings().filter(({ gguf }) => gguf !== 'attention.head_count_kv'),
      ...DELTA_SETTINGS,
      ...LATENT_SETTINGS,
      ...INDEXER_SETTINGS,
      count('index_kpool', 'attention.indexer.kpool'),
      { config: 'index_kpool_always_select_tail', gguf: 'attention.indexer.kpool_select_tail', type: 'bool' },
      ...routedSettings(288),
      count('hc_mult', 'hyper_connection.count'),
      count('hc_sinkhorn_iters', 'hyper_connection.sinkhorn_iterations'),
      { config: 'hc_eps', gguf: 'hyper_connection.epsilon', type: 'float32' },
    ],
    assumes: {
      ...SILU,
      ...DELTA_ASSUMPTIONS,
      ...BIASED_ROUTING,
      attention_bias: [false],
      qk_rope_head_dim: [0],
      mla_use_nope: [true],
      mhc: [true],
      hc_mult: [4],
    },
    layoutKeys: ['attention_bias', 'mhc'],
    reads: [
      ...LATENT_KEYS,
      ...ROUTED_KEYS,
      ...INDEXER_KEYS,
      APPENDED_MTP_KEY,
      'layer_types',
      'linear_lower_bound',
      'index_share_for_mtp_iteration',
    ],
    rules,
    extras,
    impliedSettings,
    fromGguf,
  },
  mtp: APPENDED_MTP,
  vision: VISION_TOWER,
};
