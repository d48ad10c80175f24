import type { Warning } from '../errors.js';
import type { Source } from '../io/source.js';
import type { Importance, Subtensor } from '../tensor/draft.js';
import type { View } from '../tensor/view.js';
import type { StoredTensor } from '../tensor/weight.js';

export type OverflowPolicy = 'error' | 'clamp' | 'keep';

export interface PlannedTensor extends StoredTensor {
  readonly view: View;
  readonly importance?: Importance;
  readonly subtensor?: Subtensor;
  /** Why it has its type, for people. */
  readonly reason: string;
}

export interface PlannedFile {
  /** Relative to the output's folder. */
  readonly name: string;
  readonly bytes: number;
  /** Its first bytes: a container's header, or the whole of a generated side file. */
  readonly header: Uint8Array;
  /** In file order. Bytes that nothing covers are zero. */
  readonly tensors: readonly PlannedTensor[];
  /** For a side file that is copied whole, its name in the source folder. */
  readonly copyOf?: string;
}

/** Everything that a run will write, as plain data. The engine needs nothing else but the source files. */
export interface Plan {
  readonly files: readonly PlannedFile[];
  readonly dropped: readonly { readonly name: string; readonly reason: string }[];
  readonly warnings: readonly Warning[];
  /** Whether NaN and infinite floats pass with a warning. They can never be quantized. */
  readonly keepsNonFinite: boolean;
  /** Set for a cast that counts what becomes of every value. Otherwise an overflow is an error. */
  readonly overflow?: OverflowPolicy;
}

export function literalFile(name: string, content: string | Uint8Array): PlannedFile {
  const header = Buffer.from(content);
  return { name, bytes: header.length, header, tensors: [] };
}

export function copiedFile(source: Source, name: string): PlannedFile {
  return { name, bytes: source.size, header: new Uint8Array(), tensors: [], copyOf: source.name };
}
