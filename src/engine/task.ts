import type { OpenFile } from '../io/descriptor.js';
import type { Shuffle, ValueMap } from '../plan/view.js';

/** A worker reads a local file itself. Remote bytes were fetched into shared memory for it. */
export type Input = { readonly file: OpenFile; readonly offset: number } | { readonly fetched: Uint8Array };

/** A unit's stored values: `rows × columns` of `dtype`. */
export interface StoredUnit {
  readonly input: Input;
  readonly dtype: string;
  readonly rows: number;
  readonly columns: number;
}

export interface Destination {
  readonly file: OpenFile;
  readonly offset: number;
  readonly dtype: string;
  readonly shuffle?: Shuffle;
  readonly map?: ValueMap;
  /** Set to transpose: each column of the unit becomes part of an output row, and those lie this many bytes apart. */
  readonly transposedStride?: number;
}

/** With a destination a unit is converted and written. Without one it is measured. */
export interface Task extends StoredUnit {
  readonly destination?: Destination;
  /** One for each column that the unit encodes. */
  readonly importance?: Float32Array;
}
