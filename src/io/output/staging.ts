import fs from 'node:fs';
import path from 'node:path';
import type { OpenFile } from '../descriptor.js';
import { statIfPresent } from '../local.js';
import type { Destination } from './destination.js';
import { flush, flushFolder } from './flush.js';
import { asidePath, newStagingPath } from './leftovers.js';

/** A hidden folder beside the destination, where files stay until all of them are complete. */
export class Staging {
  readonly #destination: Destination;
  readonly #folder: string;
  readonly #names: string[] = [];
  readonly #open: OpenFile[] = [];

  constructor(destination: Destination) {
    this.#destination = destination;
    this.#folder = newStagingPath(destination.path);
    fs.mkdirSync(this.#folder, { recursive: true });
  }

  /** A file of zeros at its final size, open for reading and writing. */
  create(name: string, bytes: number): OpenFile {
    const staged = path.join(this.#folder, name);
    fs.mkdirSync(path.dirname(staged), { recursive: true });
    const descriptor = fs.openSync(staged, 'wx+');
    const file = { descriptor, location: path.join(this.#destination.folder, name) };
    this.#open.push(file);
    this.#names.push(name);
    fs.ftruncateSync(descriptor, bytes);
    return file;
  }

  /** Waits until every file is on the disk, and closes it. */
  async seal(): Promise<void> {
    for (const file of this.#open) await flush(file);
    this.#closeAll();
  }

  /** Gives the sealed files their final names. */
  publish(): void {
    if (this.#destination.kind === 'file') this.#publishFiles();
    else this.#publishFolder();
    flushFolder(path.dirname(this.#destination.path));
  }

  /** Removes whatever has not been published. */
  discard(): void {
    try {
      this.#closeAll();
    } finally {
      fs.rmSync(this.#folder, { recursive: true, force: true });
    }
  }

  #closeAll(): void {
    for (const { descriptor } of this.#open.splice(0)) fs.closeSync(descriptor);
  }

  /**
   * No receipt may lie beside a file that it does not describe, and no first part beside those of another run.
   * So the old ones go first, and the new ones come last.
   */
  #publishFiles(): void {
    const { folder, receiptName, editsSource, path: target } = this.#destination;
    const first = path.basename(target);
    const laterParts = this.#names.filter((name) => name !== first && name !== receiptName);
    if (editsSource) fs.chmodSync(path.join(this.#folder, first), fs.statSync(target).mode);
    fs.rmSync(path.join(folder, receiptName), { force: true });
    if (laterParts.length > 0) fs.rmSync(target, { force: true });
    for (const name of [...laterParts, first, receiptName])
      fs.renameSync(path.join(this.#folder, name), path.join(folder, name));
  }

  #publishFolder(): void {
    const target = this.#destination.path;
    for (const folder of new Set(this.#names.map(path.dirname))) flushFolder(path.join(this.#folder, folder));
    if (!statIfPresent(target)) {
      fs.renameSync(this.#folder, target);
      return;
    }
    const aside = asidePath(target);
    fs.renameSync(target, aside);
    try {
      fs.renameSync(this.#folder, target);
    } catch (error) {
      fs.renameSync(aside, target);
      throw error;
    }
    fs.rmSync(aside, { recursive: true });
  }
}
