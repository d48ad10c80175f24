import type { WriteOptions } from '../../run/job.js';
import { inputFile, type OptionsOf, option, size, TEXTS, text, toggle } from '../../run/options.js';
import { ALLOW_REQUANTIZE, LLAMA_CPP, PRE_TOKENIZER, REFINE } from '../shared/options.js';
import type { GgufTypeName } from '../shared/type-names.js';

export const USUAL_TYPES: readonly string[] = ['Q2_K', 'Q3_K_M', 'Q4_K_M', 'Q5_K_M', 'Q6_K', 'Q8_0'];

export const RELEASE_OPTIONS = {
  /** llama.cpp's presets, and `Q4_K_L` and its kin. By default Q2_K, Q3_K_M, Q4_K_M, Q5_K_M, Q6_K and Q8_0. */
  types: option<readonly GgufTypeName[]>(TEXTS, {
    usage: '--types <list>',
    help: `the types, with commas between them (default: ${USUAL_TYPES.join(',')})`,
    parse: (list, earlier = []) => [...earlier, ...list.split(/[\s,]+/).filter(Boolean)],
  }),
  /** An importance matrix, which is copied into the folder. */
  imatrix: inputFile('importance matrix', '--imatrix <file>', 'an importance matrix, which is copied into the folder'),
  /** Make an importance matrix in the folder with llama-imatrix, unless an earlier run did. */
  calibrate: toggle('--calibrate', 'make an importance matrix with llama-imatrix, unless the folder has one'),
  /** As for `convert`. */
  refine: REFINE,
  /** Measure each quant with llama-perplexity, for the card. */
  eval: toggle('--eval', 'measure each quant with llama-perplexity, for the card'),
  /** The folder of llama.cpp's programs. By default they are looked for on PATH. */
  llamaCpp: LLAMA_CPP,
  /** Begins the files' names. By default it is that of the source's repository or folder. */
  name: text('--name <text>', "the model's name in the files' names (default: that of the repository or folder)"),
  /** The source's repository on the Hub, for the card. It is needed where the source is a plain folder. */
  baseModel: text('--base-model <id>', "the source's repository on the Hub, for the card, if SRC does not tell"),
  /** The repository that the folder is meant for, for the commands on the card. */
  repoId: text('--repo-id <id>', 'the repository that the folder is meant for, for the commands on the card'),
  /** Bytes of tensor data in each file. By default 49 GB. */
  maxShardSize: size('--max-shard-size <size>', 'tensor data in each file (default: 49GB)'),
  /** As for `convert`. */
  allowRequantize: ALLOW_REQUANTIZE,
  /** As for `convert`. */
  preTokenizer: PRE_TOKENIZER,
};

export interface ReleaseOptions extends OptionsOf<typeof RELEASE_OPTIONS>, WriteOptions {}
