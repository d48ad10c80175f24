import type { HttpClient } from '../http/client.js';
import { remoteFolder } from '../http/folder.js';
import type { OwnedSource } from '../http/source.js';
import type { Folder, Location } from '../source.js';
import { offlineSnapshot } from './offline.js';
import { onlineSnapshot } from './online.js';
import { type HubReference, joinPath, splitPath } from './reference.js';
import { isOffline } from './settings.js';
import { snapshotUrl } from './snapshot.js';

/** Opens a repository's top, a subfolder, or one file in its folder. */
export async function openHub(reference: HubReference, client: HttpClient): Promise<Location> {
  const snapshot = isOffline() ? offlineSnapshot(reference, client.signal) : await onlineSnapshot(reference, client);

  const folderAt = (path: string, names: readonly string[]): Folder => {
    const origin = snapshotUrl(snapshot.pinned, path);
    const openFile = (name: string): Promise<OwnedSource | undefined> => snapshot.open(joinPath(path, name), name);
    return remoteFolder(
      { location: origin, origin, names, nestedNames: () => snapshot.nestedNames(path), openFile },
      client,
    );
  };

  const { parent, name } = splitPath(reference.path);
  const siblings = await snapshot.fileNames(parent);
  if (siblings?.includes(name)) return { folder: folderAt(parent, siblings), file: name };
  const names = await snapshot.fileNames(reference.path);
  if (!names) throw snapshot.absentPath();
  return { folder: folderAt(reference.path, names) };
}
