import { WeightsmithError } from '../../errors.js';
import { staysInFolder } from '../../io/relative-name.js';
import { readWhole, type Source } from '../../io/source.js';
import type { StoredTensor } from '../../tensor/weight.js';
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { compareBytewise } from '../../text/order.js';
import { MAX_TENSORS, tooManyTensors } from '../stored-tensor.js';

export const INDEX_NAME = 'model.safetensors.index.json';
export const SINGLE_FILE_NAME = 'model.safetensors';

/** From each tensor's name to the name of its shard. */
export type ShardIndex = ReadonlyMap<string, string>;

export async function readShardIndex(source: Source): Promise<ShardIndex> {
  const { weight_map: weightMap } = parseJsonObject(await readWhole(source), source.location);
  const count = isJsonObject(weightMap) ? Object.keys(weightMap).length : 0;
  if (count > MAX_TENSORS) throw tooManyTensors(source.location);
  if (!isJsonObject(weightMap) || count === 0) {
    const remedy = 'Name the model folder, its index or a weight file.';
    throw new WeightsmithError(
      'bad-index',
      `${source.location} is not a shard index: it has no weight_map that lists tensors. ${remedy}`,
    );
  }
  const index = new Map<string, string>();
  for (const [tensor, shard] of Object.entries(weightMap)) {
    const name = typeof shard === 'string' ? shard.replace(/^(\.\/)+/, '') : '';
    if (!staysInFolder(name)) {
      const found = `places ${tensor} in ${JSON.stringify(shard)}, which is not a file within its folder`;
      throw new WeightsmithError('bad-index', `${source.location} ${found}. Mend the index, or download it again.`);
    }
    index.set(tensor, name);
  }
  return index;
}

export function shardName(index: number, count: number): string {
  const fiveDigits = (number: number): string => String(number).padStart(5, '0');
  return count === 1 ? SINGLE_FILE_NAME : `model-${fiveDigits(index + 1)}-of-${fiveDigits(count)}.safetensors`;
}

/** As transformers writes it, or given the number of parameters, as mlx-lm does. */
export function shardIndexText(
  shards: readonly { name: string; tensors: readonly StoredTensor[] }[],
  mlxParameters?: number,
): string {
  const entries = shards.flatMap((shard) => shard.tensors.map((tensor) => ({ tensor, shard: shard.name })));
  entries.sort((a, b) => compareBytewise(a.tensor.name, b.tensor.name));
  const index = {
    metadata: {
      total_size: entries.reduce((sum, { tensor }) => sum + tensor.bytes, 0),
      total_parameters: mlxParameters,
    },
    weight_map: Object.fromEntries(entries.map(({ tensor, shard }) => [tensor.name, shard])),
  };
  return mlxParameters === undefined ? `${JSON.stringify(index, null, 2)}\n` : JSON.stringify(index, null, 4);
}
