// Holds a job's files in its workspace while they are written, and notices if anything else touches them.
import fs from 'node:fs';
import path from 'node:path';
import { type Descriptor, hold, type LocalFile, release, stampOf, statsOf, writeExactly } from '../descriptor.js';
import { flush, removeIfEmpty, removeTree } from '../files.js';
import { lstatIfPresent, statIfPresent } from '../local.js';

const DISK_BLOCK_BYTES = 512;

/** A file that lies elsewhere in the workspace, with its stamp from before it was checked. */
export interface CheckedFile {
  readonly name: string;
  readonly path: string;
  readonly stamp: string | undefined;
}

/** For a name in a record. Unlike one in a checkpoint, it may hold whatever the user put in the destination's. */
export function isStagedName(name: unknown): name is string {
  return typeof name === 'string' && !path.isAbsolute(name) && !path.normalize(name).split(path.sep).includes('..');
}

export function stampAt(file: string): string | undefined {
  const stats = lstatIfPresent(file);
  return stats && stampOf(stats);
}

/** The folder in an area of a workspace where files stay until all of them are complete. */
export class Staging {
  readonly folder: string;
  readonly #shownFolder: string;
  readonly #open = new Map<string, LocalFile & { readonly descriptor: Descriptor }>();
  /** Of each file when it was last known to be whole. */
  readonly #stamps = new Map<string, string | undefined>();

  /** Messages name the files as they will lie in `shownFolder`. */
  constructor(area: string, shownFolder: string) {
    this.folder = path.join(area, 'files');
    this.#shownFolder = shownFolder;
  }

  pathOf(name: string): string {
    return path.join(this.folder, name);
  }

  locationOf(name: string): string {
    return path.join(this.#shownFolder, name);
  }

  /** A file at its final size, for reading and writing. It has what an earlier run wrote, and else zeros. */
  open(name: string, bytes: number): LocalFile {
    const staged = this.pathOf(name);
    fs.mkdirSync(path.dirname(staged), { recursive: true });
    const existing = lstatIfPresent(staged);
    // Writing through a link would change somebody else's file.
    if (existing && (existing.isSymbolicLink() || existing.nlink > 1)) fs.unlinkSync(staged);
    const number = fs.openSync(staged, fs.constants.O_RDWR | fs.constants.O_CREAT);
    try {
      fs.ftruncateSync(number, bytes);
    } catch (error) {
      fs.closeSync(number);
      throw error;
    }
    const file = { descriptor: hold(number, { path: staged }), location: this.locationOf(name) };
    this.#open.set(name, file);
    return file;
  }

  /** Gives the file's size. */
  write(name: string, pieces: Iterable<Uint8Array>): number {
    const file = this.open(name, 0);
    let bytes = 0;
    for (const piece of pieces) {
      writeExactly(file, bytes, piece);
      bytes += piece.length;
    }
    this.#stamps.set(name, stampOf(statsOf(file)));
    return bytes;
  }

  /** To be called after the last write and before the files are checked, so that any later change shows. */
  stampAll(): void {
    for (const [name, file] of this.#open) this.#stamps.set(name, stampOf(statsOf(file)));
  }

  isUntouched(name: string): boolean {
    const stamp = this.#stamps.get(name);
    return stamp !== undefined && stamp === stampAt(this.pathOf(name));
  }

  /** Moves these files in. Whatever else an earlier run left here goes. */
  gather(files: readonly CheckedFile[]): void {
    for (const { name, path: from, stamp } of files) {
      const isUntouched = stampAt(from) === stamp;
      const staged = this.pathOf(name);
      fs.mkdirSync(path.dirname(staged), { recursive: true });
      fs.renameSync(from, staged);
      if (isUntouched) this.#stamps.set(name, stampAt(staged));
    }
    this.#keepOnly(new Set(files.map(({ name }) => this.pathOf(name))), this.folder);
  }

  /** How much of the disk these files take already. */
  bytesTaken(names: readonly string[]): number {
    const blocksOf = (name: string): number => Number(statIfPresent(this.pathOf(name))?.blocks ?? 0);
    return DISK_BLOCK_BYTES * names.reduce((sum, name) => sum + blocksOf(name), 0);
  }

  /** Waits until every file is on the disk, and closes it. */
  async seal(): Promise<void> {
    for (const file of this.#open.values()) await flush(file);
    this.close();
  }

  close(): void {
    for (const { descriptor } of this.#open.values()) release(descriptor);
    this.#open.clear();
  }

  #keepOnly(wanted: ReadonlySet<string>, folder: string): void {
    for (const entry of fs.readdirSync(folder, { withFileTypes: true })) {
      const found = path.join(folder, entry.name);
      if (entry.isDirectory()) this.#keepOnly(wanted, found);
      else if (!wanted.has(found)) removeTree(found);
    }
    removeIfEmpty(folder);
  }
}
