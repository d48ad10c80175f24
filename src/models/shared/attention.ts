// The kinds of attention that families share: their rules, and which layers see the whole text.

import { WeightsmithError } from '../../errors.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import { type GgufExtra, ignoredSetting } from './architecture.js';
import { layerNumbers, type Rule, weight } from './rules.js';

export function evenHeadSize(config: Config): number {
  return Math.floor(config.size('hidden_size') / config.size('num_attention_heads'));
}

export function headSize(config: Config): number {
  return config.size('head_dim', evenHeadSize(config));
}

interface AttentionLayout {
  /** For the rows of Q and K. */
  readonly rotarySteps?: readonly Step[];
  /** Q's matrix also holds a gate for each head. */
  readonly gated?: boolean;
}

export function attentionInputs(config: Config, { rotarySteps, gated }: AttentionLayout = {}): Rule[] {
  const hidden = config.size('hidden_size');
  const queries = config.size('num_attention_heads') * headSize(config);
  const keys = config.size('num_key_value_heads') * headSize(config);
  return [
    weight('attention-q', 'self_attn.q_proj', 'attn_q', [gated ? 2 * queries : queries, hidden], rotarySteps),
    weight('attention-k', 'self_attn.k_proj', 'attn_k', [keys, hidden], rotarySteps),
    weight('attention-v', 'self_attn.v_proj', 'attn_v', [keys, hidden]),
  ];
}

export function attentionOutput(config: Config): Rule {
  const queries = config.size('num_attention_heads') * headSize(config);
  return weight('attention-output', 'self_attn.o_proj', 'attn_output', [config.size('hidden_size'), queries]);
}

export function interleavedAttention(config: Config): Rule[] {
  if (headSize(config) % 2 !== 0) throw config.fault('head_dim', 'an even number');
  // Transformers rotates each row of a head's first half with its twin in the second; llama.cpp rotates neighbours.
  const rotarySteps: Step[] = [{ kind: 'interleave', groups: 2, length: headSize(config) / 2 }];
  return [...attentionInputs(config, { rotarySteps }), attentionOutput(config)];
}

/** Attention with a norm over each head of Q and K. */
export function normedAttention(config: Config, normSteps?: readonly Step[], layout?: AttentionLayout): Rule[] {
  return [
    ...attentionInputs(config, layout),
    attentionOutput(config),
    weight('norm', 'self_attn.q_norm', 'attn_q_norm', [headSize(config)], normSteps),
    weight('norm', 'self_attn.k_norm', 'attn_k_norm', [headSize(config)], normSteps),
  ];
}

// Which layers see the whole text, and what llama.cpp makes of those that do not.

const FULL_ATTENTION: readonly unknown[] = ['full_attention', 'attention'];

export function hasFullAttention(layer: number, period: number): boolean {
  return (layer + 1) % period === 0;
}

/** config.json's `layer_types`, where the layers between the full ones are of the type `other`. */
export function layerTypes(config: Config, period: number, other: string): string[] {
  return layerNumbers(config, 'num_hidden_layers').map((layer) =>
    hasFullAttention(layer, period) ? 'full_attention' : other,
  );
}

/** The n for which every nth layer has full attention. As in transformers, `layer_types` overrules `key`. */
export function fullAttentionPeriod(config: Config, key: string, fallback: number): number {
  const declared = config.size(key, fallback);
  if (!config.has('layer_types')) return declared;
  const types = config.get('layer_types');
  const layers = config.size('num_hidden_layers');
  if (!Array.isArray(types) || types.length !== layers) throw config.fault('layer_types', `a list of ${layers}`);

  const isFull = types.map((type) => FULL_ATTENTION.includes(type));
  const period = isFull.includes(true) ? isFull.indexOf(true) + 1 : Math.max(declared, layers + 1);
  const misfit = isFull.findIndex((full, layer) => full !== hasFullAttention(layer, period));
  if (misfit === -1) return period;
  const found = `${config.location} has layer_types in which layer ${misfit} is ${JSON.stringify(types[misfit])}`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp needs full attention at a regular interval.`);
}

/** Undefined where the window is as long as any text, or there is none. */
export function slidingWindow(config: Config): number | undefined {
  const context = config.size('max_position_embeddings');
  const window = config.number('sliding_window', context);
  return window === 0 || window >= context ? undefined : window;
}

/** For a model that `runtime` runs with full attention throughout. */
export function ignoredSlidingWindow(window: number | undefined, runtime = 'llama.cpp'): GgufExtra {
  if (window === undefined) return {};
  return ignoredSetting(
    `${runtime} runs this model without its sliding window (sliding_window): it matches transformers only up to ${window} tokens.`,
  );
}
