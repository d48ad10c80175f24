import type { OwnedSource } from '../http/source.js';
import type { HubReference } from './reference.js';

/** A repository at one commit, on the Hub or in the cache. Paths count from its top. */
export interface Snapshot {
  /** What the user named, with the commit as its revision. */
  readonly pinned: HubReference;
  /** The files directly in a folder, sorted, or undefined if there is no such folder. */
  fileNames(folder: string): Promise<readonly string[] | undefined>;
  /** The files in a folder's subfolders, by their names relative to it. */
  nestedNames(folder: string): Promise<readonly string[]>;
  /** `name` is what the source is to be called. */
  open(path: string, name: string): Promise<OwnedSource | undefined>;
  /** The error to give if the path that the user named is neither a file nor a folder. */
  absentPath(): Error;
}

export function snapshotUrl({ repository, revision }: HubReference, path: string): string {
  return `hf://${repository}@${revision}${path === '' ? '' : `/${path}`}`;
}
