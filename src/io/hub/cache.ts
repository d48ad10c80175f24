// Reads the cache of huggingface_hub, and never writes to it. It spares downloads, and stands in for the Hub in offline
// mode or when the Hub cannot be reached.
//
//   models--OWNER--REPO/refs/REVISION           the commit that a revision last named
//                      /snapshots/COMMIT/PATH   a link to a blob, or a copy where links are not allowed
//                      /blobs/ID                named by SHA-256 for an LFS file, by Git's id for any other
//                      /trees/COMMIT.json       the files' sizes, in newer versions
import fs from 'node:fs';
import path from 'node:path';
import { z } from 'zod';
import { throwIfAborted, WeightsmithError } from '../../errors.js';
import { counted, listSome } from '../../text/phrases.js';
import { unlessItFails } from '../../unless-it-fails.js';
import type { HttpClient } from '../http/client.js';
import type { OwnedSource } from '../http/source.js';
import { openLocal, openLocalFile, statIfPresent } from '../local.js';
import { staysInFolder } from '../source.js';
import { COMMIT, type HubReference, type Snapshot, snapshotUrl, splitPath } from './reference.js';
import { cacheFolder, readTrimmedText } from './settings.js';

function cachedRepositoryFolder(repository: string): string {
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

/** A blob also serves other commits in which the file is the same. */
export function findCachedFile(repositories: readonly string[], wanted: WantedFile): string | undefined {
  const places = [path.join('snapshots', wanted.commit, wanted.path)];
  if (wanted.blobId && /^[\da-f]{40,64}$/.test(wanted.blobId)) places.push(path.join('blobs', wanted.blobId));
  const hasWantedSize = (file: string): boolean => {
    fs.accessSync(file, fs.constants.R_OK);
    return fs.statSync(file).size === wanted.size;
  };
  // Whatever is wrong with the cache, the network still has the file.
  return repositories
    .flatMap((repository) => places.map((place) => path.join(cachedRepositoryFolder(repository), place)))
    .find((file) => unlessItFails(() => hasWantedSize(file)));
}

const REMEDY = 'Unset HF_HUB_OFFLINE, or fetch it with `hf download` while online.';
const WEIGHTS = /\.(safetensors|gguf|bin|pt|pth)$/;
/** Without any of these a model may convert, and yet behave otherwise. */
const SETTINGS = /^(?!.*\.index\.json$).*\.(json|jinja|model|tiktoken|txt)$/;
const SHARD = /^(.*)-\d{5}-of-(\d{5})(\.\w+)$/;

export function parseJsonAs<Value>(schema: z.ZodType<Value>, text: string): Value | undefined {
  return unlessItFails(() => schema.parse(JSON.parse(text)));
}

const savedTree = z.object({ files: z.record(z.string(), z.object({ size: z.int() })) });

interface CachedCommit {
  readonly pinned: HubReference;
  readonly top: string;
  /** The size of every file of the commit, downloaded or not. Older caches keep no such listing. */
  readonly listing: ReadonlyMap<string, number> | undefined;
}

/** The revision as the cache last saw it. */
function cachedCommit(reference: HubReference): CachedCommit | undefined {
  const { repository, revision } = reference;
  const root = cachedRepositoryFolder(repository);
  const commit = COMMIT.test(revision) ? revision : readTrimmedText(path.join(root, 'refs', revision));
  if (commit === undefined || !COMMIT.test(commit)) return undefined;
  const tree = parseJsonAs(savedTree, readTrimmedText(path.join(root, 'trees', `${commit}.json`)) ?? '');
  const listed = tree && Object.entries(tree.files).filter(([file]) => staysInFolder(file));
  return {
    pinned: { ...reference, revision: commit },
    top: path.join(root, 'snapshots', commit),
    listing: listed && new Map(listed.map(([file, { size }]) => [file, size])),
  };
}

/** Holds only the files that were downloaded. */
function downloadedFiles({ pinned, top, listing }: CachedCommit, signal: AbortSignal, absent: Error): Snapshot {
  const fileNames = async (folder: string): Promise<readonly string[] | undefined> => {
    const local = path.join(top, folder);
    return statIfPresent(local)?.isDirectory() ? openLocal(local).folder.names : undefined;
  };

  const nestedNames = async (folder: string): Promise<readonly string[]> =>
    (await openLocal(path.join(top, folder)).folder.nestedNames?.()) ?? [];

  const open = async (file: string, name: string): Promise<OwnedSource | undefined> => {
    const source = openCachedFile(path.join(top, file), name, signal);
    const expectedSize = listing?.get(file);
    if (!source || expectedSize === undefined || source.size === expectedSize) return source;
    source.release();
    const problem = `${source.location} has ${source.size} bytes, where the Hub listed ${expectedSize}.`;
    throw new WeightsmithError('truncated', `${problem} Delete it, and fetch it again with \`hf download\`.`);
  };

  return { pinned, fileNames, nestedNames, open, absentPath: () => absent };
}

/** The listed files below a folder, by their names relative to it. */
function listedBelow(listing: ReadonlyMap<string, number>, folder: string): string[] {
  const prefix = folder === '' ? '' : `${folder}/`;
  const below = [...listing.keys()].filter((file) => file.startsWith(prefix));
  return below.map((file) => file.slice(prefix.length)).sort();
}

export function offlineSnapshot(reference: HubReference, client: HttpClient): Snapshot {
  const problem = `${snapshotUrl(reference, reference.path)} is not in the cache at ${cacheFolder()}`;
  const notCached = new WeightsmithError('not-found', `${problem}, and offline mode is on. ${REMEDY}`);
  const cached = cachedCommit(reference);
  if (!cached) throw notCached;
  const { top, listing = new Map() } = cached;
  const isWholeModel = reference.tag !== undefined || reference.path.endsWith('.gguf');
  const folder = listing.has(reference.path) ? splitPath(reference.path).parent : reference.path;
  const lacking = listedBelow(listing, folder).filter(
    (name) => !name.includes('/') && SETTINGS.test(name) && !statIfPresent(path.join(top, folder, name)),
  );
  if (lacking.length > 0 && !isWholeModel) {
    const found = `Offline, ${snapshotUrl(reference, folder)} lacks ${counted(lacking.length, 'file')} that the Hub has`;
    client.warn({ code: 'incomplete-cache', message: `${found}: ${listSome(lacking, 10)}. ${REMEDY}` });
  }
  return downloadedFiles(cached, client.signal, notCached);
}

/** Has all the names that the Hub would give, so a job either reads what it would online or fails. */
function withListedNames(downloaded: Snapshot, listing: ReadonlyMap<string, number>, outage: Error): Snapshot {
  const fileNames = async (folder: string): Promise<readonly string[] | undefined> => {
    const names = listedBelow(listing, folder);
    return names.length > 0 ? names.filter((name) => !name.includes('/')) : undefined;
  };
  const nestedNames = async (folder: string): Promise<readonly string[]> =>
    listedBelow(listing, folder).filter((name) => name.includes('/') && !/(^|\/)\.[^/]*\//.test(name));
  const open: Snapshot['open'] = async (file, name) => {
    const source = await downloaded.open(file, name);
    if (source || !listing.has(file)) return source;
    throw new WeightsmithError('network-failed', `${outage.message} The cache has the commit, but not ${file}.`);
  };
  return { ...downloaded, fileNames, nestedNames, open };
}

/** All that the files alone can tell: there are weights, and no gap among their shards. */
async function looksWhole({ pinned, fileNames, nestedNames }: Snapshot): Promise<boolean> {
  const { parent, name } = splitPath(pinned.path);
  const siblings = await fileNames(parent);
  const isFile = siblings?.includes(name) ?? false;
  const own = isFile ? siblings : await fileNames(pinned.path);
  if (!own) return false;
  const names = pinned.tag === undefined ? own : [...own, ...(await nestedNames(pinned.path))];
  const seriesOf = (file: string): string => file.replace(SHARD, '$1-of-$2$3');
  const hasAllShards = (file: string): boolean =>
    names.filter((other) => seriesOf(other) === seriesOf(file)).length >= Number(SHARD.exec(file)?.[2] ?? 1);
  return isFile ? hasAllShards(name) : names.some((file) => WEIGHTS.test(file) && hasAllShards(file));
}

/** Stands in for a Hub that failed with `outage`, or throws that if the cache cannot. */
export async function fallbackSnapshot(reference: HubReference, client: HttpClient, outage: Error): Promise<Snapshot> {
  const cached = cachedCommit(reference);
  const downloaded = cached && downloadedFiles(cached, client.signal, outage);
  if (!downloaded || !(await looksWhole(downloaded))) throw outage;
  const { listing, pinned } = cached;
  const age = COMMIT.test(reference.revision) ? '' : ` ${reference.revision} may have moved since.`;
  const doubt = listing
    ? ''
    : ' The cache has no listing of it, so a file that was never downloaded will not be missed.';
  const used = `The Hub cannot be reached, so ${snapshotUrl(pinned, pinned.path)}, as it was downloaded, is read from the cache.`;
  client.warn({ code: 'hub-unreachable', message: `${used}${age}${doubt}` });
  return listing ? withListedNames(downloaded, listing, outage) : downloaded;
}
