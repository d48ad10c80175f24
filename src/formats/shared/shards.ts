import type { SafetensorsMetadata } from '../../containers/safetensors/format.js';
import { INDEX_NAME, shardIndexText, shardName } from '../../containers/safetensors/shard-index.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import { literalFile, type PlannedFile } from '../../plan/plan.js';
import { fillShards } from '../../plan/shards.js';
import { type TypedTensor, tensorBytes } from '../../tensor/draft.js';

/**
 * Shards filled in the order given, and a fresh index. Each group of tensors stays in one shard.
 * With `mlxParameters` the shards and the index are mlx-lm's.
 */
export function planShards(
  groups: readonly (readonly TypedTensor[])[],
  metadata: SafetensorsMetadata,
  limit: number,
  mlxParameters?: number,
): PlannedFile[] {
  const bytesOf = (group: readonly TypedTensor[]): number => group.reduce((sum, each) => sum + tensorBytes(each), 0);
  const shards = fillShards(groups, bytesOf, limit, mlxParameters === undefined ? 'before' : 'after');
  const files = shards.map((members, index) => ({
    name: shardName(index, shards.length),
    ...safetensorsHeader(metadata, members.flat()),
  }));
  return groups.length === 0 ? files : [...files, literalFile(INDEX_NAME, shardIndexText(files, mlxParameters))];
}
