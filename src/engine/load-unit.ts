// In a worker: brings a unit's stored values into the kernels' memory, where the subtensors of an encoding lie together,
// block by block.
import { type LocalFile, readExactly } from '../io/descriptor.js';
import type { Kernels } from '../kernels/kernels.js';
import { byteLength, encodingOf } from '../tensor/encoding.js';
import { loadSubtensors, type Reachable, subtensorRoom, ValueLoader } from '../tensor/load-values.js';
import type { Extent } from '../tensor/values.js';
import type { Shuffle } from '../tensor/view.js';
import { copyBytes } from '../threads/shared-memory.js';

// Registers the schemes' encodings and unpackers in this thread.
import '../quant/index.js';

/** A worker reads a local file itself. Remote bytes were fetched into shared memory for it. */
export type Input =
  | { readonly kind: 'file'; readonly file: LocalFile; readonly offset: number }
  | { readonly kind: 'fetched'; readonly fetched: Uint8Array };

/** `rows × columns` values of `dtype`, with an input for each subtensor of that encoding unless the extent is packed. */
export interface StoredUnit {
  readonly inputs: readonly Input[];
  readonly extent: Extent;
  /** What a packed extent reads. */
  readonly reachable: readonly Reachable[];
  readonly dtype: string;
  readonly rows: number;
  readonly columns: number;
  /** One for each column that is encoded. */
  readonly importance?: Float32Array;
}

export const floatBytes = (count: number): number => byteLength('F32', count);

/** Fills `target` with an input's bytes from `start` on. */
export function readInput(input: Input, start: number, target: Uint8Array): void {
  if (input.kind === 'file') readExactly(input.file, input.offset + start, target);
  else copyBytes(input.fetched.subarray(start, start + target.length), target);
}

/**
 * Lays out the kernels' memory, with further regions of these `sizes`, and gives the addresses. The unit's values are at
 * `loaded`, and its importances at `importance`, which is 0 if it has none.
 */
export function loadUnit<Name extends string>(
  kernels: Kernels,
  { inputs, extent, reachable, dtype, importance }: StoredUnit,
  sizes: Readonly<Record<Name, number>>,
): Record<Name | 'loaded' | 'importance', number> {
  const { values } = extent;
  const at = kernels.reserve<Name | 'loaded' | 'subtensor' | 'importance'>({
    loaded: byteLength(dtype, values),
    subtensor: subtensorRoom(dtype, values),
    importance: importance?.byteLength ?? 0,
    ...sizes,
  });
  const read = (subtensor: number, target: Uint8Array): void => readInput(inputs[subtensor] as Input, 0, target);
  if (extent.packed) new ValueLoader(kernels, reachable).fill({ dtype, extents: [extent] }, 0, values, at.loaded);
  else loadSubtensors(kernels, dtype, values, read, at.loaded, at.subtensor);
  if (!importance) return { ...at, importance: 0 };
  kernels.floats(at.importance, importance.length).set(importance);
  return at;
}

/** Copies `count` values to `to`, with their pieces in a new order. */
export function shuffled(
  kernels: Kernels,
  dtype: string,
  count: number,
  { width, order }: Shuffle,
  from: number,
  to: number,
): number {
  const source = kernels.bytes(from, byteLength(dtype, count));
  const target = kernels.bytes(to, source.length);
  const pieceBytes = byteLength(dtype, width);
  for (let group = 0; group < source.length; group += order.length * pieceBytes) {
    for (const [place, piece] of order.entries()) {
      const start = group + piece * pieceBytes;
      target.set(source.subarray(start, start + pieceBytes), group + place * pieceBytes);
    }
  }
  return to;
}

/** Whole blocks are moved as they are. Smaller pieces lie within a row, and are moved once decoded. */
export function splitsBlocks(shuffle: Shuffle | undefined, dtype: string): boolean {
  return shuffle !== undefined && shuffle.width % encodingOf(dtype).blockValues !== 0;
}
