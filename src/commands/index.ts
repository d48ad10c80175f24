// The registry of the commands that write a model. `verify` is given it, so that it imports none of them.
import type { WritingCommands } from './shared/command.js';
import { type Verification, verifyWith } from './verify/index.js';
import type { VerifyOptions } from './verify/options.js';

const WRITING_COMMANDS: WritingCommands = {
  convert: async () => (await import('./convert/index.js')).CONVERT,
  quantize: async () => (await import('./quantize/index.js')).QUANTIZE,
  cast: async () => (await import('./cast/index.js')).CAST,
  pack: async () => (await import('./pack/index.js')).PACK,
  meta: async () => (await import('./meta/edit.js')).META,
};

/**
 * Checks a model's structure and values, and its hashes if it has a receipt. Damage is a finding, not an error.
 *
 * @param path A file, a folder, an index file or a receipt; local, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export function verify(path: string, options: VerifyOptions = {}): Promise<Verification> {
  return verifyWith(WRITING_COMMANDS, path, options);
}
