import { WeightsmithError } from '../../errors.js';
import { decodePercents } from '../http/names.js';
import { staysInFolder } from '../relative-name.js';

export interface HubReference {
  /** `owner/repo`, or an old name with no owner. */
  readonly repository: string;
  readonly revision: string;
  /** A file or a subfolder; empty for the top. */
  readonly path: string;
}

export const COMMIT = /^[\da-f]{40}$/;
export const REPOSITORY = /^\w[\w.-]*(\/\w[\w.-]*)?$/;

const DEFAULT_REVISION = 'main';
const HUB_HOSTS = ['huggingface.co', 'www.huggingface.co', 'hf.co'];
const NOT_A_MODEL = /^(datasets|spaces|buckets|api)\//;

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

/** Parses `hf://owner/repo[@revision][/path]`. */
export function parseHubReference(target: string): HubReference {
  const text = target.slice('hf://'.length).replace(/\/+$/, '');
  const repository = /^[^/@]*(?:\/[^/@]*)?/.exec(text)?.[0] ?? '';
  const rest = text.slice(repository.length + 1);
  if (text[repository.length] === '@') return validated({ repository, ...splitRevision(rest) });
  return validated({ repository, revision: DEFAULT_REVISION, path: rest });
}

/** Reads the URL of a model's page, folder or file on huggingface.co. Any other URL gives undefined. */
export function parseHubPageUrl(url: URL): HubReference | undefined {
  const text = url.pathname.slice(1).replace(/\/+$/, '');
  if (!HUB_HOSTS.includes(url.host) || NOT_A_MODEL.test(text)) return undefined;
  const [, repository, rest] = /^([^/]+(?:\/[^/]+)?)(?:\/(?:tree|blob|resolve)\/(.+))?$/.exec(text) ?? [];
  if (repository === undefined) return undefined;
  const { revision, path } = splitRevision(rest ?? DEFAULT_REVISION);
  return validated({ repository, revision, path: decodePercents(path) });
}

export function joinPath(...parts: readonly string[]): string {
  return parts.filter((part) => part !== '').join('/');
}

/** The folder that holds a path (empty for the top), and the name within it. */
export function splitPath(path: string): { readonly parent: string; readonly name: string } {
  const slash = path.lastIndexOf('/');
  return { parent: path.slice(0, Math.max(slash, 0)), name: path.slice(slash + 1) };
}
