/** Fills each shard in turn, up to `limit`. An item above the limit gets a shard to itself. There is always one shard. */
export function fillShards<Item>(items: readonly Item[], bytesOf: (item: Item) => number, limit: number): Item[][] {
  let shard: Item[] = [];
  const shards = [shard];
  let used = 0;
  for (const item of items) {
    const bytes = bytesOf(item);
    if (shard.length > 0 && used + bytes > limit) {
      shard = [];
      shards.push(shard);
      used = 0;
    }
    shard.push(item);
    used += bytes;
  }
  return shards;
}
