// How a router chooses and weighs experts, and which layers have one: the settings in config.json and in a GGUF.

import { WeightsmithError } from '../../errors.js';
import type { Config } from '../../text/config.js';
import type { GgufExtra, Setting } from './architecture.js';
import { count } from './decoder.js';
import { EXPERT_WIDTH, SHARED_WIDTH } from './experts.js';
import { inexpressible } from './rope-from-gguf.js';
import { layerNumbers } from './rules.js';

function wholeNumber(config: Config, key: string): number {
  return config.number(key, 0) === 0 ? 0 : config.size(key);
}

/** A count that may be zero, as it is where neither the config nor the family's defaults have it. */
export function countOrZero(key: string, gguf: string): Setting {
  return count(key, gguf, { resolve: (config) => wholeNumber(config, key), whenAbsent: 0 });
}

export function sharedCount(key = 'n_shared_experts'): Setting {
  return countOrZero(key, 'expert_shared_count');
}

/** For a family whose GGUFs may give only the width of all shared experts together, or neither that nor their count. */
export function sharedCountFromGguf(stored: Config, fallback: number): number {
  const width = stored.number(SHARED_WIDTH.gguf, 0);
  return stored.number('expert_shared_count', width === 0 ? fallback : width / stored.size(EXPERT_WIDTH.gguf));
}

/** What the chosen experts' weights are multiplied by. */
export function weightScale(key = 'routed_scaling_factor'): Setting {
  return { config: key, gguf: 'expert_weights_scale', type: 'float32', default: () => 1, whenAbsent: 1 };
}

/** Whether the chosen experts' weights are made to sum to one. */
export function weightNorm(key = 'norm_topk_prob'): Setting {
  return { config: key, gguf: 'expert_weights_norm', type: 'bool', whenAbsent: false };
}

/** Experts are chosen within the best groups. llama.cpp ranks a group by the sum of its two best scores. */
export function groupSettings(experts = 'n_routed_experts', groups = 'n_group', used = 'topk_group'): Setting[] {
  function groupCount(config: Config): number {
    const declared = config.size(groups, 1);
    // Choosing every group is the same as having one, which is the only way that llama.cpp takes it.
    if (config.size(used, 1) >= declared) return 1;
    const total = config.size(experts);
    if (total % declared === 0 && declared < total) return declared;
    throw config.fault(groups, `a number that divides ${total} experts into groups of two or more`);
  }
  const usedCount = (config: Config): number => Math.min(config.size(used, 1), config.size(groups));
  return [
    count(groups, 'expert_group_count', { resolve: groupCount, whenAbsent: 1 }),
    count(used, 'expert_group_used_count', { resolve: usedCount, whenAbsent: 1 }),
  ];
}

// The function that makes scores of the router's output.

export type Gating = 'softmax' | 'sigmoid';

const GATING_KEY = 'expert_gating_func';
const GATING_CODES: Readonly<Record<Gating, number>> = { softmax: 1, sigmoid: 2 };

/** For a family whose config chooses the function. */
export function gatingOf(config: Config, key: string, fallback: Gating): Gating {
  const name = config.text(key, fallback);
  if (name === 'softmax' || name === 'sigmoid') return name;
  throw config.fault(key, '"softmax" or "sigmoid"');
}

export function gatingExtra(gating: Gating): GgufExtra {
  return { metadata: [[GATING_KEY, 'uint32', GATING_CODES[gating]]] };
}

/** `known` are those that transformers runs for the family. `fallback` is llama.cpp's, for a GGUF that names none. */
export function gatingFromGguf(stored: Config, known: readonly Gating[], fallback = known[0] as Gating): Gating {
  const code = stored.number(GATING_KEY, 0) || GATING_CODES[fallback];
  const gating = known.find((name) => GATING_CODES[name] === code);
  if (gating) return gating;
  throw inexpressible(stored, `has ${GATING_KEY} = ${code}`);
}

/** For a family that transformers always runs with sigmoid scores, made to sum to one. */
export const NORMALIZED_SIGMOID: readonly GgufExtra[] = [
  gatingExtra('sigmoid'),
  { metadata: [['expert_weights_norm', 'bool', true]] },
];

/** Refuses a GGUF of such a family that routes otherwise. */
export function checkNormalizedSigmoid(stored: Config): void {
  gatingFromGguf(stored, ['sigmoid']);
  if (!stored.flag('expert_weights_norm', true)) throw inexpressible(stored, 'has expert_weights_norm = false');
  const groups = stored.number('expert_group_count', 1);
  if (stored.number('expert_group_used_count', groups) < groups) throw inexpressible(stored, 'has groups of experts');
}

// The first layers may have a plain feed-forward block in place of experts.

const LAYER_KINDS_KEY = 'mlp_layer_types';

function leadingDenseCount(config: Config, key: string): number {
  if (!config.has(LAYER_KINDS_KEY)) return wholeNumber(config, key);
  const kinds = config.get(LAYER_KINDS_KEY);
  const layers = config.size('num_hidden_layers');
  if (!Array.isArray(kinds) || kinds.length < layers || kinds.some((kind) => kind !== 'dense' && kind !== 'sparse')) {
    throw config.fault(LAYER_KINDS_KEY, `a list of ${layers}, each "dense" or "sparse"`);
  }
  const leading = kinds.includes('sparse') ? kinds.indexOf('sparse') : layers;
  const misfit = kinds.slice(0, layers).indexOf('dense', leading);
  if (misfit === -1) return leading;
  const found = `${config.location} has ${LAYER_KINDS_KEY} in which layer ${misfit} is dense`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp needs the dense layers to come first.`);
}

/** As in transformers 5, `mlp_layer_types` overrules `key`. */
export function leadingDense(key = 'first_k_dense_replace'): Setting {
  return count(key, 'leading_dense_block_count', {
    resolve: (config) => leadingDenseCount(config, key),
    whenAbsent: 0,
  });
}

/** config.json's `mlp_layer_types`. */
export function feedForwardKinds(settings: Config, key = 'first_k_dense_replace'): string[] {
  return layerNumbers(settings, 'num_hidden_layers').map((layer) =>
    layer < settings.number(key) ? 'dense' : 'sparse',
  );
}
