// Weights of one value in each layer, which a GGUF keeps as a list in its metadata.

import { arrayValue, type GgufMetadata, plainValue } from '../containers/gguf/values.js';
import { WeightsmithError } from '../errors.js';
import { mapInBatches, readRange } from '../io/source.js';
import { Kernels } from '../kernels/kernels.js';
import type { Rule } from '../models/shared/rules.js';
import { byteLength, FLOAT_TYPES, valueCount } from '../tensor/encoding.js';
import { listedValues } from '../tensor/listed.js';
import { asFloats } from '../tensor/load-values.js';
import type { Weight } from '../tensor/weight.js';
import type { GgufCheckpoint } from './checkpoint.js';
import type { Match } from './matching.js';

export const metadataKeyOf = ({ gguf }: Rule): string | undefined => gguf.written.metadataKey;

/** As in llama.cpp, a single number serves every layer. */
function numberAt({ metadata }: GgufCheckpoint, key: string, layer: number): number | undefined {
  const value = metadata.get(key);
  const stored = value && plainValue(value);
  const number = Array.isArray(stored) ? stored[layer] : stored;
  return typeof number === 'number' ? number : undefined;
}

/** The checkpoint with a weight for each such rule. The rules are in the order of their layers. */
export function withMetadataWeights(checkpoint: GgufCheckpoint, rules: readonly Rule[]): GgufCheckpoint {
  const source = checkpoint.files[0]?.source;
  const listedRules = rules.filter(metadataKeyOf);
  if (!source || listedRules.length === 0) return checkpoint;
  const weights = new Map(checkpoint.weights);
  const layers = new Map<string, number>();
  for (const { gguf } of listedRules) {
    const {
      names: [name = ''],
      metadataKey: key = '',
    } = gguf.written;
    const layer = layers.get(key) ?? 0;
    layers.set(key, layer + 1);
    const number = numberAt(checkpoint, key, layer);
    if (number === undefined) continue;
    const values = listedValues({ tensor: name, file: source.name, offset: 0 }, [number]);
    weights.set(name, { ...values, name, shape: [1], source, offset: 0, bytes: byteLength('F32', 1) });
  }
  return { ...checkpoint, weights };
}

async function readNumber(weight: Weight, kernels: Kernels): Promise<number> {
  const { name, dtype, shape, source, offset, extents } = weight;
  if (extents || valueCount(shape) !== 1 || !FLOAT_TYPES.includes(dtype)) {
    const found = `${source.location}: tensor ${name} is not stored as a single float`;
    throw new WeightsmithError('unsupported', `${found}, which is what a GGUF's metadata holds in its place.`);
  }
  const bytes = await readRange(source, offset, byteLength(dtype, 1));
  const { stored, room } = kernels.reserve({ stored: bytes.length, room: byteLength('F32', 1) });
  kernels.bytes(stored, bytes.length).set(bytes);
  return kernels.floats(asFloats(kernels, dtype, stored, 1, room), 1)[0] as number;
}

/** The reverse. The header has to hold these values, so they are read while planning. */
export async function metadataOfWeights(matches: readonly Match[]): Promise<GgufMetadata> {
  const listedMatches = matches.filter(({ rule }) => metadataKeyOf(rule));
  if (listedMatches.length === 0) return new Map();
  const kernels = new Kernels();
  const numbers = await mapInBatches(listedMatches, ({ weights }) => readNumber(weights[0] as Weight, kernels));
  const lists = new Map<string, number[]>();
  for (const [index, { rule }] of listedMatches.entries()) {
    const key = metadataKeyOf(rule) as string;
    lists.set(key, [...(lists.get(key) ?? []), numbers[index] as number]);
  }
  return new Map([...lists].map(([key, list]) => [key, arrayValue('float32', list)]));
}
