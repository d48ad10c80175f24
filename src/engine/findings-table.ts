// Findings for each of a great many tensors or units, as rows of numbers. Objects would take twice the memory.
import type { Findings } from './findings.js';

/** A journal's entries have this order too. */
export const FINDINGS_KEYS = [
  'largest',
  'nan',
  'infinite',
  'overflowed',
  'exact',
  'rounded',
  'flushed',
  'sampledSquares',
  'errorSquares',
  'scrambled',
] as const satisfies readonly (keyof Findings)[];

/** Rows are added in blocks, so that growing copies nothing. */
const BLOCK_ROWS = 4096;

/** From numbers in the order of `FINDINGS_KEYS`. Those that are left out at the end are 0. */
export function findingsFrom(numbers: ArrayLike<number>): Findings {
  const findings: Partial<Record<keyof Findings, number>> = {};
  for (const [at, key] of FINDINGS_KEYS.entries()) findings[key] = numbers[at] ?? 0;
  return findings as Findings;
}

/** True where nothing was counted or sampled. The largest value alone is not reported. */
export const isUneventful = (findings: Findings): boolean =>
  FINDINGS_KEYS.every((key) => key === 'largest' || findings[key] === 0);

export class FindingsTable<Key> {
  readonly #rows = new Map<Key, number>();
  readonly #blocks: Float64Array[] = [];

  get(key: Key): Findings | undefined {
    const row = this.#rows.get(key);
    return row === undefined ? undefined : findingsFrom(this.#numbersOf(row));
  }

  set(key: Key, findings: Findings): void {
    const row = this.#rows.get(key) ?? this.#rows.size;
    this.#rows.set(key, row);
    this.#numbersOf(row).set(FINDINGS_KEYS.map((each) => findings[each]));
  }

  /** In the order in which they were first set. */
  *[Symbol.iterator](): Generator<[Key, Findings]> {
    for (const [key, row] of this.#rows) yield [key, findingsFrom(this.#numbersOf(row))];
  }

  #numbersOf(row: number): Float64Array {
    const index = Math.floor(row / BLOCK_ROWS);
    this.#blocks[index] ??= new Float64Array(BLOCK_ROWS * FINDINGS_KEYS.length);
    const start = (row % BLOCK_ROWS) * FINDINGS_KEYS.length;
    return this.#blocks[index].subarray(start, start + FINDINGS_KEYS.length);
  }
}
