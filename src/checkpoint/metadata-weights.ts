// Weights that a GGUF keeps as a list in its metadata: one value of each layer, or a short vector of integers.

import { arrayValue, type GgufMetadata, type GgufValue, plainValue } from '../containers/gguf/values.js';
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
function numberAt({ metadata }: GgufCheckpoint, key: string, layer: number): Float32Array | undefined {
  const value = metadata.get(key);
  const stored = value && plainValue(value);
  const number = Array.isArray(stored) ? stored[layer] : stored;
  return typeof number === 'number' ? Float32Array.of(number) : undefined;
}

function integersAt({ metadata }: GgufCheckpoint, key: string): BigInt64Array | undefined {
  const value = metadata.get(key);
  const stored = value && plainValue(value);
  if (!Array.isArray(stored) || !stored.every((each) => typeof each === 'bigint')) return undefined;
  return BigInt64Array.from(stored);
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
      listsIntegers,
    } = gguf.written;
    const layer = layers.get(key) ?? 0;
    layers.set(key, layer + 1);
    const numbers = listsIntegers ? integersAt(checkpoint, key) : numberAt(checkpoint, key, layer);
    if (numbers === undefined) continue;
    const values = listedValues({ tensor: name, file: source.name, offset: 0 }, numbers);
    weights.set(name, { ...values, name, shape: [numbers.length], source, offset: 0, bytes: numbers.byteLength });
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

async function listsByLayer(listedMatches: readonly Match[]): Promise<GgufMetadata> {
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

async function integerList({ rule, weights }: Match): Promise<[key: string, list: GgufValue]> {
  const { name, dtype, shape, source, offset, extents, strides } = weights[0] as Weight;
  const length = valueCount(rule.shapes[0] ?? []);
  if (extents || strides || dtype !== 'I64' || valueCount(shape) !== length) {
    const found = `${source.location}: tensor ${name} is not stored as ${length} integers of 64 bits`;
    throw new WeightsmithError('bad-shape', `${found}. Check that the config belongs to these weights.`);
  }
  const bytes = Uint8Array.from(await readRange(source, offset, byteLength(dtype, length)));
  return [metadataKeyOf(rule) as string, arrayValue('uint64', [...new BigUint64Array(bytes.buffer)])];
}

/** The reverse. The header has to hold these values, so they are read while planning. */
export async function metadataOfWeights(matches: readonly Match[]): Promise<GgufMetadata> {
  const vectors = matches.filter(({ rule }) => rule.gguf.written.listsIntegers);
  const scalars = matches.filter(({ rule }) => metadataKeyOf(rule) && !rule.gguf.written.listsIntegers);
  return new Map([...(await listsByLayer(scalars)), ...(await mapInBatches(vectors, integerList))]);
}
