// The dense layers that llama.cpp applies to a pooled vector: one of any width, or a second that leads back to the model's.
// sentence-transformers keeps each in a folder of its own. Once they have been read from there, their weights have
// GGUF's names, and the config has their widths under a key of ours.

import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import type { GgufExtra, MetadataEntry, ShapeFinder } from './architecture.js';
import { rowsOf } from './encoder.js';
import { type Rule, weight } from './rules.js';

export const DENSE_MODULES = ['dense_2', 'dense_3'];
export const DENSE_WIDTHS = 'dense_layer_widths';
/** Leaves that key out of a config.json. */
export const WITHOUT_DENSE_SETTINGS: JsonObject = { [DENSE_WIDTHS]: undefined };

function denseLayers(config: Config): { name: string; inputs: number; outputs: number }[] {
  const widths = config.numbers(DENSE_WIDTHS, []).slice(0, DENSE_MODULES.length);
  return widths.map((outputs, place) => ({
    name: DENSE_MODULES[place] as string,
    inputs: widths[place - 1] ?? config.size('hidden_size'),
    outputs,
  }));
}

export function denseRules(config: Config): Rule[] {
  return denseLayers(config).map(({ name, inputs, outputs }) => weight('projection', name, name, [outputs, inputs]));
}

export function denseExtra(config: Config): GgufExtra {
  const layers = denseLayers(config);
  const metadata = layers.flatMap(({ name, inputs, outputs }): MetadataEntry[] => [
    [`${name}_feat_in`, 'uint32', inputs],
    [`${name}_feat_out`, 'uint32', outputs],
  ]);
  const hidden = config.size('hidden_size');
  const width = layers.at(-1)?.outputs ?? hidden;
  return { metadata: width === hidden ? metadata : [...metadata, ['embedding_length_out', 'uint32', width]] };
}

export function denseSettingsFromGguf(stored: Config, shapeOf: ShapeFinder): JsonObject {
  const present = DENSE_MODULES.filter((name) => shapeOf(`${name}.weight`));
  // The shapes tell as much as these.
  for (const key of ['embedding_length_out', ...present.map((name) => `${name}_feat_in`)]) stored.get(key);
  const widths = present.map((name) => stored.size(`${name}_feat_out`, rowsOf(shapeOf(`${name}.weight`))));
  return { [DENSE_WIDTHS]: widths };
}
