import type { Warning } from '../errors.js';
import { openLocal } from './local.js';
import type { Location } from './source.js';

export interface OpenOptions {
  readonly signal?: AbortSignal;
  /** Told of anything that the user should know, such as a server that ignores ranges. */
  readonly warn: (warning: Warning) => void;
}

/** Opens a user's SRC. The caller closes its folder. */
export async function openLocation(target: string, _options: OpenOptions): Promise<Location> {
  return openLocal(target);
}
