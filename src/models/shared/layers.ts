// Layers that differ by kind: their rules, their own counts, and which of them see the whole text.

import { WeightsmithError } from '../../errors.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { type GgufExtra, ignoredSetting, type MetadataEntry, type StoredModel } from './architecture.js';
import { inLayers, layerNumbers, type Rule } from './rules.js';

/** A list in config.json with an entry for each layer. */
function layerList(config: Config, key: string): readonly unknown[] {
  const list = config.get(key);
  const layers = config.size('num_hidden_layers');
  if (Array.isArray(list) && list.length === layers) return list;
  throw config.fault(key, `a list of ${layers}`);
}

/** Each layer's kind, by the `spellings` of the list under `key`. `usual` serves where the config has no such list. */
export function layerKinds<Kind>(
  config: Config,
  key: string,
  spellings: Readonly<Record<string, Kind>>,
  usual: (layer: number) => Kind,
): Kind[] {
  if (!config.has(key)) return layerNumbers(config, 'num_hidden_layers').map(usual);
  return layerList(config, key).map((entry) => {
    if (Object.hasOwn(spellings, String(entry))) return spellings[String(entry)] as Kind;
    throw config.fault(key, `a list whose entries are among ${Object.keys(spellings).join(', ')}`);
  });
}

/** The config as one layer has it: those of `keys` that are lists give way to that layer's entry. */
export function atLayer(config: Config, layer: number, keys: readonly string[]): Config {
  const lists = keys.filter((key) => Array.isArray(config.get(key)));
  return config.with(Object.fromEntries(lists.map((key) => [key, layerList(config, key)[layer]])));
}

export function inEachLayer(config: Config, rulesOf: (layer: number) => readonly Rule[]): Rule[] {
  return layerNumbers(config, 'num_hidden_layers').flatMap((layer) =>
    inLayers('model.layers', [layer], rulesOf(layer)),
  );
}

// Full attention at a regular interval.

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
  const types = layerList(config, 'layer_types');
  const isFull = types.map((type) => FULL_ATTENTION.includes(type));
  const period = isFull.includes(true) ? isFull.indexOf(true) + 1 : Math.max(declared, types.length + 1);
  const misfit = isFull.findIndex((full, layer) => full !== hasFullAttention(layer, period));
  if (misfit === -1) return period;
  const found = `${config.location} has layer_types in which layer ${misfit} is ${JSON.stringify(types[misfit])}`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp needs full attention at a regular interval.`);
}

// Sliding windows.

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

const WINDOW_KEY = 'attention.sliding_window';
const PATTERN_KEY = 'attention.sliding_window_pattern';

/** One layer of each `period` sees the whole text: the last, or the first. */
export interface WindowPattern {
  readonly period: number;
  readonly isFullFirst?: boolean;
}

/** With a period of zero every layer slides, as in llama.cpp. */
function slides(layer: number, { period, isFullFirst }: WindowPattern): boolean {
  return period === 0 || (isFullFirst ? layer % period !== 0 : !hasFullAttention(layer, period));
}

/** Whether each layer slides. `usual` is what transformers takes where the config has no `layer_types`. */
export function slidingLayers(config: Config, usual: WindowPattern): boolean[] {
  const spellings = { sliding_attention: true, full_attention: false };
  return layerKinds(config, 'layer_types', spellings, (layer) => slides(layer, usual));
}

export function slidingLayerTypes(sliding: readonly boolean[]): string[] {
  return sliding.map((each) => (each ? 'sliding_attention' : 'full_attention'));
}

/** The period that gives these layers, if there is one. That of `usual` is tried first. */
export function windowPeriod(sliding: readonly boolean[], usual: WindowPattern): number | undefined {
  const periods = [usual.period, ...sliding.map((_, layer) => layer + 1), sliding.length + 1];
  return periods.find((period) => sliding.every((each, layer) => each === slides(layer, { ...usual, period })));
}

/**
 * The window, and the layers that have it. Where llama.cpp has a pattern `builtIn`, only another is written, and as a
 * period if it can be, since earlier releases read no list there. Without `builtIn` it is always a list.
 */
export function windowExtra(config: Config, sliding: readonly boolean[], builtIn?: WindowPattern): GgufExtra {
  const metadata: MetadataEntry[] = [[WINDOW_KEY, 'uint32', config.size('sliding_window')]];
  const period = builtIn && windowPeriod(sliding, builtIn);
  if (period === undefined) metadata.push([PATTERN_KEY, 'bool', sliding]);
  else if (period !== builtIn?.period) metadata.push([PATTERN_KEY, 'uint32', period]);
  return { metadata };
}

/** Whether each layer slides, as llama.cpp reads it. A list may go on into the layers for multi-token prediction. */
export function slidingLayersFromGguf(
  { settings, stored }: Pick<StoredModel, 'settings' | 'stored'>,
  builtIn: WindowPattern,
): boolean[] {
  const layers = layerNumbers(settings, 'num_hidden_layers');
  const pattern = stored.get(PATTERN_KEY);
  if (stored.number(WINDOW_KEY, 0) === 0) return layers.map(() => false);
  if (Array.isArray(pattern)) return layers.map((layer) => Boolean(pattern[layer]));
  const period = stored.number(PATTERN_KEY, builtIn.period);
  return layers.map((layer) => slides(layer, { ...builtIn, period }));
}

/** The inverse of `windowExtra`. */
export function windowFromGguf(model: StoredModel, builtIn: WindowPattern): JsonObject {
  return {
    sliding_window: model.stored.number(WINDOW_KEY, 0) || null,
    layer_types: slidingLayerTypes(slidingLayersFromGguf(model, builtIn)),
  };
}
