import type { WriteOptions } from '../../run/job.js';
import { type OptionsOf, text } from '../../run/options.js';
import { LLAMA_CPP, PRE_TOKENIZER } from '../shared/options.js';

export const IMATRIX_OPTIONS = {
  /** Plain text, or a `.jsonl` file of texts and conversations. By default, a text that comes with weightsmith. */
  text: text('--text <file>', 'plain text, or .jsonl of texts and conversations (default: a built-in text)'),
  /** The folder of llama.cpp's programs. By default they are looked for on PATH. */
  llamaCpp: LLAMA_CPP,
  /** As for `convert`. */
  preTokenizer: PRE_TOKENIZER,
};

export interface ImatrixOptions extends OptionsOf<typeof IMATRIX_OPTIONS>, Omit<WriteOptions, 'part'> {}
