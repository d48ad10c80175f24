import { WeightsmithError } from '../../errors.js';
import type { WriteOptions } from '../../run/job.js';
import {
  listOf,
  NUMBER,
  type OptionDeclaration,
  type OptionsOf,
  option,
  repeated,
  required,
  TEXT,
  text,
  toggle,
} from '../../run/options.js';
import { isJsonObject } from '../../text/json.js';
import { ALLOW_REQUANTIZE, IMATRIX, REFINE, RULES_FILE } from '../shared/options.js';
import type { GgufTypeName } from '../shared/type-names.js';

function parseLayers(list: string, earlier: readonly number[] = []): number[] {
  const layers = list.split(',').map((layer) => layer.trim());
  if (layers.every((layer) => /^\d+$/.test(layer))) return [...earlier, ...layers.map(Number)];
  throw new WeightsmithError('usage', `--prune-layers takes layer numbers such as 20,21,22, not "${list}".`);
}

/** The two flags share one list, since the first rule that matches wins. */
const TENSOR_TYPES: OptionDeclaration<readonly (string | { readonly file: string })[]> = {
  ...listOf("a list of rules, each as 'pattern=type' or { file }", (rule) =>
    TEXT.accepts(isJsonObject(rule) ? rule.file : rule),
  ),
  flags: [
    {
      usage: '--tensor-type <pattern=type>',
      help: 'the type of tensors whose names hold the pattern; may be repeated',
      parse: (rule, earlier = []) => [...earlier, rule],
    },
    {
      usage: '--tensor-type-file <file>',
      help: 'a file of such rules',
      parse: (file, earlier = []) => [...earlier, { file }],
    },
  ],
  renameFiles: (rules, rename) =>
    rules.map((rule) => (typeof rule === 'string' ? rule : { file: rename(rule.file, RULES_FILE) })),
};

export const QUANTIZE_OPTIONS = {
  /** One of llama-quantize's type names or numbers, or `COPY`. */
  type: required(option<GgufTypeName>(TEXT)),
  allowRequantize: ALLOW_REQUANTIZE,
  leaveOutputTensor: toggle('--leave-output-tensor', 'keep the type of output.weight'),
  pure: toggle('--pure', "give every matrix the base type, without the preset's mix"),
  imatrix: IMATRIX,
  /** Not llama-quantize's: a better search for the K and legacy types. It needs `imatrix`. */
  refine: REFINE,
  /** Use the importance matrix only for, or not for, the tensors whose names hold one of these. */
  includeWeights: repeated('--include-weights <text>', 'use the matrix only for tensors whose names hold this'),
  excludeWeights: repeated('--exclude-weights <text>', 'do not use the matrix for tensors whose names hold this'),
  outputTensorType: text('--output-tensor-type <type>', 'the type of output.weight'),
  tokenEmbeddingType: text('--token-embedding-type <type>', 'the type of token_embd.weight'),
  /** `pattern=type` rules and files of them, in order. */
  tensorTypes: TENSOR_TYPES,
  pruneLayers: option<readonly number[]>(listOf('a list of layer numbers', Number.isInteger), {
    usage: '--prune-layers <L0,L1,...>',
    help: 'leave these layers out',
    parse: parseLayers,
  }),
  keepSplit: toggle('--keep-split', "write the input's parts again, instead of one file"),
  /** Each is `KEY=TYPE:VALUE`, with the type `int`, `float`, `bool` or `str`. */
  overrideKv: repeated('--override-kv <KEY=TYPE:VALUE>', 'set a metadata key to an int, float, bool or str'),
  /** In MiB. It changes nothing, since work is done a few MiB at a time. `memory` limits the whole job. */
  maxBufferSize: option<number>(NUMBER, {
    usage: '--max-buffer-size <MiB>',
    help: "accepted for llama-quantize's sake; tensors are never held whole, and --memory sets the limit",
    // Like llama-quantize, this reads the leading digits alone.
    parse: (word) => Number.parseInt(word, 10),
  }),
};

/** llama-quantize's flags. */
export interface QuantizeOptions extends OptionsOf<typeof QUANTIZE_OPTIONS>, WriteOptions {}
