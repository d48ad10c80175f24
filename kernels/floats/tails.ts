/** Converters take values in batches of this many. */
export const BATCH: usize = 8;

const PADDED_SOURCE = memory.data(8 * i32(BATCH), 16);
const PADDED_DESTINATION = memory.data(8 * i32(BATCH), 16);

/** Converts any count. The last, partial batch goes through working space, so nothing past either end is touched. */
export function convertWithTail<From, To>(
  source: usize,
  destination: usize,
  count: usize,
  convertBatches: (source: usize, destination: usize, count: usize) => void,
): void {
  const tail = count % BATCH;
  const whole = count - tail;
  convertBatches(source, destination, whole);
  if (tail === 0) return;
  memory.copy(PADDED_SOURCE, source + whole * sizeof<From>(), tail * sizeof<From>());
  convertBatches(PADDED_SOURCE, PADDED_DESTINATION, BATCH);
  memory.copy(destination + whole * sizeof<To>(), PADDED_DESTINATION, tail * sizeof<To>());
}
