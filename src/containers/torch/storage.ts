import type { Source } from '../../io/source.js';
import { isSizeList } from '../stored-tensor.js';
import { TORCH_TYPES, type TorchType } from './dtypes.js';
import { badPickle, unsupported } from './faults.js';
import { isKind, type Reference, type Value } from './values.js';

/** A run of elements in the file, which any number of tensors may view. */
export interface Storage {
  readonly key: string;
  readonly type: TorchType;
  readonly elements: number;
  /** Early releases could save a storage that is a part of another. This is where it begins in the whole. */
  readonly firstElement: number;
}

export interface ByteRange {
  readonly offset: number;
  readonly bytes: number;
}

/** What the zip format and the legacy one both come down to. */
export interface Archive {
  readonly root: Value;
  /** Finds storages by their keys. One that the file lacks is left out. */
  locate(keys: ReadonlySet<string>): Promise<ReadonlyMap<string, ByteRange>>;
}

const MAX_KEY_CHARACTERS = 100;

/** Reads `('storage', class, key, device, elements[, part])`. Other references, to a module's source, give undefined. */
export function storageOf(source: Source, { id }: Reference): Storage | undefined {
  if (!Array.isArray(id) || id[0] !== 'storage') return undefined;
  const [, storageClass, key, , elements, part] = id;
  const sizes = [elements, Array.isArray(part) ? part[1] : 0];
  const hasKey = typeof key === 'string' && key.length <= MAX_KEY_CHARACTERS;
  if (!isKind(storageClass, 'name') || !hasKey || !isSizeList(sizes)) {
    throw badPickle(source, 'a storage lacks its class, its key or its size');
  }
  const type = TORCH_TYPES.get(storageClass.name);
  if (!type) throw unsupported(source, `has a storage of the unknown class ${storageClass.name}`);
  return { key, type, elements: sizes[0] as number, firstElement: sizes[1] as number };
}
