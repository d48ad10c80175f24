import type { WriteOptions } from '../../run/job.js';
import { type OptionsOf, text, wholeNumber } from '../../run/options.js';
import { LLAMA_CPP, PRE_TOKENIZER } from '../shared/options.js';

export const EVAL_OPTIONS = {
  /** Plain text, or a `.jsonl` file of texts. By default, a text that comes with weightsmith and calibrates nothing. */
  text: text('--text <file>', 'the text to predict (default: a built-in text that calibrates nothing)'),
  /** The most chunks of 256 tokens to run. By default 32. A longer text is sampled evenly. */
  chunks: wholeNumber('--chunks <n>', 'the most chunks of 256 tokens to run (default: 32)'),
  /** The folder of llama.cpp's programs. By default they are looked for on PATH. */
  llamaCpp: LLAMA_CPP,
  /** As for `convert`. */
  preTokenizer: PRE_TOKENIZER,
};

export interface EvalOptions extends OptionsOf<typeof EVAL_OPTIONS>, Omit<WriteOptions, 'part' | 'force'> {}
