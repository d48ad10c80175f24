// The hidden folders of a destination: where each lies, and the workspace in which unfinished work is kept.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { removeIfEmpty, removeTree } from '../files.js';
import { statIfPresent } from '../local.js';
import { checkWritable, type Destination, isMountPoint, isWritable } from './destination.js';
import { Lock } from './lock.js';

export const HIDDEN_PREFIX = '.weightsmith-';

/** Hashed, so that a long name still leaves room for a suffix. */
function siblingOf(destination: string, suffix: string): string {
  const hash = createHash('sha256').update(path.basename(destination)).digest('hex').slice(0, 8);
  return path.join(path.dirname(destination), `${HIDDEN_PREFIX}${hash}-${suffix}`);
}

/** True for a folder whose parent is on another disk, or cannot be written to. */
function standsAlone(destination: string): boolean {
  if (!statIfPresent(destination)?.isDirectory()) return false;
  return isMountPoint(destination) || !isWritable(path.dirname(destination));
}

export function siblingWorkspacePath(destination: string): string {
  return siblingOf(destination, 'partial');
}

/** Where unfinished work on a destination is kept. Its name within a folder is fixed, as a volume has many names. */
export function workspacePath(destination: string): string {
  const within = path.join(destination, `${HIDDEN_PREFIX}partial`);
  return fs.existsSync(within) || standsAlone(destination) ? within : siblingWorkspacePath(destination);
}

/** Where the first release put a folder while its replacement took its name. */
export function asidePath(destination: string): string {
  return siblingOf(destination, 'replaced');
}

/** Where Slurm's logs go. Hidden, so that no part takes them for files of a source that holds the destination. */
export function logsPath(destination: string): string {
  const beside = siblingOf(destination, 'logs');
  return standsAlone(destination) ? path.join(destination, path.basename(beside)) : beside;
}

/** The hidden folder beside a destination, or within it. It holds the locks, and one area for the whole job or for each part. */
export class Workspace {
  readonly path: string;
  /** As the user would write it. */
  readonly location: string;
  readonly #destination: Destination;
  #lock: Lock | undefined;

  constructor(destination: Destination) {
    this.path = workspacePath(destination.path);
    this.location = path.relative('', this.path).startsWith('..') ? this.path : path.relative('', this.path);
    this.#destination = destination;
  }

  get exists(): boolean {
    return statIfPresent(this.path) !== undefined;
  }

  /** Makes the folder if need be. A second call does nothing. */
  async lock(scope: string, signal: AbortSignal | undefined): Promise<void> {
    checkWritable(this.path, this.#destination.location);
    this.#lock ??= await Lock.take(this.path, scope, this.#destination.location, signal);
  }

  checkLocked(): void {
    this.#lock?.checkHeld();
  }

  area(name: string): string {
    return path.join(this.path, name);
  }

  areaNames(): string[] {
    const entries = fs.readdirSync(this.path, { withFileTypes: true });
    return entries.filter((entry) => entry.isDirectory()).map(({ name }) => name);
  }

  removeArea(name: string): void {
    removeTree(this.area(name));
  }

  /** Gives the lock back, and removes the folder if nothing is left in it. */
  close(): void {
    if (!this.#lock) return;
    this.#lock.release();
    this.#lock = undefined;
    removeIfEmpty(this.path);
  }
}
