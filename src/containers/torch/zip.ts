// The format since PyTorch 1.6: an uncompressed zip file with NAME/data.pkl, and NAME/data/KEY for each storage.
import type { Entry } from 'yauzl';
import { WeightsmithError } from '../../errors.js';
import { mapInBatches } from '../../io/batches.js';
import { readRange, type Source } from '../../io/source.js';
import { badHeader, truncated } from '../stored-tensor.js';
import { unsupported } from './faults.js';
import { HeldSource } from './held-source.js';
import { InstructionReader } from './instructions.js';
import { readPickle } from './pickle.js';
import type { Archive, ByteRange } from './storage.js';
import { entryName, readZipDirectory, type ZipDirectory } from './zip-directory.js';

const PICKLE_NAME = 'data.pkl';
const LOCAL_HEADER_BYTES = 30;
const ALIGNMENT = 64;
/** A padding field's own 4 bytes, up to 63 of padding, and a zip64 field. */
const MOST_EXTRA_BYTES = 4 + 63 + 28;
/** The record of sizes that follows an entry's data, without zip64 and with it. */
const DESCRIPTOR_BYTES = [16, 24];
const HAS_DESCRIPTOR = 0x8;

/**
 * Asking for each entry's own header would take a request for each tensor. But PyTorch writes entries back to back
 * and aligns their data, so each start follows from the next entry's place:
 *
 *   header | name | padding | data, on a multiple of 64 | descriptor | next header
 *
 * Gives nothing unless every entry is laid out so, which another zip program's are not.
 */
function startsInTorchLayout(entries: readonly Entry[]): Map<Entry, number> {
  const starts = new Map<Entry, number>();
  for (const [index, entry] of entries.entries()) {
    const next = entries[index + 1];
    if (!next || entry.compressedSize === 0) continue;
    const start = DESCRIPTOR_BYTES.map((bytes) => next.relativeOffsetOfLocalHeader - bytes - entry.compressedSize).find(
      (offset) => offset % ALIGNMENT === 0,
    );
    if (start === undefined || !(entry.generalPurposeBitFlag & HAS_DESCRIPTOR)) return new Map();
    const extraBytes = start - entry.relativeOffsetOfLocalHeader - LOCAL_HEADER_BYTES - entry.fileNameLength;
    if (extraBytes < 0 || extraBytes > MOST_EXTRA_BYTES) return new Map();
    starts.set(entry, start);
  }
  return starts;
}

function extentFinder(source: Source, { entries, dataStart }: ZipDirectory): (entry: Entry) => Promise<ByteRange> {
  const starts = startsInTorchLayout(entries);
  return async (entry) => {
    if (entry.compressionMethod !== 0 || entry.isEncrypted()) {
      const found = `has ${entryName(entry)} ${entry.isEncrypted() ? 'encrypted' : 'compressed'}, which torch.save never does`;
      throw unsupported(source, found, 'Unzip it and zip it again with `zip -0 -r`, or save it again from PyTorch.');
    }
    if (entry.compressedSize === 0) return { offset: 0, bytes: 0 };
    const offset = starts.get(entry) ?? (await dataStart(entry));
    if (offset + entry.compressedSize > source.size)
      throw truncated(source, offset + entry.compressedSize, entryName(entry));
    return { offset, bytes: entry.compressedSize };
  };
}

async function checkByteOrder(source: Source, { offset, bytes }: ByteRange): Promise<void> {
  const order = Buffer.from(await readRange(source, offset, Math.min(bytes, 16))).toString();
  if (order === 'little') return;
  if (order !== 'big') throw badHeader(source, 'its byteorder is neither little nor big');
  throw unsupported(source, 'is big-endian', 'Load it in PyTorch on a little-endian machine, and save it again.');
}

export async function openZip(file: Source): Promise<Archive> {
  const source = new HeldSource(file);
  const directory = await readZipDirectory(source);
  const byName = new Map(directory.entries.map((entry) => [entryName(entry), entry]));
  const [pickleName, pickle] = [...byName].find(([name]) => /^([^/]*\/)?data\.pkl$/.test(name)) ?? [];
  if (!pickleName || !pickle) {
    throw new WeightsmithError(
      'unknown-format',
      `${file.location} is a zip file without the ${PICKLE_NAME} that torch.save writes. If it holds a model, unzip it first.`,
    );
  }
  const entryAt = (name: string): Entry | undefined => byName.get(pickleName.slice(0, -PICKLE_NAME.length) + name);
  if (entryAt('constants.pkl')) {
    const remedy = 'Save its weights with torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE).';
    throw unsupported(file, 'is a TorchScript archive, which is a program', remedy);
  }

  const extentOf = extentFinder(source, directory);
  const { offset, bytes } = await extentOf(pickle);
  const byteOrder = entryAt('byteorder');
  if (byteOrder) await checkByteOrder(source, await extentOf(byteOrder));
  const { root } = await readPickle(new InstructionReader(source, offset, bytes));

  const locate = async (keys: ReadonlySet<string>): Promise<Map<string, ByteRange>> => {
    const extents = new Map<string, ByteRange>();
    await mapInBatches([...keys], async (key) => {
      const entry = entryAt(`data/${key}`);
      if (entry) extents.set(key, await extentOf(entry));
    });
    return extents;
  };
  return { root, locate };
}
