// Converts tokenizers between Hugging Face's files, GGUF's metadata and flash-moe's files. The work is done in a
// thread, whose memory comes back when it ends.
import type { GgufMetadata } from '../containers/gguf/values.js';
import { throwIfAborted, WeightsmithError } from '../errors.js';
import { type Folder, readWhole } from '../io/source.js';
import { limitExceeded } from '../text/limits.js';
import { runInOwnThread } from '../threads/pool.js';
import { readTokenizerFiles } from './files.js';
import type { FlashTokenizer } from './flash-moe.js';
import type { FromGgufTask, TokenizerFromGguf } from './from-gguf/rebuild.js';
import { type GgufTokenizer, MAX_TOKENS, type TokenizerRequest } from './vocabulary.js';
import type { TokenizerWork } from './worker.js';

const WORKER = new URL('./worker.js', import.meta.url);

/** Each row of the embedding gets a token, if only one of padding. */
function checkRows({ location }: Folder, rows: number): void {
  if (rows > MAX_TOKENS) throw limitExceeded(location, MAX_TOKENS, 'tokens', 'Check vocab_size in its config.');
}

/** Turns a folder's Hugging Face tokenizer into GGUF metadata. */
export async function readGgufTokenizer(
  folder: Folder,
  request: TokenizerRequest,
  signal?: AbortSignal,
): Promise<GgufTokenizer> {
  throwIfAborted(signal);
  checkRows(folder, request.rows);
  const files = await readTokenizerFiles(folder);
  const buffers = [...files.values()].map((file) => file.bytes.buffer as ArrayBuffer);
  const task: TokenizerWork = { kind: 'metadata', folder: folder.location, files, request };
  return runInOwnThread(WORKER, task, buffers, signal);
}

/** Turns a GGUF's tokenizer into Hugging Face's files. `rows` are those of the embedding. */
export function tokenizerFromGguf(
  metadata: GgufMetadata,
  rows: number,
  signal?: AbortSignal,
): Promise<TokenizerFromGguf> {
  const task: FromGgufTask = { metadata, rows };
  return runInOwnThread(new URL('./from-gguf/worker.js', import.meta.url), task, [], signal);
}

/** Turns a folder's tokenizer.json into flash-moe's two files. `rows` are those of the embedding. */
export async function readFlashTokenizer(folder: Folder, rows: number, signal?: AbortSignal): Promise<FlashTokenizer> {
  checkRows(folder, rows);
  const source = await folder.open('tokenizer.json');
  if (!source) {
    const message = `${folder.location} has no tokenizer.json. Copy the model's own into it.`;
    throw new WeightsmithError('bad-tokenizer', message);
  }
  const file = { name: source.name, location: source.location, bytes: await readWhole(source) };
  const task: TokenizerWork = { kind: 'binary', file, rows };
  return runInOwnThread(WORKER, task, [file.bytes.buffer as ArrayBuffer], signal);
}
