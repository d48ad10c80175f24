// Opens a source on a server: as a Hub repository if the address names one, and as a plain URL otherwise.
import { WeightsmithError } from '../errors.js';
import { type ClientOptions, HttpClient } from './http/client.js';
import type { Address, Reply } from './http/reply.js';
import { type OwnedSource, openHttpSource, remoteFolder } from './http/source.js';
import { basicAuthorization, decodePercents, encodePath, publicUrl, requireHttpUrl } from './http/url.js';
import { type HubReference, parseHubPageUrl, parseHubReference } from './hub/reference.js';
import { endpointIfValid, hubAuthorizationFor } from './hub/settings.js';
import { type Location, staysInFolder } from './source.js';

function refusalError(location: string, { status }: Reply): WeightsmithError {
  if (status === 404 || status === 410) {
    return new WeightsmithError('not-found', `${location} does not exist (HTTP ${status}). Check the URL.`);
  }
  if (status >= 400) {
    const remedy = 'Check the URL and any password in it; if it is signed, get a fresh one.';
    return new WeightsmithError('access-denied', `The server refused ${location} (HTTP ${status}). ${remedy}`);
  }
  const message = `Cannot read ${location}: the server answered HTTP ${status}, not with a file. Check the URL.`;
  return new WeightsmithError('network-failed', message);
}

/** Object stores answer 400, 401 or 403 for what is merely absent, so any refusal of a sibling means that. */
function absentIfRefused(error: unknown): undefined {
  if (error instanceof WeightsmithError && ['not-found', 'access-denied'].includes(error.code)) return undefined;
  throw error;
}

/** Undefined for a folder. A name that would decode to a path is made harmless. */
function fileNameOf(url: URL): string | undefined {
  const segment = url.pathname.slice(url.pathname.lastIndexOf('/') + 1);
  if (segment === '') return undefined;
  const name = decodePercents(segment);
  return staysInFolder(name) && !name.includes('/') ? name : segment.replaceAll(':', '%3A');
}

/** Opens the URL of a file, or of a folder if it ends in a slash. */
async function openUrl({ url, authorization }: Address, client: HttpClient): Promise<Location> {
  const base = publicUrl(new URL('.', url));
  const file = fileNameOf(url);

  const openAt = (name: string, fileUrl: URL): Promise<OwnedSource> => {
    const location = publicUrl(fileUrl);
    const explainRefusal = (reply: Reply): WeightsmithError => refusalError(location, reply);
    return openHttpSource({ name, location, address: { url: fileUrl, authorization }, explainRefusal }, client);
  };
  const openFile = (name: string): Promise<OwnedSource | undefined> => {
    if (name === file) return openAt(name, url);
    return openAt(name, new URL(base + encodePath(name))).catch(absentIfRefused);
  };

  const folder = remoteFolder({ location: base, origin: base, names: undefined, openFile }, client);
  if (file === undefined) return { folder };
  await folder.open(file);
  return { folder, file };
}

async function route(target: string, client: HttpClient): Promise<Location> {
  // Loaded late, as a plain URL needs no schemas.
  const openRepository = async (reference: HubReference): Promise<Location> =>
    (await import('./hub/open.js')).openHub(reference, client);
  if (/^hf:/i.test(target)) return openRepository(parseHubReference(target));
  const url = requireHttpUrl(target, 'The source');
  const reference = parseHubPageUrl(url, endpointIfValid());
  if (reference) return openRepository(reference);
  return openUrl({ url, authorization: basicAuthorization(url) ?? hubAuthorizationFor(url) }, client);
}

export async function openRemote(target: string, options: ClientOptions): Promise<Location> {
  const client = new HttpClient(options);
  try {
    return await route(target, client);
  } catch (error) {
    await client.close();
    throw error;
  }
}
