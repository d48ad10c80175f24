import type { LocalFile } from '../io/descriptor.js';
import type { OverflowPolicy } from '../plan/plan.js';
import type { Reachable } from '../tensor/load-values.js';
import type { Extent } from '../tensor/values.js';
import type { Shuffle, ValueMap } from '../tensor/view.js';

/** A worker reads a local file itself. Remote bytes were fetched into shared memory for it. */
export type Input = { readonly file: LocalFile; readonly offset: number } | { readonly fetched: Uint8Array };

/** A unit's stored values: `rows × columns` of `dtype`, with an input for each part of that encoding unless it is packed. */
export interface StoredUnit {
  readonly inputs: readonly Input[];
  readonly extent: Extent;
  /** What a packed run reads. */
  readonly reachable: readonly Reachable[];
  readonly dtype: string;
  readonly rows: number;
  readonly columns: number;
}

/** Where a tensor's bytes lie in a file: from `offset` on, in one piece or in slices `stride` bytes apart. */
export interface Placement {
  readonly offset: number;
  readonly bytes: number;
  readonly slices?: { readonly bytes: number; readonly stride: number };
}

export interface FileOutput extends Placement {
  readonly file: LocalFile;
}

/** Scales that are held back go to shared memory. */
export type Output = FileOutput | { readonly memory: Uint8Array };

export interface Conversion {
  readonly dtype: string;
  /** One for each part of the encoding. */
  readonly outputs: readonly Output[];
  /** Where the unit's first value goes, in values from the start of the tensor. */
  readonly start: number;
  /** Set where the codes stay as they are. */
  readonly repacks?: boolean;
  readonly shuffle?: Shuffle;
  readonly map?: ValueMap;
  /** The float type that mapped values are rounded to first. */
  readonly mapType?: string;
  /** Set to transpose: each column of the unit becomes part of an output row, which has this many values. */
  readonly transposedRowLength?: number;
  /** Set for a cast that counts what becomes of every value. */
  readonly overflow?: OverflowPolicy;
}

/** Types to encode a unit in, only to learn their errors. */
export interface Trial {
  readonly dtypes: readonly string[];
  readonly shuffle?: Shuffle;
  /** Set to transpose: this many of the unit's columns, evenly spaced, are the rows to try. */
  readonly takenColumns?: number;
}

/** With a destination a unit is converted and written. With neither that nor a trial it is measured. */
export interface Task extends StoredUnit {
  readonly conversion?: Conversion;
  readonly trial?: Trial;
  /** One for each column that the unit encodes. */
  readonly importance?: Float32Array;
}
