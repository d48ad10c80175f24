import fs from 'node:fs';
import os from 'node:os';
import { throwIfAborted } from '../errors.js';
import type { FeedOptions } from './feed.js';
import { Hasher } from './hasher.js';
import type { ResourceLimits } from './resources.js';
import { untilAborted } from './run.js';

/** SHA-256 of whole files, by their paths. Each thread takes one file at a time. */
export async function hashLocalFiles(
  files: readonly { readonly path: string; readonly bytes: number }[],
  { threads = os.availableParallelism(), signal, onProgress }: FeedOptions & ResourceLimits,
): Promise<Map<string, string>> {
  const hashes = new Map<string, string>();
  const waiting = [...files];
  const totalBytes = files.reduce((sum, { bytes }) => sum + bytes, 0);
  let doneBytes = 0;

  async function hashInTurn(hasher: Hasher): Promise<void> {
    for (let file = waiting.shift(); file; file = waiting.shift()) {
      throwIfAborted(signal);
      const descriptor = fs.openSync(file.path, 'r');
      try {
        hashes.set(file.path, (await hasher.follow({ descriptor, location: file.path }, file.bytes).finish()).sha256);
      } finally {
        fs.closeSync(descriptor);
      }
      doneBytes += file.bytes;
      onProgress?.({ doneBytes, totalBytes });
    }
  }

  const hashers = Array.from({ length: Math.min(threads, files.length) }, () => new Hasher(1));
  try {
    onProgress?.({ doneBytes, totalBytes });
    await untilAborted(Promise.all(hashers.map(hashInTurn)), signal);
    return hashes;
  } finally {
    await Promise.all(hashers.map((hasher) => hasher.close()));
  }
}
