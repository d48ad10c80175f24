import { WeightsmithError } from '../../errors.js';
import type { Source } from '../../io/source.js';

/** Where one tensor's sums of squared inputs lie in the file, as f32: a row for each expert. */
export interface ImportanceEntry {
  readonly offset: number;
  readonly values: number;
  /** What the sums are divided by: one number for all of them, or one for each expert. */
  readonly counts: readonly number[];
}

/** An importance matrix from llama-imatrix. Its sums stay in the file. */
export interface ImportanceMatrix {
  readonly source: Source;
  readonly entries: ReadonlyMap<string, ImportanceEntry>;
  /** The text that it was measured on, and how many chunks of it. */
  readonly dataset: string | undefined;
  readonly chunks: number;
}

export function badMatrix(source: Source, fault: string): WeightsmithError {
  return new WeightsmithError(
    'bad-imatrix',
    `${source.location} is not a usable importance matrix: ${fault}. Make it again with llama-imatrix.`,
  );
}
