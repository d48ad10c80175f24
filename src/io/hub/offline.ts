import path from 'node:path';
import { z } from 'zod';
import { WeightsmithError } from '../../errors.js';
import type { OwnedSource } from '../http/source.js';
import { openLocal, statIfPresent } from '../local.js';
import { parseJsonAs } from './api.js';
import { cachedRepositoryFolder, openCachedFile } from './cache.js';
import { COMMIT, type HubReference } from './reference.js';
import { cacheFolder, readTrimmedText } from './settings.js';
import { type Snapshot, snapshotUrl } from './snapshot.js';

const REMEDY = 'Unset HF_HUB_OFFLINE, or fetch it with `hf download` while online.';

const savedTree = z.object({ files: z.record(z.string(), z.object({ size: z.int() })) });

function notCached(reference: HubReference): WeightsmithError {
  const problem = `${snapshotUrl(reference, reference.path)} is not in the cache at ${cacheFolder()}`;
  return new WeightsmithError('not-found', `${problem}, and offline mode is on. ${REMEDY}`);
}

/** The revision as the cache last saw it. It holds only the files that were downloaded. */
export function offlineSnapshot(reference: HubReference, signal: AbortSignal): Snapshot {
  const { repository, revision } = reference;
  const root = cachedRepositoryFolder(repository);
  const commit = COMMIT.test(revision) ? revision : readTrimmedText(path.join(root, 'refs', revision));
  if (commit === undefined || !COMMIT.test(commit)) throw notCached(reference);
  const top = path.join(root, 'snapshots', commit);
  const tree = parseJsonAs(savedTree, readTrimmedText(path.join(root, 'trees', `${commit}.json`)) ?? '');

  const fileNames = async (folder: string): Promise<readonly string[] | undefined> => {
    const local = path.join(top, folder);
    return statIfPresent(local)?.isDirectory() ? openLocal(local).folder.names : undefined;
  };

  const nestedNames = async (folder: string): Promise<readonly string[]> =>
    (await openLocal(path.join(top, folder)).folder.nestedNames?.()) ?? [];

  const open = async (file: string, name: string): Promise<OwnedSource | undefined> => {
    const source = openCachedFile(path.join(top, file), name, signal);
    const expectedSize = tree?.files[file]?.size;
    if (!source || expectedSize === undefined || source.size === expectedSize) return source;
    source.release();
    const problem = `${source.location} has ${source.size} bytes, where the Hub listed ${expectedSize}.`;
    throw new WeightsmithError('truncated', `${problem} Delete it. ${REMEDY}`);
  };

  return {
    pinned: { ...reference, revision: commit },
    fileNames,
    nestedNames,
    open,
    absentPath: () => notCached(reference),
  };
}
