import fs from 'node:fs';
import path from 'node:path';
import { statIfPresent } from '../local.js';
import { removeIfEmpty, removeTree } from '../remove.js';
import type { Destination } from './destination.js';
import { checkWritable } from './disk.js';
import { Lock } from './lock.js';
import { workspacePath } from './siblings.js';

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
