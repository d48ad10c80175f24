import { type ClientOptions, HttpClient } from '../http/client.js';
import { basicAuthorization, requireHttpUrl } from '../http/names.js';
import { openUrl } from '../http/open.js';
import type { Location } from '../source.js';
import { type HubReference, parseHubPageUrl, parseHubReference } from './reference.js';
import { endpointIfValid, hubAuthorizationFor } from './settings.js';

/** Loaded late, as a plain URL needs no schemas. */
async function openRepository(reference: HubReference, client: HttpClient): Promise<Location> {
  const { openHub } = await import('./open.js');
  return openHub(reference, client);
}

function route(target: string, client: HttpClient): Promise<Location> {
  if (/^hf:/i.test(target)) return openRepository(parseHubReference(target), client);
  const url = requireHttpUrl(target, 'The source');
  const reference = parseHubPageUrl(url, endpointIfValid());
  if (reference) return openRepository(reference, client);
  return openUrl({ url, authorization: basicAuthorization(url) ?? hubAuthorizationFor(url) }, client);
}

/** Opens a remote target as a Hub repository if it names one, and as a plain URL otherwise. */
export async function openRemote(target: string, options: ClientOptions): Promise<Location> {
  const client = new HttpClient(options);
  try {
    return await route(target, client);
  } catch (error) {
    await client.close();
    throw error;
  }
}
