// Reads and writes local files from any thread, and words the system's failures. A model may have more shards than a
// process may have files open, so only some are held open.
import fs from 'node:fs';
import { type ErrorCode, WeightsmithError } from '../errors.js';
import { unlessItFails } from '../unless-it-fails.js';

/**  How to reach a file. It is plain data, and the numbers belong to the process, so it can be handed to a thread. */
export interface Descriptor {
  readonly path: string;
  /** Set while the file is held open. Otherwise it is opened for each use. */
  number?: number;
  /** Of a source, from when it was first opened. A staged file has none, as we change it ourselves. */
  readonly stamp?: string;
}

/** A file that stays open until its owner closes it. */
export interface OpenFile {
  readonly descriptor: number;
  readonly location: string;
}

export interface LocalFile {
  readonly descriptor: Descriptor | number;
  readonly location: string;
}

export function systemErrorCode(error: unknown): string | undefined {
  const isSystemError = error instanceof Error && 'syscall' in error && 'code' in error;
  return isSystemError ? String(error.code) : undefined;
}

function meaningOf(code: string, action: 'read' | 'write'): [ErrorCode, string] {
  switch (code) {
    case 'ENOSPC':
    case 'EDQUOT':
      return ['disk-full', 'the disk is full. Free some space, or choose a destination on another disk.'];
    case 'EFBIG':
      return ['disk-full', 'the disk does not allow a file this large. Choose another disk, or use --max-shard-size.'];
    case 'EMFILE':
    case 'ENFILE':
      return ['io-failed', 'too many files are open. Raise `ulimit -n`, or use fewer --threads.'];
    case 'EROFS':
      return ['io-failed', 'the disk is read-only (EROFS). Choose a destination on another disk.'];
    case 'EACCES':
    case 'EPERM':
      return ['io-failed', `permission denied (${code}). Check who may ${action} it.`];
    default:
      return ['io-failed', `the system reported ${code}. Check the path and the disk.`];
  }
}

/** Words an operating-system failure for the user. Any other error is given back as it is. */
export function explainSystemError(error: unknown, action: 'read' | 'write', file: string): unknown {
  const systemCode = systemErrorCode(error);
  if (systemCode === undefined) return error;
  const [code, meaning] = meaningOf(systemCode, action);
  return new WeightsmithError(code, `Cannot ${action} ${file}: ${meaning}`, { cause: error });
}

/** Does synchronous work on a file, and explains a system error that comes of it. */
export function accessing<Result>(action: 'read' | 'write', file: string, work: () => Result): Result {
  try {
    return work();
  } catch (error) {
    throw explainSystemError(error, action, file);
  }
}

/** macOS's default, for systems that do not tell their limit. */
const LOWEST_USUAL_LIMIT = 256;
/** The rest is for threads, connections and the program that calls us. */
const SHARE_HELD = 1 / 4;

let limit: number | undefined;
let heldCount = 0;

/** How many files this process may have open, or Infinity where the system does not say. */
export function openFileLimit(): number {
  if (limit !== undefined) return limit;
  const limits = unlessItFails(() => fs.readFileSync('/proc/self/limits', 'latin1')) ?? '';
  limit = Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? Infinity);
  return limit;
}

/** Takes over a file that has just been opened, and keeps it open if there is room. The caller releases it. */
export function hold(number: number, file: Omit<Descriptor, 'number'>): Descriptor {
  const known = openFileLimit();
  if (heldCount >= SHARE_HELD * (known === Infinity ? LOWEST_USUAL_LIMIT : known)) {
    fs.closeSync(number);
    return { ...file };
  }
  heldCount++;
  return { ...file, number };
}

export function release(descriptor: Descriptor): void {
  const { number } = descriptor;
  if (number === undefined) return;
  descriptor.number = undefined;
  heldCount--;
  fs.closeSync(number);
}

/** Changes when a file is written to or replaced. Unlike the time of modification, no program can set it back. */
export function stampOf({ size, mtimeNs, ctimeNs, ino }: fs.BigIntStats): string {
  return [size, mtimeNs, ctimeNs, ino].join(':');
}

export function sourceChanged(location: string, how = 'changed'): WeightsmithError {
  const message = `${location} ${how} while it was being read. Run again once nothing is changing it.`;
  return new WeightsmithError('source-changed', message);
}

export function stagedFileChanged(location: string): WeightsmithError {
  const found = `The unfinished copy of ${location} was removed or changed by something else, so nothing was published.`;
  return new WeightsmithError('io-failed', `${found} Run again once nothing else touches it.`);
}

function changed({ descriptor, location }: LocalFile, how: string): WeightsmithError {
  const isStaged = typeof descriptor !== 'number' && descriptor.stamp === undefined;
  return isStaged ? stagedFileChanged(location) : sourceChanged(location, how);
}

/** The file's number, and what to call once it has been used. */
export function borrow(file: LocalFile, action: 'read' | 'write'): [number: number, giveBack: () => void] {
  const { descriptor } = file;
  if (typeof descriptor === 'number') return [descriptor, () => {}];
  if (descriptor.number !== undefined) return [descriptor.number, () => {}];
  let number: number;
  try {
    number = fs.openSync(descriptor.path, action === 'read' ? 'r' : fs.constants.O_RDWR | fs.constants.O_NOFOLLOW);
  } catch (error) {
    throw ['ENOENT', 'ELOOP'].includes(systemErrorCode(error) ?? '') ? changed(file, 'was removed') : error;
  }
  if (descriptor.stamp !== undefined && stampOf(fs.fstatSync(number, { bigint: true })) !== descriptor.stamp) {
    fs.closeSync(number);
    throw changed(file, 'changed');
  }
  return [number, () => fs.closeSync(number)];
}

function using<Result>(file: LocalFile, action: 'read' | 'write', use: (number: number) => Result): Result {
  return accessing(action, file.location, () => {
    const [number, giveBack] = borrow(file, action);
    try {
      return use(number);
    } finally {
      giveBack();
    }
  });
}

export function statsOf(file: LocalFile): fs.BigIntStats {
  return using(file, 'read', (number) => fs.fstatSync(number, { bigint: true }));
}

export function readExactly(file: LocalFile, offset: number, target: Uint8Array): void {
  using(file, 'read', (number) => {
    for (let done = 0; done < target.length; ) {
      const count = fs.readSync(number, target, done, target.length - done, offset + done);
      if (count === 0) throw changed(file, 'became shorter');
      done += count;
    }
  });
}

export function writeExactly(file: LocalFile, offset: number, bytes: Uint8Array): void {
  using(file, 'write', (number) => {
    for (let done = 0; done < bytes.length; ) {
      done += fs.writeSync(number, bytes, done, bytes.length - done, offset + done);
    }
  });
}
