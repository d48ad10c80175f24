import fs from 'node:fs';
import { promisify } from 'node:util';
import { borrow, type LocalFile } from '../descriptor.js';
import { explainSystemError } from '../system-error.js';

/** Files that must be opened for it take turns, or a slow disk would have them all open at once. */
let lastTurn: Promise<unknown> = Promise.resolve();

async function flushNow(file: LocalFile): Promise<void> {
  try {
    const [number, giveBack] = borrow(file, 'write');
    await promisify(fs.fsync)(number).finally(giveBack);
  } catch (error) {
    throw explainSystemError(error, 'write', file.location);
  }
}

/** Waits until what was written to a file is on the disk. */
export function flush(file: LocalFile): Promise<void> {
  const { descriptor } = file;
  if (typeof descriptor === 'number' || descriptor.number !== undefined) return flushNow(file);
  const turn = lastTurn.then(() => flushNow(file));
  lastTurn = turn.catch(() => {});
  return turn;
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
