/** Enough to hide a server's latency without flooding it. */
const AT_ONCE = 16;

export async function mapInBatches<Item, Result>(
  items: readonly Item[],
  action: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let start = 0; start < items.length; start += AT_ONCE) {
    // All settle before any failure is thrown, so the first item's fault is the one reported on every run.
    for (const outcome of await Promise.allSettled(items.slice(start, start + AT_ONCE).map(action))) {
      if (outcome.status === 'rejected') throw outcome.reason;
      results.push(outcome.value);
    }
  }
  return results;
}
