// Opens a file or a folder on this machine as a source.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { WeightsmithError } from '../errors.js';
import { accessing, type Descriptor, hold, readExactly, release, stampOf, systemErrorCode } from './descriptor.js';
import type { Folder, Location, Source } from './source.js';

export interface LocalSource extends Source {
  readonly descriptor: Descriptor;
  release(): void;
}

function ifPresent(file: string, stat: typeof fs.statSync): fs.BigIntStats | undefined {
  return accessing('read', file, () => {
    try {
      return stat(file, { bigint: true });
    } catch (error) {
      if (['ENOENT', 'ENOTDIR', 'ELOOP', 'ENAMETOOLONG'].includes(systemErrorCode(error) ?? '')) return undefined;
      throw error;
    }
  });
}

/** Follows links; gives undefined where nothing is. */
export function statIfPresent(file: string): fs.BigIntStats | undefined {
  return ifPresent(file, fs.statSync);
}

/** Tells of a link itself. */
export function lstatIfPresent(file: string): fs.BigIntStats | undefined {
  return ifPresent(file, fs.lstatSync);
}

function remedyForAbsent(target: string): string {
  if (/^(www\.)?(huggingface|hf)\.co\/[\w./-]+$/.test(target)) return `If it is an address, write https://${target}`;
  if (target.startsWith('~/')) return 'The shell did not expand the ~, so give the whole path.';
  const repository = /^(?:hf:\/?)?([\w-][\w.-]*\/[\w.-]+)$/.exec(target)?.[1];
  return repository ? `If it is a Hugging Face repository, write hf://${repository}` : 'Check the path.';
}

/** Opens a regular file read-only, or gives undefined if there is none. The caller releases it. */
export function openLocalFile(file: string, name: string): LocalSource | undefined {
  if (!statIfPresent(file)?.isFile()) return undefined;
  return accessing('read', file, () => {
    const number = fs.openSync(file, 'r');
    const stats = fs.fstatSync(number, { bigint: true });
    const open = { descriptor: hold(number, { path: path.resolve(file), stamp: stampOf(stats) }), location: file };
    const read = async (offset: number, target: Uint8Array): Promise<void> => readExactly(open, offset, target);
    return { ...open, name, size: Number(stats.size), read, release: () => release(open.descriptor) };
  });
}

class LocalFolder implements Folder {
  readonly location: string;
  readonly origin: string;
  readonly path: string;
  readonly #opened = new Map<string, LocalSource>();
  #names: readonly string[] | undefined;
  #isClosed = false;

  constructor(folder: string) {
    this.location = folder;
    this.path = path.resolve(folder);
    this.origin = path.basename(this.path);
  }

  get names(): readonly string[] {
    this.#names ??= accessing('read', this.location, () => fs.readdirSync(this.path, { withFileTypes: true }))
      .filter((entry) => entry.isFile() || (entry.isSymbolicLink() && this.#holdsFile(entry.name)))
      .map((entry) => entry.name)
      .sort();
    return this.#names;
  }

  /** Links to folders are not followed, as they may lead anywhere, or in a circle. */
  async nestedNames(): Promise<readonly string[]> {
    const below = (folder: string): string[] =>
      fs.readdirSync(path.join(this.path, folder), { withFileTypes: true }).flatMap((entry) => {
        const name = path.posix.join(folder, entry.name);
        if (entry.isDirectory()) return entry.name.startsWith('.') ? [] : below(name);
        return folder !== '' && this.#holdsFile(name) ? [name] : [];
      });
    return accessing('read', this.location, () => below('').sort());
  }

  #holdsFile(name: string): boolean {
    return statIfPresent(path.join(this.path, name))?.isFile() === true;
  }

  async open(name: string): Promise<Source | undefined> {
    const source = this.#opened.get(name) ?? openLocalFile(path.join(this.location, name), name);
    if (source) this.#opened.set(name, source);
    // Work that was under way when a job failed may still open a file.
    if (this.#isClosed) source?.release();
    return source;
  }

  async close(): Promise<void> {
    for (const source of this.#opened.values()) source.release();
    this.#isClosed = true;
  }
}

export function openLocal(target: string): Location {
  const stats = statIfPresent(target);
  if (stats?.isDirectory()) return { folder: new LocalFolder(target) };
  if (stats?.isFile()) return { folder: new LocalFolder(path.dirname(target)), file: path.basename(target) };
  if (stats) {
    throw new WeightsmithError('usage', `${target} is a pipe or a device. Name a regular file or a folder.`);
  }
  throw new WeightsmithError('not-found', `${target} does not exist. ${remedyForAbsent(target)}`);
}

/** A path as a file that is passed on may name it: with `~` for the home folder. */
export function withoutHome(file: string): string {
  const home = os.homedir();
  const isInHome = home !== path.parse(home).root && (file === home || file.startsWith(home + path.sep));
  return isInHome ? `~${file.slice(home.length)}` : file;
}
