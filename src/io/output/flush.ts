import fs from 'node:fs';
import { promisify } from 'node:util';
import type { OpenFile } from '../descriptor.js';
import { explainSystemError } from '../system-error.js';

/** Waits until what was written to a file is on the disk. */
export async function flush({ descriptor, location }: OpenFile): Promise<void> {
  try {
    await promisify(fs.fsync)(descriptor);
  } catch (error) {
    throw explainSystemError(error, 'write', location);
  }
}

/** Makes renames within a folder last. */
export function flushFolder(folder: string): void {
  let descriptor: number | undefined;
  try {
    descriptor = fs.openSync(folder, 'r');
    fs.fsyncSync(descriptor);
  } catch {
    // Windows and some network disks cannot do this, and the files themselves are already safe.
  } finally {
    if (descriptor !== undefined) fs.closeSync(descriptor);
  }
}
