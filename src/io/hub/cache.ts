// Reads the cache of huggingface_hub, and never writes to it:
//   models--OWNER--REPO/refs/REVISION           the commit that a revision last named
//                      /snapshots/COMMIT/PATH   a link to a blob, or a copy where links are not allowed
//                      /blobs/ID                named by SHA-256 for an LFS file, by Git's id for any other
//                      /trees/COMMIT.json       the files' sizes, in newer versions
import fs from 'node:fs';
import path from 'node:path';
import { throwIfAborted } from '../../errors.js';
import type { OwnedSource } from '../http/source.js';
import { openLocalFile } from '../local.js';
import { cacheFolder } from './settings.js';

export function cachedRepositoryFolder(repository: string): string {
  return path.join(cacheFolder(), `models--${repository.replace('/', '--')}`);
}

export function openCachedFile(file: string, name: string, signal: AbortSignal): OwnedSource | undefined {
  const source = openLocalFile(file, name);
  if (!source) return undefined;
  const read = async (offset: number, target: Uint8Array): Promise<void> => {
    throwIfAborted(signal);
    await source.read(offset, target);
  };
  return { ...source, read };
}

interface WantedFile {
  readonly commit: string;
  readonly path: string;
  readonly size: number | undefined;
  readonly blobId: string | undefined;
}

function isReadableWithSize(file: string, size: number | undefined): boolean {
  try {
    fs.accessSync(file, fs.constants.R_OK);
    return fs.statSync(file).size === size;
  } catch {
    // Whatever is wrong with the cache, the network still has the file.
    return false;
  }
}

/** A blob also serves other commits in which the file is the same. */
export function findCachedFile(repositories: readonly string[], wanted: WantedFile): string | undefined {
  const places = [path.join('snapshots', wanted.commit, wanted.path)];
  if (wanted.blobId && /^[\da-f]{40,64}$/.test(wanted.blobId)) places.push(path.join('blobs', wanted.blobId));
  return repositories
    .flatMap((repository) => places.map((place) => path.join(cachedRepositoryFolder(repository), place)))
    .find((file) => isReadableWithSize(file, wanted.size));
}
