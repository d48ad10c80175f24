// Opens a Hub reference as a folder, or as a file in one, online or from the cache.
import { type Warning, WeightsmithError } from '../../errors.js';
import { listSome } from '../../text/phrases.js';
import type { HttpClient } from '../http/client.js';
import { type OwnedSource, remoteFolder } from '../http/source.js';
import { type Folder, type Location, readRange } from '../source.js';
import { fallbackSnapshot, offlineSnapshot } from './cache.js';
import { onlineSnapshot } from './online.js';
import { type HubReference, joinPath, type Snapshot, snapshotUrl, splitPath } from './reference.js';
import { isOffline } from './settings.js';

/** GGUFs that go with a model: projectors, importance matrices and draft models. */
const COMPANION = /mmproj|imatrix|(mtp|dflash|eagle3|dspark)-/;
const LATER_SHARD = /-(?!00001)\d{5}-of-\d{5}\.gguf$/;
const MOST_LISTED = 40;

/** The tag must be a whole word, so that F16 does not find BF16. */
function hasTag(file: string, tag: string): boolean {
  const words = (text: string): string => text.toLowerCase().replace(/[./]/g, '-');
  return `-${words(file)}`.includes(`-${words(tag)}-`);
}

/**
 * The path of the GGUF that `owner/repo:Q8_0` names, as in llama.cpp's `-hf`. It lies in the folder named or below it.
 */
async function taggedFile(snapshot: Snapshot, tag: string, warn: (warning: Warning) => void): Promise<string> {
  const { repository, path } = snapshot.pinned;
  const own = await snapshot.fileNames(path);
  if (!own) throw snapshot.absentPath();
  const files = [...own, ...(await snapshot.nestedNames(path))].map((name) => joinPath(path, name)).sort();
  const models = files.filter(
    (file) => file.endsWith('.gguf') && !COMPANION.test(splitPath(file).name) && !LATER_SHARD.test(file),
  );
  const [first, ...others] = models.filter((file) => hasTag(file, tag));
  if (first === undefined) {
    const remedy =
      models.length > 0 ? `It has ${listSome(models, MOST_LISTED)}.` : `It has no GGUF at all, so leave out ":${tag}".`;
    throw new WeightsmithError('not-found', `hf://${repository} has no GGUF with ${tag} in its name. ${remedy}`);
  }
  if (others.length > 0) {
    const found = `:${tag} is taken to mean ${first}, but it also fits ${listSome(others)}.`;
    warn({ code: 'ambiguous-tag', message: `${found} Write hf://${repository}/FILE to choose.` });
  }
  return first;
}

/** Small files that planning reads after the headers, one after another. */
const WANTED_LATER = ['config.json', 'tokenizer_config.json'];
const HAS_CONFIG = /\.(safetensors|bin)(\.index\.json)?$/;
const USUAL_INDEX = 'model.safetensors.index.json';
const USUAL_SHARD = /^model-\d+-of-\d+\.safetensors$/;
const EARLY_SHARDS = 16;

/** With an index, these are the shards that it most likely names. */
function wantedAfter(opened: string, { names = [] }: Folder): string[] {
  const shards = opened === USUAL_INDEX ? names.filter((name) => USUAL_SHARD.test(name)) : [];
  return [...WANTED_LATER, ...shards.slice(0, EARLY_SHARDS)];
}

/** Asks for the starts of those files as soon as weights are opened. A failure is left for their real reader. */
function withEarlyReads(folder: Folder): Folder {
  let hasAsked = false;
  const ask = async (name: string): Promise<void> => {
    const source = await folder.open(name);
    if (source && source.size > 0) await readRange(source, 0, 1);
  };
  const open: Folder['open'] = (name) => {
    if (!hasAsked && HAS_CONFIG.test(name)) {
      hasAsked = true;
      void Promise.allSettled(wantedAfter(name, folder).map(ask));
    }
    return folder.open(name);
  };
  return { ...folder, open };
}

async function snapshotOf(reference: HubReference, client: HttpClient): Promise<Snapshot> {
  if (isOffline()) return offlineSnapshot(reference, client);
  try {
    return await onlineSnapshot(reference, client);
  } catch (error) {
    // A refusal is an answer, which the cache must not overrule.
    if (!(error instanceof WeightsmithError) || error.code !== 'network-failed') throw error;
    return fallbackSnapshot(reference, client, error);
  }
}

/** Opens a repository's top, a subfolder, or one file in its folder. */
export async function openHub(reference: HubReference, client: HttpClient): Promise<Location> {
  const snapshot = await snapshotOf(reference, client);
  const target = reference.tag === undefined ? reference.path : await taggedFile(snapshot, reference.tag, client.warn);

  const folderAt = (path: string, names: readonly string[]): Folder => {
    const origin = snapshotUrl(snapshot.pinned, path);
    const openFile = (name: string): Promise<OwnedSource | undefined> => snapshot.open(joinPath(path, name), name);
    const nestedNames = (): Promise<readonly string[]> => snapshot.nestedNames(path);
    return withEarlyReads(remoteFolder({ location: origin, origin, names, nestedNames, openFile }, client));
  };

  const { parent, name } = splitPath(target);
  const siblings = await snapshot.fileNames(parent);
  if (siblings?.includes(name)) return { folder: folderAt(parent, siblings), file: name };
  const names = await snapshot.fileNames(target);
  if (!names) throw snapshot.absentPath();
  return { folder: folderAt(target, names) };
}
