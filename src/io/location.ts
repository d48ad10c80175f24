// Opens what a user names as a source: a path, a URL or a Hub repository.
import { throwIfAborted, type Warning, WeightsmithError } from '../errors.js';
import { checkRoomForMemory } from '../threads/address-space.js';
import { openLocal } from './local.js';
import type { Location } from './source.js';

export interface OpenOptions {
  readonly signal?: AbortSignal;
  /** Told of anything that the user should know, such as a server that ignores ranges. */
  readonly warn: (warning: Warning) => void;
}

/** Two letters or more, as `C://models` is a path on Windows. */
const SCHEME = /^([a-z][a-z\d+.-]+):\/\//i;
const REMOTE_SCHEMES = ['hf', 'https', 'http'];

let network: typeof import('./remote.js') | undefined;

/** Opens a user's SRC. The caller closes its folder. */
export async function openLocation(target: string, options: OpenOptions): Promise<Location> {
  if (typeof target !== 'string') {
    throw new WeightsmithError('usage', `The source must be a path or an address in a string, not ${typeof target}.`);
  }
  const scheme = SCHEME.exec(target)?.[1]?.toLowerCase();
  if (scheme === undefined) return openLocal(target);
  if (!REMOTE_SCHEMES.includes(scheme)) {
    const message = `${scheme}:// addresses cannot be read. Give a local path, an https:// URL or hf://owner/repo.`;
    throw new WeightsmithError('usage', message);
  }
  throwIfAborted(options.signal);
  // Loaded late, so that a local run does not pay for the network code. undici's parser is WebAssembly.
  if (!network) checkRoomForMemory();
  network ??= await import('./remote.js');
  return network.openRemote(target, options);
}
