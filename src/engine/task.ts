// What the engine's worker is asked, and what it answers.

import { encodingOf } from '../tensor/encoding.js';
import type { Shuffle } from '../tensor/view.js';
import type { Conversion } from './chunk.js';
import type { Findings } from './findings.js';
import type { StoredUnit } from './load-unit.js';
import type { Outputs, Written } from './store.js';

interface Writing {
  readonly unit: StoredUnit;
  readonly conversion: Conversion & Outputs;
  /** Where the unit's first value goes, in values from the start of the tensor. */
  readonly start: number;
}

/** A copy keeps the stored bytes, and a repack the codes. Only `encode` rounds the values again. */
export interface RowsTask extends Writing {
  readonly kind: 'copy' | 'repack' | 'encode';
  readonly shuffle?: Shuffle;
}

/** Each column of the unit becomes part of an output row, which has `rowLength` values. */
export interface TransposeTask extends Writing {
  readonly kind: 'transpose';
  readonly rowLength: number;
}

/** Reads back what a unit wrote. */
export interface ChecksumTask {
  readonly kind: 'checksum';
  readonly written: readonly Written[];
}

export interface FinishedUnit {
  readonly checksum: bigint;
  readonly findings: Findings;
}

/** Whole blocks are moved as they are. Smaller pieces lie within a row, and are moved once decoded. */
export function splitsBlocks(shuffle: Shuffle | undefined, dtype: string): boolean {
  return shuffle !== undefined && shuffle.width % encodingOf(dtype).blockValues !== 0;
}
