// Which layers see the whole text, and what llama.cpp makes of those that do not.
import { WeightsmithError } from '../../errors.js';
import type { Config } from '../../text/config.js';
import { type GgufExtras, layerNumbers } from './architecture.js';
import { ignoredSetting } from './extras.js';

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
export function ignoredSlidingWindow(window: number | undefined, runtime = 'llama.cpp'): Partial<GgufExtras> {
  if (window === undefined) return {};
  return ignoredSetting(
    `${runtime} runs this model without its sliding window (sliding_window): it matches transformers only up to ${window} tokens.`,
  );
}
