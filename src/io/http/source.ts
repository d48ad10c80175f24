// Files on a server as Sources and Folders. Reads are range requests; where the server ignores those, they are served
// from one download of the whole file.
import fs from 'node:fs';
import { throwIfAborted, WeightsmithError } from '../../errors.js';
import { type OpenFile, readExactly, writeExactly } from '../descriptor.js';
import type { Downloaders } from '../download.js';
import { createTemporaryFile } from '../files.js';
import { type Folder, type Source, staysInFolder } from '../source.js';
import type { HttpClient } from './client.js';
import { type FileDescription, promisedLength, RemoteFile } from './remote-file.js';
import { badAnswer, endedEarly, TransferFailure } from './reply.js';

/** Bytes that are appended: in memory up to a limit, and in a temporary file beyond it. */
class Spool {
  readonly #memoryLimit: number;
  readonly #onSpill: () => void;
  #memory = new Uint8Array(0);
  #file: OpenFile | undefined;
  size = 0;

  constructor(memoryLimit: number, onSpill: () => void) {
    this.#memoryLimit = memoryLimit;
    this.#onSpill = onSpill;
  }

  append(bytes: Uint8Array): void {
    const size = this.size + bytes.length;
    if (!this.#file && size > this.#memoryLimit) this.#spill();
    if (this.#file) writeExactly(this.#file, this.size, bytes);
    else this.#reserve(size).set(bytes, this.size);
    this.size = size;
  }

  read(offset: number, target: Uint8Array): void {
    if (this.#file) readExactly(this.#file, offset, target);
    else target.set(this.#memory.subarray(offset, offset + target.length));
  }

  close(): void {
    if (this.#file) fs.closeSync(this.#file.descriptor);
    this.#file = undefined;
    this.#memory = new Uint8Array(0);
  }

  #reserve(size: number): Uint8Array {
    if (size > this.#memory.length) {
      const larger = new Uint8Array(Math.min(2 * size, this.#memoryLimit));
      larger.set(this.#memory);
      this.#memory = larger;
    }
    return this.#memory;
  }

  #spill(): void {
    this.#file = createTemporaryFile();
    this.#onSpill();
    writeExactly(this.#file, 0, this.#memory.subarray(0, this.size));
    this.#memory = new Uint8Array(0);
  }
}

/** Serves reads of a small file, or one whose server ignores ranges, from one download that goes only as far as they need. */
class WholeCopy {
  readonly #file: RemoteFile;
  readonly #spool: Spool;
  #download: AsyncGenerator<void, void> | undefined;
  #advancing: Promise<void> | undefined;
  #failure: unknown;

  constructor(file: RemoteFile) {
    const { name } = file.description;
    const problem = `The server of ${name} ignores range requests, so the file is downloaded to a temporary copy.`;
    const message = `${problem} This may need as much free space in the temporary folder as the file is large.`;
    this.#file = file;
    this.#spool = new Spool(file.memoryLimit, () => file.client.warn({ code: 'range-unsupported', message }));
  }

  async read(offset: number, target: Uint8Array): Promise<void> {
    while (this.#spool.size < offset + target.length) await this.#advance();
    throwIfAborted(this.#file.client.signal);
    this.#spool.read(offset, target);
  }

  /** Where the server states no length, only the end of the download tells it. */
  async measure(): Promise<number> {
    while (this.#file.size === undefined) await this.#advance();
    return this.#file.size;
  }

  close(): void {
    this.#spool.close();
  }

  /** All waiting reads share one step. */
  #advance(): Promise<void> {
    const { client, description } = this.#file;
    this.#advancing ??= client
      .retrying(description.location, () => this.#step())
      .finally(() => {
        this.#advancing = undefined;
      });
    return this.#advancing;
  }

  async #step(): Promise<void> {
    if (this.#failure) throw this.#failure;
    this.#download ??= this.#downloadFromStart();
    try {
      await this.#download.next();
    } catch (error) {
      this.#download = undefined;
      // After a full disk or a changed file, the copy cannot be trusted to go on.
      if (!(error instanceof TransferFailure)) this.#failure = error;
      throw error;
    }
  }

  /** Pauses after each gain. A restarted download passes over the bytes that are already held. */
  async *#downloadFromStart(): AsyncGenerator<void, void> {
    const file = this.#file;
    const reply = await file.requestWhole();
    let received = 0;
    for await (const chunk of reply.chunks()) {
      throwIfAborted(file.client.signal);
      const fresh = chunk.subarray(this.#spool.size - received);
      received += chunk.length;
      if (received > (file.size ?? Infinity)) throw file.changed(`${received} bytes or more`, `a size of ${file.size}`);
      if (fresh.length === 0) continue;
      this.#spool.append(fresh);
      yield;
    }
    if (received < (file.size ?? this.#spool.size)) throw endedEarly();
    file.size = received;
  }
}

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
function readRanges(file: RemoteFile, offset: number, target: Uint8Array, downloaders?: Downloaders): Promise<void> {
  // Outside the attempt, so that the next one resumes where a broken body stopped.
  let filled = 0;
  return file.client.retrying(file.description.location, async (progressed) => {
    while (filled < target.length) {
      const range = { start: offset + filled, end: offset + target.length };
      const reply = await file.request(range, downloaders && { downloaders, target: target.subarray(filled) });
      if (!reply) return;
      const end = filled + promisedLength(reply, range);
      await reply.fill(target.subarray(filled, end), (bytes) => {
        throwIfAborted(file.client.signal);
        filled += bytes;
        progressed();
      });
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

  const read: Source['read'] = async (offset, target, downloaders) => {
    if (target.length === 0) return;
    if (offset + target.length > size) {
      const problem = `${location} has ${size} bytes, but ${offset + target.length} are needed.`;
      throw new WeightsmithError('truncated', `${problem} Check that it was uploaded whole.`);
    }
    await readRanges(file, offset, target, downloaders);
    if (file.ignoresRanges) await copy.read(offset, target);
  };
  return { name, location, size, version: file.version, read, release: () => copy.close() };
}

interface FolderDescription extends Pick<Folder, 'location' | 'origin' | 'names' | 'nestedNames'> {
  /** Called once for a name, and only for one that stays in the folder. */
  readonly openFile: (name: string) => Promise<OwnedSource | undefined>;
}

/** A folder that opens each file once, and closes the files and the client together. */
export function remoteFolder({ openFile, ...facts }: FolderDescription, client: HttpClient): Folder {
  const opened = new Map<string, Promise<OwnedSource | undefined>>();

  const open = async (name: string): Promise<Source | undefined> => {
    throwIfAborted(client.signal);
    if (!staysInFolder(name)) return undefined;
    const opening = opened.get(name) ?? openFile(name);
    opened.set(name, opening);
    return opening;
  };

  const close = async (): Promise<void> => {
    const openings = [...opened.values()];
    opened.clear();
    await client.close();
    for (const outcome of await Promise.allSettled(openings)) {
      if (outcome.status === 'fulfilled') outcome.value?.release();
    }
  };

  return { ...facts, open, close };
}
