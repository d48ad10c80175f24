import { throwIfAborted } from '../../errors.js';
import type { Folder } from '../../io/source.js';
import { Pool } from '../../threads/pool.js';
import type { TokenizerTask } from './convert.js';
import { readTokenizerFiles } from './files.js';
import type { GgufTokenizer, TokenizerRequest } from './request.js';

export type { GgufTokenizer, TokenizerRequest };

/**
 * Turns a folder's Hugging Face tokenizer into GGUF metadata.
 * A worker parses it, because a heap that has held a large tokenizer.json shrinks only when its thread ends.
 */
export async function readGgufTokenizer(
  folder: Folder,
  request: TokenizerRequest,
  signal?: AbortSignal,
): Promise<GgufTokenizer> {
  throwIfAborted(signal);
  const files = await readTokenizerFiles(folder);
  throwIfAborted(signal);
  const buffers = [...files.values()].map((file) => file.bytes.buffer as ArrayBuffer);
  const pool = new Pool<TokenizerTask, GgufTokenizer>(new URL('./worker.js', import.meta.url), 1);
  const stop = (): void => void pool.close();
  signal?.addEventListener('abort', stop);
  try {
    return await pool.run({ folder: folder.location, files, request }, buffers);
  } finally {
    signal?.removeEventListener('abort', stop);
    await pool.close();
  }
}
