import { DEFAULT_ALIGNMENT, MAX_NAME_BYTES } from '../../containers/gguf/format.js';
import { ggufShardName, shardMetadata, withCountLast } from '../../containers/gguf/split.js';
import type { GgufMetadata } from '../../containers/gguf/values.js';
import { ggufHeader } from '../../containers/gguf/write.js';
import { alignUp } from '../../containers/stored-tensor.js';
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import type { PlannedFile } from '../../plan/plan.js';
import { fillShards } from '../../plan/shards.js';
import { type TypedTensor, tensorBytes } from '../../tensor/draft.js';

/** By bytes of tensor data in each part, or into the source's own parts, given by their names. */
export type Split = { readonly maxBytes: number } | { readonly likeFiles: readonly string[] };

/** GGUF counts parts in 16 bits. */
const MAX_SHARDS = 65_535;

function checkName({ name }: TypedTensor): void {
  const bytes = Buffer.byteLength(name);
  if (bytes <= MAX_NAME_BYTES) return;
  const found = `Tensor ${name} has a name of ${bytes} bytes, and llama.cpp loads at most ${MAX_NAME_BYTES}.`;
  throw new WeightsmithError('name-too-long', `${found} Rename it, or write safetensors instead.`);
}

function shardsOf(tensors: readonly TypedTensor[], split: Split | undefined): (readonly TypedTensor[])[] {
  if (!split) return [tensors];
  if ('maxBytes' in split)
    return fillShards(tensors, (tensor) => alignUp(tensorBytes(tensor), DEFAULT_ALIGNMENT), split.maxBytes);
  const byFile = groupBy(tensors, ({ view }) => view.extents[0]?.file ?? split.likeFiles[0] ?? '');
  return split.likeFiles.map((file) => byFile.get(file) ?? []);
}

/** Lays the tensors out in one file called `name`, or in numbered parts named after it. */
export function ggufFiles(
  name: string,
  metadata: GgufMetadata,
  tensors: readonly TypedTensor[],
  split: Split | undefined,
): PlannedFile[] {
  tensors.forEach(checkName);
  const shards = shardsOf(tensors, split);
  if (shards.length > MAX_SHARDS)
    throw new WeightsmithError('usage', `A GGUF can have ${MAX_SHARDS} parts at most. Raise --max-shard-size.`);
  const keepsSplit = split !== undefined && 'likeFiles' in split;
  return shards.map((members, shard) => {
    const own = shards.length > 1 ? shardMetadata(metadata, shard, shards.length, tensors.length) : metadata;
    return {
      // llama-quantize numbers even a lone part when it keeps the split.
      name: shards.length > 1 || keepsSplit ? ggufShardName(name, shard, shards.length) : name,
      ...ggufHeader(keepsSplit ? own : withCountLast(own), members),
    };
  });
}
