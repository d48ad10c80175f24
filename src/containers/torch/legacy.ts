// The format before PyTorch 1.6:
//
//   pickles: magic number | version | system facts | the saved object | the storages' keys
//   then for each key:  its number of elements, in 8 bytes | its elements, little-endian on any machine
import { WeightsmithError } from '../../errors.js';
import { readRange, type Source } from '../../io/source.js';
import { badHeader, truncated } from '../stored-tensor.js';
import { badPickle, SAVE_AGAIN, unsupported } from './faults.js';
import { InstructionReader } from './instructions.js';
import { readPickle } from './pickle.js';
import { hasLegacyMagic } from './signature.js';
import { type Archive, type ByteRange, type Storage, storageOf } from './storage.js';
import type { Reference } from './values.js';

const VERSION = 1001;
const COUNT_BYTES = 8;

function storagesByKey(source: Source, references: readonly Reference[]): Map<string, Storage> {
  const storages = new Map<string, Storage>();
  for (const reference of references) {
    const storage = storageOf(source, reference);
    if (storage && !storages.has(storage.key)) storages.set(storage.key, storage);
  }
  return storages;
}

export async function openLegacy(source: Source, start: Uint8Array): Promise<Archive> {
  if (!hasLegacyMagic(start)) {
    throw new WeightsmithError(
      'unknown-format',
      `${source.location} is a pickle that torch.save did not write. ${SAVE_AGAIN}`,
    );
  }
  const reader = new InstructionReader(source, 0);
  await readPickle(reader);
  const { root: version } = await readPickle(reader);
  if (version !== VERSION) throw unsupported(source, `is not of version ${VERSION} of PyTorch's legacy format`);
  await readPickle(reader);
  const { root, references } = await readPickle(reader);
  const { root: keys } = await readPickle(reader);
  if (!Array.isArray(keys)) throw badPickle(source, 'it does not list its storages');

  const storages = storagesByKey(source, references);
  const extents = new Map<string, ByteRange>();
  let end = reader.offset;
  let last: { countOffset: number; storage: Storage } | undefined;
  for (const key of keys) {
    const storage = typeof key === 'string' ? storages.get(key) : undefined;
    if (!storage) throw badPickle(source, 'it lists a storage that nothing uses');
    const range = { offset: end + COUNT_BYTES, bytes: storage.elements * storage.type.bytes };
    extents.set(storage.key, range);
    last = { countOffset: end, storage };
    end = range.offset + range.bytes;
  }
  if (end > source.size) throw truncated(source, end, 'its storages');
  // The last count is in its place only if every size before it is right, so one read checks them all.
  if (last) {
    const count = Number(Buffer.from(await readRange(source, last.countOffset, COUNT_BYTES)).readBigUInt64LE());
    if (count !== last.storage.elements) throw badHeader(source, 'its storages have other sizes than its pickle says');
  }
  return { root, locate: async () => extents };
}
