// A split GGUF is NAME-00001-of-0000N.gguf and so on. The first part holds the model's metadata, and each holds these keys.
import { type GgufMetadata, metadataNumber, scalarValue } from './values.js';

interface SplitPlace {
  /** From zero. */
  readonly shard: number;
  readonly shards: number;
  /** In all the parts. */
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

/** llama-gguf-split counts the parts once it has made them, which puts that key last. */
export function withCountLast(metadata: GgufMetadata): GgufMetadata {
  const isCount = ([key]: [string, unknown]): number => Number(key === 'split.count');
  return new Map([...metadata].sort((a, b) => isCount(a) - isCount(b)));
}

export function ggufShardName(file: string, shard: number, shards: number): string {
  const fiveDigits = (number: number): string => String(number).padStart(5, '0');
  return `${file.replace(/\.gguf$/i, '')}-${fiveDigits(shard + 1)}-of-${fiveDigits(shards)}.gguf`;
}
