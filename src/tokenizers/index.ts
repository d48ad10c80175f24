import type { GgufMetadata } from '../containers/gguf/values.js';
import { throwIfAborted, WeightsmithError } from '../errors.js';
import { type Folder, readWhole } from '../io/source.js';
import { limitExceeded } from '../text/limits.js';
import { runInOwnThread } from '../threads/once.js';
import type { TokenizerTask } from './convert.js';
import { readTokenizerFiles } from './files.js';
import type { FlashTokenizer, FlashTokenizerTask } from './flash-moe.js';
import type { FromGgufTask, TokenizerFromGguf } from './from-gguf/rebuild.js';
import type { GgufTokenizer, TokenizerRequest } from './request.js';
import { MAX_TOKENS } from './vocabulary.js';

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
  const task: TokenizerTask = { folder: folder.location, files, request };
  return runInOwnThread(new URL('./worker.js', import.meta.url), task, buffers, signal);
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
  if (!source)
    throw new WeightsmithError(
      'bad-tokenizer',
      `${folder.location} has no tokenizer.json. Copy the model's own into it.`,
    );
  const task: FlashTokenizerTask = {
    file: { name: source.name, location: source.location, bytes: await readWhole(source) },
    rows,
  };
  return runInOwnThread(
    new URL('./flash-moe.js', import.meta.url),
    task,
    [task.file.bytes.buffer as ArrayBuffer],
    signal,
  );
}
