// A plan: everything that a run will write, as plain data, with what planners make one from and how it is described.

import { MAX_FILES, MAX_HEADER_BYTES, MAX_TENSORS } from '../containers/stored-tensor.js';
import type { Warning } from '../errors.js';
import type { Source } from '../io/source.js';
import { type Importance, type Subtensor, type Treatment, treatmentOf } from '../tensor/draft.js';
import { roundsScales } from '../tensor/repack.js';
import type { Role } from '../tensor/roles.js';
import { sourceNames, type View } from '../tensor/view.js';
import type { StoredTensor } from '../tensor/weight.js';
import { limitExceeded } from '../text/limits.js';
export type OverflowPolicy = 'error' | 'clamp' | 'keep';

export interface PlannedTensor extends StoredTensor {
  readonly view: View;
  readonly role?: Role;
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

/** The engine needs nothing else but the source files. */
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

/** The file as far as its header, and zeros from there on. */
export function headerSource({ name, bytes, header }: PlannedFile): Source {
  const read = async (offset: number, target: Uint8Array): Promise<void> =>
    target.fill(0).set(header.subarray(offset, offset + target.length));
  return { name, location: name, size: bytes, read };
}

/**
 * Fills each shard in turn, up to `limit`. There is always one shard. An item above the limit gets a shard to itself,
 * which transformers puts before the shard that it is filling, and other tools after.
 */
export function fillShards<Item>(
  items: readonly Item[],
  bytesOf: (item: Item) => number,
  limit: number,
  oversized: 'before' | 'after' = 'after',
): Item[][] {
  let shard: Item[] = [];
  const shards = [shard];
  let used = 0;
  for (const item of items) {
    const bytes = bytesOf(item);
    if (bytes > limit && oversized === 'before') {
      shards.splice(-1, 0, [item]);
      continue;
    }
    if (shard.length > 0 && used + bytes > limit) {
      shard = [];
      shards.push(shard);
      used = 0;
    }
    shard.push(item);
    used += bytes;
  }
  return shard.length === 0 && shards.length > 1 ? shards.slice(0, -1) : shards;
}

/** Refuses an output that could not be read back. */
export function checkPlanLimits({ files }: Plan, destination: string): void {
  const output = `The output for ${destination}`;
  const shards = files.filter(({ tensors }) => tensors.length > 0);
  if (shards.length > MAX_FILES) throw limitExceeded(output, MAX_FILES, 'shards', 'Raise --max-shard-size.');
  if (shards.reduce((sum, { tensors }) => sum + tensors.length, 0) > MAX_TENSORS) {
    throw limitExceeded(output, MAX_TENSORS, 'tensors', 'Choose a type that stores a weight in fewer tensors.');
  }
  if (shards.some(({ header }) => header.length > MAX_HEADER_BYTES)) {
    throw limitExceeded(output, MAX_HEADER_BYTES, 'bytes of header', 'Lower --max-shard-size.');
  }
}

/** A planned tensor as dry runs and receipts show it. */
export interface TensorDescription extends StoredTensor {
  /** The stored tensors that it is made from, and their type. Empty for one that is computed from the config. */
  readonly from: readonly string[];
  readonly fromDtype: string;
  readonly treatment: Treatment;
  /** For a repacked tensor: whether its scales may not fit their new type exactly. */
  readonly roundsScales?: boolean;
  /** Why it has its type. For people: the wording may change. */
  readonly reason: string;
}

export function describeTensor(tensor: PlannedTensor): TensorDescription {
  const { name, dtype, shape, offset, bytes, stride, view, subtensor, reason } = tensor;
  const weightType = subtensor?.encoded ? subtensor.weight.dtype : dtype;
  const treatment = treatmentOf(view, weightType);
  return {
    name,
    dtype,
    shape,
    offset,
    bytes,
    ...(stride === undefined ? {} : { stride }),
    from: sourceNames(view),
    fromDtype: view.dtype,
    treatment,
    ...(treatment === 'repacked' ? { roundsScales: roundsScales(view, weightType) } : {}),
    reason,
  };
}
