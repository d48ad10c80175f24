// Names for a place on the Hub: hf:// references, the URLs of the Hub's pages, and paths within a repository.
import { WeightsmithError } from '../../errors.js';
import type { OwnedSource } from '../http/source.js';
import { decodePercents } from '../http/url.js';
import { staysInFolder } from '../source.js';

export interface HubReference {
  /** `owner/repo`, or an old name with no owner. */
  readonly repository: string;
  readonly revision: string;
  /** A file or a subfolder; empty for the top. */
  readonly path: string;
  /** The `Q8_0` of `owner/repo:Q8_0`, which chooses a GGUF. */
  readonly tag?: string;
}

export const COMMIT = /^[\da-f]{40}$/;
export const REPOSITORY = /^\w[\w.-]*(\/\w[\w.-]*)?$/;

const DEFAULT_REVISION = 'main';
const HUB_HOSTS = ['huggingface.co', 'www.huggingface.co', 'hf.co'];
const NOT_A_MODEL = /^(datasets|spaces|kernels|buckets|api)\//;
const MODELS_PREFIX = /^models\//;
/** After `owner/repo`, or after its revision. Without an owner, what follows a colon may be a password. */
const TAGGED = /^([^/@:]+\/[^/@:]+(?:@[^:]+)?):([\w.-]+)((?:[@/].*)?)$/s;
const PAGE = /^([^/]+(?:\/[^/]+)?)(?:\/(?:tree|blob|raw|blame|resolve)(?:\/(.+))?)?$/;
const FILE_NAME = /\.(safetensors|gguf|bin|pth?|json|txt|dat|ya?ml|jinja)$/i;

/** The Hub's own refs may be written with bare slashes; in any other revision a slash is `%2F`. */
function splitRevision(text: string): Omit<HubReference, 'repository'> {
  const revision = /^refs\/(?:pr\/\d+|convert\/[\w.-]+)(?=\/|$)|^[^/]*/.exec(text)?.[0] ?? '';
  return { revision: decodePercents(revision), path: text.slice(revision.length + 1) };
}

function validated(reference: HubReference): HubReference {
  const { repository, revision, path } = reference;
  const invalid = (part: string, found: string): WeightsmithError => {
    const shown = JSON.stringify(found.replace(/\?.*/s, ''));
    return new WeightsmithError('usage', `${shown} is not a valid ${part}. Write hf://owner/repo[@revision][/path].`);
  };
  if (NOT_A_MODEL.test(repository)) {
    const message = `hf://${repository} is not a model repository. Give the https:// download URL of the file instead.`;
    throw new WeightsmithError('usage', message);
  }
  // What stands before an @ may be a password, so it is not repeated.
  if (!REPOSITORY.test(repository)) throw invalid('repository name', repository.replace(/:.*/s, ':…'));
  if (!staysInFolder(revision)) throw invalid(`revision of ${repository}`, revision);
  if (path !== '' && !staysInFolder(path)) throw invalid(`path in ${repository}`, path);
  return reference;
}

function splitTag(text: string): { readonly untagged: string; readonly tag?: string } {
  const [, before, tag, after] = TAGGED.exec(text) ?? [];
  return tag === undefined ? { untagged: text } : { untagged: `${before}${after}`, tag };
}

/** The Hub's pages name the file whose details are open in their query, by its path from the top. */
function withShownFile(reference: HubReference, query: string): HubReference {
  return { ...reference, path: new URLSearchParams(query).get('show_file_info') || reference.path };
}

/** Parses `hf://[models/]owner/repo[:TAG][@revision][/path]`. */
export function parseHubReference(target: string): HubReference {
  // Any other question mark is part of a file's name.
  const [address = '', query = ''] = target.slice('hf://'.length).split(/\?(?=(?:show_file_info|download)=)/);
  const { untagged: text, ...tagged } = splitTag(address.replace(MODELS_PREFIX, '').replace(/\/+$/, ''));
  const repository = /^[^/@]*(?:\/[^/@]*)?/.exec(text)?.[0] ?? '';
  const rest = text.slice(repository.length + 1);
  const place = text[repository.length] === '@' ? splitRevision(rest) : { revision: DEFAULT_REVISION, path: rest };
  return validated(withShownFile({ repository, ...place, ...tagged }, query));
}

/** What follows the address of the Hub, or of its mirror at `endpoint`. */
function pathOnHub(url: URL, endpoint: URL | undefined): string | undefined {
  if (HUB_HOSTS.includes(url.host)) return url.pathname.slice(1);
  if (url.origin !== endpoint?.origin || ![endpoint.username, ''].includes(url.username)) return undefined;
  const prefix = endpoint.pathname.replace(/\/*$/, '/');
  const text = url.pathname.slice(prefix.length);
  // A download URL needs none of the Hub's API, which a mirror may lack.
  const isPlainFile = text.includes('/resolve/') || (text.split('/').length <= 2 && FILE_NAME.test(text));
  return url.pathname.startsWith(prefix) && !isPlainFile ? text : undefined;
}

/** Reads the URL of a model's page, folder or file on the Hub. Any other URL gives undefined. */
export function parseHubPageUrl(url: URL, endpoint?: URL): HubReference | undefined {
  const text = pathOnHub(url, endpoint)?.replace(MODELS_PREFIX, '').replace(/\/+$/, '');
  if (text === undefined || NOT_A_MODEL.test(text)) return undefined;
  const { untagged, ...tagged } = splitTag(text);
  const [, repository, rest] = PAGE.exec(untagged) ?? [];
  if (repository === undefined) return undefined;
  const { revision, path } = splitRevision(rest ?? DEFAULT_REVISION);
  return validated(withShownFile({ repository, revision, path: decodePercents(path), ...tagged }, url.search));
}

export function joinPath(...parts: readonly string[]): string {
  return parts.filter((part) => part !== '').join('/');
}

/** The folder that holds a path (empty for the top), and the name within it. */
export function splitPath(path: string): { readonly parent: string; readonly name: string } {
  const slash = path.lastIndexOf('/');
  return { parent: path.slice(0, Math.max(slash, 0)), name: path.slice(slash + 1) };
}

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
