import { throwIfAborted, WeightsmithError } from '../../errors.js';
import type { Source } from '../source.js';
import type { HttpClient } from './client.js';
import { badAnswer, endedEarly } from './failure.js';
import { promisedLength } from './range.js';
import { type FileDescription, RemoteFile } from './remote-file.js';
import { WholeCopy } from './whole-copy.js';

/** A source that holds something which its folder must give back. */
export interface OwnedSource extends Source {
  release(): void;
}

/** Asks for one byte. HEAD would not do: a signed URL is often good for GET only. */
async function probeSize(file: RemoteFile): Promise<void> {
  const reply = await file.request({ start: 0, end: 1 });
  reply?.discard();
  if (reply && file.size === undefined) throw badAnswer('a range with no total size', "the file's size");
}

/** Stops short, with no error, if the server turns out to ignore ranges. */
function readRanges(file: RemoteFile, offset: number, target: Uint8Array): Promise<void> {
  // Outside the attempt, so that the next one resumes where a broken body stopped.
  let filled = 0;
  return file.client.retrying(file.description.location, async (progressed) => {
    while (filled < target.length) {
      const range = { start: offset + filled, end: offset + target.length };
      const reply = await file.request(range);
      if (!reply) return;
      const length = promisedLength(reply, range);
      const end = filled + length;
      for await (const chunk of reply.chunks()) {
        throwIfAborted(file.client.signal);
        if (filled + chunk.length > end) throw badAnswer('a longer body', `one of ${length} bytes`);
        target.set(chunk, filled);
        filled += chunk.length;
        progressed();
      }
      if (filled < end) throw endedEarly();
    }
  });
}

/** Asks the server nothing yet if the description has the size. */
export async function openHttpSource(description: FileDescription, client: HttpClient): Promise<OwnedSource> {
  const { name, location } = description;
  const file = new RemoteFile(description, client);
  const copy = new WholeCopy(file);
  if (file.size === undefined) await client.retrying(location, () => probeSize(file));
  const size = await copy.measure().catch((error: unknown) => {
    copy.close();
    throw error;
  });

  const read = async (offset: number, target: Uint8Array): Promise<void> => {
    if (target.length === 0) return;
    if (offset + target.length > size) {
      const problem = `${location} has ${size} bytes, but ${offset + target.length} are needed.`;
      throw new WeightsmithError('truncated', `${problem} Check that it was uploaded whole.`);
    }
    await readRanges(file, offset, target);
    if (file.ignoresRanges) await copy.read(offset, target);
  };
  return { name, location, size, version: file.version, read, release: () => copy.close() };
}
