import fs from 'node:fs';
import path from 'node:path';
import { type OpenFile, writeExactly } from '../descriptor.js';
import { statIfPresent } from '../local.js';
import { flush } from './flush.js';

const DISK_BLOCK_BYTES = 512;

/** For a name in a record. Unlike one in a checkpoint, it may hold whatever the user put in the destination's. */
export function isStagedName(name: unknown): name is string {
  return typeof name === 'string' && !path.isAbsolute(name) && !path.normalize(name).split(path.sep).includes('..');
}

/** The folder in an area of a workspace where files stay until all of them are complete. */
export class Staging {
  readonly folder: string;
  readonly #shownFolder: string;
  readonly #open: OpenFile[] = [];

  /** Messages name the files as they will lie in `shownFolder`. */
  constructor(area: string, shownFolder: string) {
    this.folder = path.join(area, 'files');
    this.#shownFolder = shownFolder;
  }

  /** A file at its final size, open for reading and writing. It has what an earlier run wrote, and else zeros. */
  open(name: string, bytes: number): OpenFile {
    const staged = path.join(this.folder, name);
    fs.mkdirSync(path.dirname(staged), { recursive: true });
    const descriptor = fs.openSync(staged, fs.constants.O_RDWR | fs.constants.O_CREAT);
    const file = { descriptor, location: path.join(this.#shownFolder, name) };
    this.#open.push(file);
    fs.ftruncateSync(descriptor, bytes);
    return file;
  }

  write(name: string, bytes: Uint8Array): void {
    writeExactly(this.open(name, bytes.length), 0, bytes);
  }

  /** How much of the disk these files take already. */
  bytesTaken(names: readonly string[]): number {
    const blocksOf = (name: string): number => Number(statIfPresent(path.join(this.folder, name))?.blocks ?? 0);
    return DISK_BLOCK_BYTES * names.reduce((sum, name) => sum + blocksOf(name), 0);
  }

  /** Waits until every file is on the disk, and closes it. */
  async seal(): Promise<void> {
    for (const file of this.#open) await flush(file);
    this.close();
  }

  close(): void {
    for (const { descriptor } of this.#open.splice(0)) fs.closeSync(descriptor);
  }
}
