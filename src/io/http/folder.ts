import { throwIfAborted } from '../../errors.js';
import { staysInFolder } from '../relative-name.js';
import type { Folder, Source } from '../source.js';
import type { HttpClient } from './client.js';
import type { OwnedSource } from './source.js';

interface FolderDescription extends Pick<Folder, 'location' | 'origin' | 'names' | 'nestedNames'> {
  /** Called once for a name, and only for one that stays in the folder. */
  readonly openFile: (name: string) => Promise<OwnedSource | undefined>;
}

/** A folder that opens each file once, and closes the files and the client together. */
export function remoteFolder({ openFile, ...facts }: FolderDescription, client: HttpClient): Folder {
  const opened = new Map<string, Promise<OwnedSource | undefined>>();

  const open = async (name: string): Promise<Source | undefined> => {
    throwIfAborted(client.signal);
    if (!staysInFolder(name)) return undefined;
    const opening = opened.get(name) ?? openFile(name);
    opened.set(name, opening);
    return opening;
  };

  const close = async (): Promise<void> => {
    const openings = [...opened.values()];
    opened.clear();
    await client.close();
    for (const outcome of await Promise.allSettled(openings)) {
      if (outcome.status === 'fulfilled') outcome.value?.release();
    }
  };

  return { ...facts, open, close };
}
