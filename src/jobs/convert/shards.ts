import type { SafetensorsMetadata } from '../../containers/safetensors/format.js';
import { INDEX_NAME, shardIndexText, shardName } from '../../containers/safetensors/shard-index.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import { literalFile, type PlannedFile } from '../../plan/plan.js';
import { fillShards } from '../../plan/shards.js';
import { type TypedTensor, tensorBytes } from '../draft.js';

/** Shards filled in the order given, and a fresh index. With `mlxParameters` the index is mlx-lm's. */
export function planShards(
  tensors: readonly TypedTensor[],
  metadata: SafetensorsMetadata,
  limit: number,
  mlxParameters?: number,
): PlannedFile[] {
  const shards = fillShards(tensors, tensorBytes, limit);
  const files = shards.map((members, index) => ({
    name: shardName(index, shards.length),
    ...safetensorsHeader(metadata, members),
  }));
  return tensors.length === 0 ? files : [...files, literalFile(INDEX_NAME, shardIndexText(files, mlxParameters))];
}
