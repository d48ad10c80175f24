// A repository on the Hub, pinned to one commit.
import type { WeightsmithError } from '../../errors.js';
import type { HttpClient } from '../http/client.js';
import type { Reply } from '../http/reply.js';
import { type OwnedSource, openHttpSource } from '../http/source.js';
import { readRange, staysInFolder } from '../source.js';
import { absentPathError, HubApi, type TreeEntry } from './api.js';
import { findCachedFile, openCachedFile } from './cache.js';
import { type HubReference, type Snapshot, snapshotUrl, splitPath } from './reference.js';

const KIB = 2 ** 10;
/** Configs and indexes, which are read whole in the end. */
const WHOLE_JSON_BYTES = 1024 * KIB;
/** A header of about a thousand tensors, but never more than a small share of the file. */
const HEAD_BYTES = 128 * KIB;
const HEAD_SHARE = 1 / 512;
const BUDGET_BYTES = 16 * 1024 * KIB;

function headLength({ name, size }: OwnedSource): number {
  if (name.endsWith('.json')) return size <= WHOLE_JSON_BYTES ? size : 0;
  return Math.min(HEAD_BYTES, Math.floor(size * HEAD_SHARE));
}

/**
 * Keeps the starts of one repository's files, within a fixed budget. Planning reads each start several times, a few
 * bytes at first, and each read would be a round trip.
 */
class ReadAhead {
  #bytesLeft = BUDGET_BYTES;

  of(source: OwnedSource): OwnedSource {
    const length = headLength(source);
    if (length === 0 || length > this.#bytesLeft) return source;
    this.#bytesLeft -= length;
    let head: Promise<Uint8Array> | undefined;

    const fetchHead = (): Promise<Uint8Array> =>
      readRange(source, 0, length).catch((error: unknown) => {
        head = undefined;
        throw error;
      });

    const read = async (offset: number, target: Uint8Array): Promise<void> => {
      if (offset === 0 && target.length <= length) head ??= fetchHead();
      const held = head && offset < length ? (await head).subarray(offset, offset + target.length) : [];
      target.set(held);
      await source.read(offset + held.length, target.subarray(held.length));
    };
    return { ...source, read };
  }
}

/** The Hub takes no larger file into Git itself. It serves those from `/resolve/`, where each request counts. */
const MAX_GIT_FILE_BYTES = 10 * 2 ** 20;

type FilesByName = ReadonlyMap<string, TreeEntry>;

interface OnceEach<Result> {
  (folder: string): Promise<Result>;
  /** Undefined unless it has been asked for. */
  known(folder: string): Promise<Result> | undefined;
}

function onceEach<Result>(find: (folder: string) => Promise<Result>): OnceEach<Result> {
  const found = new Map<string, Promise<Result>>();
  const get = (folder: string): Promise<Result> => {
    const result = found.get(folder) ?? find(folder);
    found.set(folder, result);
    return result;
  };
  return Object.assign(get, { known: (folder: string) => found.get(folder) });
}

/** Git has no empty folders, so a folder with no entries is absent. */
function filesAmong(entries: readonly TreeEntry[], folder: HubReference, client: HttpClient): FilesByName | undefined {
  if (entries.length === 0 && folder.path !== '') return undefined;
  const files = new Map<string, TreeEntry>();
  for (const entry of entries.filter(({ type }) => type === 'file')) {
    const { parent, name } = splitPath(entry.path);
    if (!staysInFolder(entry.path)) {
      const problem = `hf://${folder.repository} lists ${JSON.stringify(entry.path)}, which is not a safe file name.`;
      client.warn({ code: 'unsafe-name', message: `${problem} It is passed over.` });
    } else if (parent === folder.path) {
      files.set(name, entry);
    }
  }
  return files;
}

/** Pins the revision on the Hub. Files come from the cache where it has them, and from the network otherwise. */
export async function onlineSnapshot(reference: HubReference, client: HttpClient): Promise<Snapshot> {
  const api = new HubApi(client);
  const pinned = await api.pin(reference);
  const readAhead = new ReadAhead();

  const entriesIn: OnceEach<TreeEntry[]> = onceEach(async (folder) => {
    // A parent that has been listed tells of an absent folder, with no request.
    const siblings = folder === '' ? undefined : await entriesIn.known(splitPath(folder).parent);
    return siblings?.every(({ path }) => path !== folder) ? [] : api.list({ ...pinned, path: folder });
  });
  const filesIn = onceEach(async (folder) => filesAmong(await entriesIn(folder), { ...pinned, path: folder }, client));

  const fileNames = async (folder: string): Promise<readonly string[] | undefined> => {
    const files = await filesIn(folder);
    return files && [...files.keys()].sort();
  };

  const nestedNames = async (folder: string): Promise<readonly string[]> => {
    const names: string[] = [];
    for (const { type, path } of await entriesIn(folder)) {
      const { parent, name } = splitPath(path);
      if (type !== 'directory' || parent !== folder || name.startsWith('.') || !staysInFolder(path)) continue;
      const within = [...((await fileNames(path)) ?? []), ...(await nestedNames(path))];
      names.push(...within.map((file) => `${name}/${file}`));
    }
    return names.sort();
  };

  const open = async (path: string, name: string): Promise<OwnedSource | undefined> => {
    const place = splitPath(path);
    const entry = (await filesIn(place.parent))?.get(place.name);
    if (!entry) return undefined;
    const { size, oid: blobId } = entry.lfs ?? entry;
    // The cache files a repository under the name that was typed, which may be an old one.
    const repositories = [pinned.repository, reference.repository];
    const cached = findCachedFile(repositories, { commit: pinned.revision, path, size, blobId });
    const local = cached === undefined ? undefined : openCachedFile(cached, name, client.signal);
    if (local) return { ...local, version: blobId };
    const file = { ...pinned, path };
    const explainRefusal = (reply: Reply): WeightsmithError => api.explainRefusal(reply, file);
    const location = snapshotUrl(pinned, path);
    const address = api.fileAddress(file);
    const isReadWhole = !entry.lfs && size !== undefined && size <= MAX_GIT_FILE_BYTES;
    const description = { name, location, size, address, pinned: true, isReadWhole, explainRefusal };
    const remote = await openHttpSource(description, client);
    return readAhead.of({ ...remote, version: blobId });
  };

  return { pinned, fileNames, nestedNames, open, absentPath: () => absentPathError(reference) };
}
