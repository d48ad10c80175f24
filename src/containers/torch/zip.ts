// The format since PyTorch 1.6: an uncompressed zip file with NAME/data.pkl, and NAME/data/KEY for each storage.

import type { Entry, ZipFile } from 'yauzl';
import { WeightsmithError } from '../../errors.js';
import { mapInBatches, readRange, type Source } from '../../io/source.js';
import { badHeader, MAX_HEADER_BYTES, truncated } from '../stored-tensor.js';
import { InstructionReader, pastLimit, unsupported } from './instructions.js';
import { readPickle } from './pickle.js';
import type { Archive, ByteRange } from './tensor.js';

/** A source that answers from memory where it can, since a zip reader makes many tiny reads and each may be a request. */
class HeldSource implements Source {
  readonly name: string;
  readonly location: string;
  readonly size: number;
  readonly #source: Source;
  readonly #held: { readonly offset: number; readonly bytes: Uint8Array }[] = [];

  constructor(source: Source) {
    this.name = source.name;
    this.location = source.location;
    this.size = source.size;
    this.#source = source;
  }

  /** Reads as much of a range as the file has, and keeps it. */
  async hold(start: number, end: number): Promise<void> {
    const offset = Math.max(0, start);
    const length = Math.min(end, this.size) - offset;
    if (length > 0) this.#held.push({ offset, bytes: await readRange(this, offset, length) });
  }

  async read(offset: number, target: Uint8Array): Promise<void> {
    const end = offset + target.length;
    const block = this.#held.find((each) => each.offset <= offset && end <= each.offset + each.bytes.length);
    if (block) target.set(block.bytes.subarray(offset - block.offset, end - block.offset));
    else await this.#source.read(offset, target);
  }
}

const MAX_ZIP_ENTRIES = 100_000;
/** The record that ends a zip file lies within 64 KiB of its end. The rest usually covers the whole directory. */
const TAIL_BYTES = 128 * 1024;

interface ZipDirectory {
  /** In file order. */
  readonly entries: readonly Entry[];
  /** Reads the entry's own header, which alone says where its data starts. */
  dataStart(entry: Entry): Promise<number>;
}

function entryName(entry: Entry): string {
  return entry.fileNameRaw.toString();
}

function explain(source: Source, error: unknown): unknown {
  if (error instanceof WeightsmithError || !(error instanceof Error)) return error;
  if (!/^end of central directory/i.test(error.message)) return badHeader(source, `as a zip file, ${error.message}`);
  const message = `${source.location} is truncated: it starts as a PyTorch zip file, but has no directory at its end. Download or copy it again.`;
  return new WeightsmithError('truncated', message);
}

type ReadCallback = (error: Error | null) => void;

async function openZipFile(source: Source): Promise<ZipFile> {
  const { default: yauzl } = await import('yauzl');
  class SourceReader extends yauzl.RandomAccessReader {
    override read(buffer: Buffer, at: number, length: number, offset: number, done: ReadCallback): void {
      const reading =
        offset + length > source.size
          ? Promise.reject(truncated(source, offset + length, 'its zip directory'))
          : source.read(offset, buffer.subarray(at, at + length));
      reading.then(() => done(null), done);
    }
  }
  // Names stay as bytes. They are only compared, never used as paths.
  const options = { autoClose: false, decodeStrings: false };
  return yauzl.fromRandomAccessReaderPromise(new SourceReader(), source.size, options);
}

async function readZipDirectory(source: HeldSource): Promise<ZipDirectory> {
  const fail = (error: unknown): never => {
    throw explain(source, error);
  };
  await source.hold(source.size - TAIL_BYTES, source.size);
  const zip = await openZipFile(source).catch(fail);
  if (zip.entryCount > MAX_ZIP_ENTRIES) throw pastLimit(source, MAX_ZIP_ENTRIES, 'zip entries');
  const directoryStart = Number(zip.readEntryCursor);
  if (source.size - directoryStart > MAX_HEADER_BYTES)
    throw pastLimit(source, MAX_HEADER_BYTES, 'bytes of zip directory');
  await source.hold(directoryStart, source.size);

  const entries: Entry[] = [];
  try {
    for await (const entry of zip.eachEntry()) entries.push(entry);
  } catch (error) {
    fail(error);
  }
  entries.sort((a, b) => a.relativeOffsetOfLocalHeader - b.relativeOffsetOfLocalHeader);
  const dataStart = async (entry: Entry): Promise<number> =>
    (await zip.readLocalFileHeaderPromise(entry, { minimal: true }).catch(fail)).fileDataStart;
  return { entries, dataStart };
}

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

function rangeFinder(source: Source, { entries, dataStart }: ZipDirectory): (entry: Entry) => Promise<ByteRange> {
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
    const message = `${file.location} is a zip file without the ${PICKLE_NAME} that torch.save writes. If it holds a model, unzip it first.`;
    throw new WeightsmithError('unknown-format', message);
  }
  const entryAt = (name: string): Entry | undefined => byName.get(pickleName.slice(0, -PICKLE_NAME.length) + name);
  if (entryAt('constants.pkl')) {
    const remedy = 'Save its weights with torch.save(torch.jit.load(FILE).state_dict(), NEW_FILE).';
    throw unsupported(file, 'is a TorchScript archive, which is a program', remedy);
  }

  const rangeOf = rangeFinder(source, directory);
  const { offset, bytes } = await rangeOf(pickle);
  const byteOrder = entryAt('byteorder');
  if (byteOrder) await checkByteOrder(source, await rangeOf(byteOrder));
  const { root } = await readPickle(new InstructionReader(source, offset, bytes));

  const locate = async (keys: ReadonlySet<string>): Promise<Map<string, ByteRange>> => {
    const ranges = new Map<string, ByteRange>();
    await mapInBatches([...keys], async (key) => {
      const entry = entryAt(`data/${key}`);
      if (entry) ranges.set(key, await rangeOf(entry));
    });
    return ranges;
  };
  return { root, locate };
}
