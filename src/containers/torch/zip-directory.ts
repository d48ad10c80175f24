import type { Entry, ZipFile } from 'yauzl';
import { WeightsmithError } from '../../errors.js';
import type { Source } from '../../io/source.js';
import { badHeader, MAX_HEADER_BYTES, truncated } from '../stored-tensor.js';
import { pastLimit } from './faults.js';
import type { HeldSource } from './held-source.js';

const MAX_ZIP_ENTRIES = 100_000;
/** The record that ends a zip file lies within 64 KiB of its end. The rest usually covers the whole directory. */
const TAIL_BYTES = 128 * 1024;

export interface ZipDirectory {
  /** In file order. */
  readonly entries: readonly Entry[];
  /** Reads the entry's own header, which alone says where its data starts. */
  dataStart(entry: Entry): Promise<number>;
}

export function entryName(entry: Entry): string {
  return entry.fileNameRaw.toString();
}

function explain(source: Source, error: unknown): unknown {
  if (error instanceof WeightsmithError || !(error instanceof Error)) return error;
  if (!/^end of central directory/i.test(error.message)) return badHeader(source, `as a zip file, ${error.message}`);
  return new WeightsmithError(
    'truncated',
    `${source.location} is truncated: it starts as a PyTorch zip file, but has no directory at its end. Download or copy it again.`,
  );
}

async function openZipFile(source: Source): Promise<ZipFile> {
  const { default: yauzl } = await import('yauzl');
  class SourceReader extends yauzl.RandomAccessReader {
    override read(
      buffer: Buffer,
      at: number,
      length: number,
      offset: number,
      done: (error: Error | null) => void,
    ): void {
      const reading =
        offset + length > source.size
          ? Promise.reject(truncated(source, offset + length, 'its zip directory'))
          : source.read(offset, buffer.subarray(at, at + length));
      reading.then(() => done(null), done);
    }
  }
  // Names stay as bytes. They are only compared, never used as paths.
  return yauzl.fromRandomAccessReaderPromise(new SourceReader(), source.size, {
    autoClose: false,
    decodeStrings: false,
  });
}

export async function readZipDirectory(source: HeldSource): Promise<ZipDirectory> {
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
