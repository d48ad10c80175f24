// A plan: everything that a run will write, as plain data, with what planners make one from and how it is described.

import {
  MAX_AXES,
  MAX_FILES,
  MAX_HEADER_BYTES,
  MAX_NAME_CHARACTERS,
  MAX_TENSORS,
} from '../containers/stored-tensor.js';
import type { Warning } from '../errors.js';
import type { Source } from '../io/source.js';
import { type Importance, type Subtensor, type Treatment, treatmentOf } from '../tensor/draft.js';
import { roundsScales } from '../tensor/repack.js';
import type { Role } from '../tensor/roles.js';
import { sourceNames, type View } from '../tensor/view.js';
import type { StoredTensor } from '../tensor/weight.js';
import { jsonPieces } from '../text/json-pieces.js';
import { readableRecord } from '../text/json-record.js';
import { FEWER_TENSORS, limitExceeded, MAX_WHOLE_BYTES } from '../text/limits.js';

export type OverflowPolicy = 'error' | 'clamp' | 'keep';

export interface PlannedTensor extends StoredTensor {
  readonly view: View;
  readonly role?: Role;
  readonly importance?: Importance;
  readonly isRefined?: boolean;
  readonly peers?: readonly View[];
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
  /** Set for JSON that is read in pieces, and so may be larger than other side files. */
  readonly isRecord?: boolean;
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
  /** Set where the files are those of several outputs, whose tensors have the same view objects. Each is read once. */
  readonly sharesViews?: boolean;
  /** Set where the source's model card is not copied, since it would tell of other files. */
  readonly hasOwnCard?: boolean;
}

export function literalFile(name: string, content: string | Uint8Array): PlannedFile {
  const header = typeof content === 'string' ? Buffer.from(content) : content;
  return { name, bytes: header.length, header, tensors: [] };
}

/** For an audit, which has an entry for each tensor. */
export function recordFile(name: string, record: object): PlannedFile {
  const header = Buffer.concat([...readableRecord(jsonPieces(record), name, FEWER_TENSORS)]);
  return { name, bytes: header.length, header, tensors: [], isRecord: true };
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

function checkFileLimits({ name, header, tensors, isRecord }: PlannedFile, location: string): void {
  for (const tensor of tensors) {
    if (tensor.name.length > MAX_NAME_CHARACTERS) {
      const what = `characters in a name, at ${tensor.name.slice(0, 40)}…`;
      throw limitExceeded(location, MAX_NAME_CHARACTERS, what, 'Give the tensor a shorter name.');
    }
    if (tensor.shape.length > MAX_AXES) {
      throw limitExceeded(location, MAX_AXES, `axes, in tensor ${tensor.name}`, 'Give the tensor another shape.');
    }
  }
  if (isRecord || !name.endsWith('.json')) return;
  if (header.length > MAX_WHOLE_BYTES) throw limitExceeded(location, MAX_WHOLE_BYTES, 'bytes', FEWER_TENSORS);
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
  for (const file of files) checkFileLimits(file, `${file.name} for ${destination}`);
}

/** A planned tensor as dry runs and receipts show it. */
export interface TensorDescription extends StoredTensor {
  /** The stored tensors that it is made from, and their type. Empty for one that is computed from the config. */
  readonly from: readonly string[];
  readonly fromDtype: string;
  readonly treatment: Treatment;
  /** For a repacked tensor: whether its scales may not fit their new type exactly. */
  readonly roundsScales?: boolean;
  /** Set where a better search than the reference tool's chose its scales. */
  readonly refined?: boolean;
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
    ...(tensor.isRefined ? { refined: true } : {}),
    reason,
  };
}
