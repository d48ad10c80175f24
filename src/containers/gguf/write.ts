// Lays out a GGUF, and names and marks the shards of a split one.
import { WeightsmithError } from '../../errors.js';
import { GGML_TYPE_IDS } from '../../quant/ggml/index.js';
import { unknownTypeId } from '../../tensor/encoding.js';
import type { StoredTensor, TensorInfo } from '../../tensor/weight.js';
import { behindHeader, type Layout, placeInOrder, shardNumbering } from '../stored-tensor.js';
import {
  ALIGNMENT_KEY,
  DEFAULT_ALIGNMENT,
  type GgufMetadata,
  MAGIC,
  MAX_DIMENSIONS,
  metadataNumber,
  scalarValue,
  VALUE_TYPES,
} from './values.js';
import '../../quant/index.js';

const VERSION = 3;

const uint32 = (value: number): Uint8Array => scalarValue('uint32', value).bytes;
const uint64 = (value: number): Uint8Array => scalarValue('uint64', value).bytes;
const string = (value: string): Uint8Array => scalarValue('string', value).bytes;

function tensorInfo({ name, dtype, shape, offset }: StoredTensor): Uint8Array {
  const typeId = GGML_TYPE_IDS.get(dtype) ?? unknownTypeId(dtype);
  if (typeId === undefined || shape.length > MAX_DIMENSIONS) {
    const found = typeId === undefined ? `is ${dtype}` : `has ${shape.length} dimensions`;
    const message = `Tensor ${name} ${found}, which GGUF cannot hold. Write safetensors instead.`;
    throw new WeightsmithError('unsupported', message);
  }
  const sizes = shape.toReversed().map(uint64);
  return Buffer.concat([string(name), uint32(shape.length), ...sizes, uint32(typeId), uint64(offset)]);
}

/** Lays a file out with its tensors in the order given. Like llama.cpp, it pads the last tensor too. */
export function ggufHeader<Tensor extends TensorInfo>(
  metadata: GgufMetadata,
  tensors: readonly Tensor[],
): Layout<Tensor> {
  const alignment = metadataNumber(metadata, ALIGNMENT_KEY) ?? DEFAULT_ALIGNMENT;
  const pieces = [Buffer.from(MAGIC), uint32(VERSION), uint64(tensors.length), uint64(metadata.size)];
  for (const [key, value] of metadata) pieces.push(string(key), uint32(VALUE_TYPES.indexOf(value.type)), value.bytes);

  const data = placeInOrder(tensors, alignment);
  for (const tensor of data.tensors) pieces.push(tensorInfo(tensor));
  return behindHeader(Buffer.concat(pieces), data, alignment);
}

/** What each shard of a split GGUF says of itself. Only the first holds the model's metadata too. */
interface SplitPlace {
  /** From zero. */
  readonly shard: number;
  readonly shards: number;
  /** In all the shards. */
  readonly tensors: number | undefined;
}

export const isSplitKey = (key: string): boolean => ['split.no', 'split.count', 'split.tensors.count'].includes(key);

/** Undefined for a whole model. llama-gguf-split leaves a count of zero in one that it has merged. */
export function splitPlace(metadata: GgufMetadata): SplitPlace | undefined {
  const shards = metadataNumber(metadata, 'split.count') ?? 0;
  if (shards < 2) return undefined;
  return {
    shard: metadataNumber(metadata, 'split.no') ?? 0,
    shards,
    tensors: metadataNumber(metadata, 'split.tensors.count'),
  };
}

export function shardMetadata(model: GgufMetadata, shard: number, shards: number, tensors: number): GgufMetadata {
  return new Map([
    ...(shard === 0 ? model : []),
    ['split.no', scalarValue('uint16', shard)],
    ['split.count', scalarValue('uint16', shards)],
    ['split.tensors.count', scalarValue('int32', tensors)],
  ]);
}

/** llama-gguf-split counts the shards once it has made them, which puts that key last. */
export function withCountLast(metadata: GgufMetadata): GgufMetadata {
  const isCount = ([key]: [string, unknown]): number => Number(key === 'split.count');
  return new Map([...metadata].sort((a, b) => isCount(a) - isCount(b)));
}

export function ggufShardName(file: string, shard: number, shards: number): string {
  return `${file.replace(/\.gguf$/i, '')}-${shardNumbering(shard, shards)}.gguf`;
}
