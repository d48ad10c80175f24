import { listSome } from '../text/phrases.js';
import type { TokenizerFile } from './files.js';
import type { Warn } from './request.js';

/** Warns of what the tokenizer does to text before merging, and llama.cpp does not. */
export function warnOfLostSteps(file: TokenizerFile, steps: readonly string[], warn: Warn): void {
  if (steps.length === 0) return;
  warn(
    'tokenizer-normalizer',
    `The tokenizer in ${file.name} prepares text with ${listSome(steps, steps.length)}, which llama.cpp does not. ` +
      'Text that is changed by this gets other token ids, unless the caller prepares it the same way.',
  );
}
