// Declarations of options that several commands share.

import type { MetadataChange } from '../../formats/gguf/metadata-changes.js';
import { inputFile, listOf, required, text, toggle } from '../../run/options.js';
import { isJsonObject } from '../../text/json.js';

/** The kind of input file for which a replay can stand in, if it is lost. */
export const RULES_FILE = 'recipe';

export const IMATRIX = inputFile('importance matrix', '--imatrix <file>', 'an importance matrix from llama-imatrix');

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
