import type { WriteOptions } from '../../run/job.js';
import { numeric, type OptionsOf, oneOf, option, size, TEXTS, text, wholeNumber } from '../../run/options.js';
import { ALLOW_REQUANTIZE, IMATRIX, PRE_TOKENIZER } from '../shared/options.js';

export const FIT_OPTIONS = {
  /** The budget in bytes of whole files. Give this or `bpw`. */
  size: size('--size <size>', 'the budget for whole files, such as 16GB'),
  /** The budget in bits of tensor data for each weight. */
  bpw: numeric(
    /^(\d+\.?\d*|\.\d+)$/,
    'a number of bits such as 4.5',
    '--bpw <n>',
    'the budget for tensor data, in bits per weight',
  ),
  /** Where to write the recipe. The result has its text too. */
  output: text('--output <recipe>', 'where to write the recipe (default: only show the result)'),
  /** By default `mlx` if the source, `types` or `recipe` is MLX's, and otherwise `gguf`. */
  to: oneOf(['gguf', 'mlx'], {
    usage: '--to <dialect>',
    help: 'gguf or mlx (default: told by --types, --recipe and SRC, or else gguf)',
  }),
  /** The tensor types to choose among, such as `q4_k` or `mlx-4bit`. */
  types: option<readonly string[]>(TEXTS, {
    usage: '--types <list>',
    help: 'the tensor types to choose among, such as q4_k,q6_k,q8_0',
    parse: (list) => list.split(/[\s,]+/).filter((word) => word !== ''),
  }),
  /** An importance matrix from llama-imatrix. */
  imatrix: IMATRIX,
  /** A text file on which llama-perplexity measures this model's sensitivities, in place of the prior. */
  measure: text('--measure <text-file>', "measure this model's sensitivities on a text, with llama-perplexity"),
  /** The folder of llama.cpp's programs. By default they are looked for on PATH. */
  llamaCpp: text('--llama-cpp <dir>', "the folder of llama.cpp's programs (default: on PATH)"),
  /** Seconds that measuring may take. By default 900. */
  timeLimit: wholeNumber('--time-limit <seconds>', 'how long --measure may take (default: 900)'),
  /** A file of `pattern=type` rules for tensors whose types are not to be chosen. */
  recipe: text('--recipe <file>', 'pattern=type rules that pin tensors'),
  /** As for `convert`. */
  allowRequantize: ALLOW_REQUANTIZE,
  preTokenizer: PRE_TOKENIZER,
};

export interface FitOptions extends OptionsOf<typeof FIT_OPTIONS>, Omit<WriteOptions, 'part'> {}
