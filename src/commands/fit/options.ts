import type { WriteOptions } from '../../run/job.js';
import { numeric, type OptionsOf, oneOf, option, size, TEXTS, text } from '../../run/options.js';
import { ALLOW_REQUANTIZE, IMATRIX, MEASURING, PRE_TOKENIZER, REFINE } from '../shared/options.js';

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
  /** An importance matrix, from `imatrix` or llama-imatrix. */
  imatrix: IMATRIX,
  /** Chooses for a GGUF that `convert` will write with `refine`. It needs `imatrix`. */
  refine: REFINE,
  ...MEASURING,
  /** A file of `pattern=type` rules for tensors whose types are not to be chosen. */
  recipe: text('--recipe <file>', 'pattern=type rules that pin tensors'),
  /** As for `convert`. */
  allowRequantize: ALLOW_REQUANTIZE,
  preTokenizer: PRE_TOKENIZER,
};

export interface FitOptions extends OptionsOf<typeof FIT_OPTIONS>, Omit<WriteOptions, 'part'> {}
