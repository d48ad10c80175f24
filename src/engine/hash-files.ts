import { createHash } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import { throwIfAborted } from '../errors.js';
import { type Descriptor, openFileLimit } from '../io/descriptor.js';
import { workersThatFit } from '../threads/address-space.js';
import type { FeedOptions } from './feed.js';
import { Hasher } from './hasher.js';
import type { ResourceLimits } from './resources.js';
import { untilAborted } from './run.js';

/** Hashing this much takes less time than starting a thread. */
const SMALL_FILE_BYTES = 4 * 2 ** 20;
/** A thread has several files open of its own. */
const OPEN_FILES_PER_THREAD = 16;

interface SizedFile {
  readonly path: string;
  readonly bytes: number;
  /** Set for a source. */
  readonly descriptor?: Descriptor;
}

/** Hashes that others may find while we work, and ours for them. */
export interface HashStore<File> {
  recall(file: File): string | undefined;
  keep(file: File, sha256: string): void;
}

/** SHA-256 of whole files, by their paths. Each thread takes one file at a time. */
export async function hashLocalFiles<File extends SizedFile>(
  files: readonly File[],
  { threads = os.availableParallelism(), signal, onProgress }: FeedOptions & ResourceLimits,
  store?: HashStore<File>,
): Promise<Map<string, string>> {
  const hashes = new Map<string, string>();
  const waiting = [...files];
  const hashers: Hasher[] = [];
  const totalBytes = files.reduce((sum, { bytes }) => sum + bytes, 0);
  let doneBytes = 0;

  async function hashOf({ path, bytes, descriptor = { path } }: File, lane: number): Promise<string> {
    if (bytes <= SMALL_FILE_BYTES) return createHash('sha256').update(fs.readFileSync(path)).digest('hex');
    hashers[lane] ??= new Hasher(1);
    return (await hashers[lane].follow({ descriptor, location: path }, bytes).finish()).sha256;
  }

  async function hashInTurn(_: unknown, lane: number): Promise<void> {
    for (let file = waiting.shift(); file; file = waiting.shift()) {
      throwIfAborted(signal);
      const known = store?.recall(file);
      const sha256 = known ?? (await hashOf(file, lane));
      if (known === undefined) store?.keep(file, sha256);
      hashes.set(file.path, sha256);
      doneBytes += file.bytes;
      onProgress?.({ doneBytes, totalBytes });
    }
  }

  const lanes = Math.min(threads, files.length, workersThatFit(), Math.ceil(openFileLimit() / OPEN_FILES_PER_THREAD));
  try {
    onProgress?.({ doneBytes, totalBytes });
    await untilAborted(Promise.all(Array.from({ length: lanes }, hashInTurn)), signal);
    await Promise.all(hashers.map((hasher) => hasher.release()));
    return hashes;
  } finally {
    // Other lanes must start nothing more after one has failed.
    waiting.length = 0;
    await Promise.all(hashers.map((hasher) => hasher.close()));
  }
}
