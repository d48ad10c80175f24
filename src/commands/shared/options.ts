// Declarations of options that several commands share.

import type { MetadataChange } from '../../formats/gguf/metadata-changes.js';
import { inputFile, listOf, required, text, toggle, wholeNumber } from '../../run/options.js';
import { isJsonObject } from '../../text/json.js';

/** The kind of input file for which a replay can stand in, if it is lost. */
export const RULES_FILE = 'recipe';

export const IMATRIX = inputFile(
  'importance matrix',
  '--imatrix <file>',
  'an importance matrix, from `weightsmith imatrix` or llama-imatrix',
);

export const REFINE = toggle(
  '--refine',
  'search harder than the reference tool does, for a better model of the same size',
);

export const LLAMA_CPP = text('--llama-cpp <dir>', "the folder of llama.cpp's programs (default: on PATH)");

/** For the commands that choose types for a size. */
export const MEASURING = {
  /** A text file on which llama-perplexity measures this model's sensitivities, in place of the prior. */
  measure: text('--measure <text-file>', "measure this model's sensitivities on a text, with llama-perplexity"),
  /** The folder of llama.cpp's programs. By default they are looked for on PATH. */
  llamaCpp: LLAMA_CPP,
  /** Seconds that measuring may take. By default 900. */
  timeLimit: wholeNumber('--time-limit <seconds>', 'how long --measure may take (default: 900)'),
};

export const ALLOW_REQUANTIZE = toggle('--allow-requantize', 'quantize tensors that are quantized already');

export const PRE_TOKENIZER = text(
  '--pre-tokenizer <name>',
  "llama.cpp's name for the pre-tokenizer, where it cannot be told",
);

/** Whether it has the fields of one form of `MetadataChange`, and a string in each. */
export function isChange(change: unknown): boolean {
  if (!isJsonObject(change)) return false;
  const given = ['set', 'value', 'fromFile', 'delete', 'type'].filter((field) => change[field] !== undefined);
  return (
    /^(delete|set (value|fromFile)( type)?)$/.test(given.join(' ')) &&
    given.every((field) => typeof change[field] === 'string')
  );
}

/** What a receipt of `meta` records. A replay also reads it from the edits that followed another command. */
export const RECORDED_EDIT = {
  changes: required<readonly MetadataChange[]>({
    ...listOf('a list of changes', isChange),
    flags: [],
    renameFiles: (changes, rename) =>
      changes.map((change) =>
        'fromFile' in change ? { ...change, fromFile: rename(change.fromFile, 'text file') } : change,
      ),
  }),
};
