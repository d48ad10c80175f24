// Options that several commands declare alike.
import { inputFile, text, toggle } from '../../run/options.js';

/** The kind of input file for which a replay can stand in, if it is lost. */
export const RULES_FILE = 'recipe';

export const IMATRIX = inputFile('importance matrix', '--imatrix <file>', 'an importance matrix from llama-imatrix');

export const ALLOW_REQUANTIZE = toggle('--allow-requantize', 'quantize tensors that are quantized already');

export const PRE_TOKENIZER = text(
  '--pre-tokenizer <name>',
  "llama.cpp's name for the pre-tokenizer, where it cannot be told",
);
