/**
 * Fills each shard in turn, up to `limit`. There is always one shard. An item above the limit gets a shard to itself,
 * which transformers puts before the shard that it is filling, and other tools after.
 */
export function fillShards<Item>(
  items: readonly Item[],
  bytesOf: (item: Item) => number,
  limit: number,
  oversized: 'before' | 'after' = 'after',
): Item[][] {
  let shard: Item[] = [];
  const shards = [shard];
  let used = 0;
  for (const item of items) {
    const bytes = bytesOf(item);
    if (bytes > limit && oversized === 'before') {
      shards.splice(-1, 0, [item]);
      continue;
    }
    if (shard.length > 0 && used + bytes > limit) {
      shard = [];
      shards.push(shard);
      used = 0;
    }
    shard.push(item);
    used += bytes;
  }
  return shard.length === 0 && shards.length > 1 ? shards.slice(0, -1) : shards;
}
